"""From the C names that Cython gives to functions back to their own."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

_FUNCTION = re.compile(
    r"(?:__pyx_fuse_[\d_]+?)?__pyx_(pw|pf|f|gb|lambda_funcdef)_(\w+?)(?:\._omp_fn\.\d+)?"
)
_SLOT = re.compile(r"__pyx_tp_(new|dealloc)_(\d\w+)")
_NUMBER = re.compile(r"[1-9]\d*")
_LAMBDA = re.compile(r"(?:__pyx_lambda_funcdef_\w*)?lambda\d*")
_SPECIALIZATION = re.compile(r"__pyx_fuse_\d+(?:_\d+)*")


class Role(IntEnum):
    """One function becomes up to three in C, each of which calls the next."""

    WRAPPER = 1
    DEF = 2
    CDEF = 3


class CythonName(NamedTuple):
    name: str
    """As `__qualname__`, without `<locals>`."""
    role: Role


_ROLES = {"pw": Role.WRAPPER, "pf": Role.DEF, "lambda_funcdef": Role.DEF}
_Reading = tuple[list[str], str]  # the scopes from the top-level package on, and the rest


def _readings(text: str) -> Iterator[_Reading]:
    """A scope is its length, its name and `_`. But a function's name may begin just like one."""
    scopes: list[str] = []
    while True:
        yield scopes, text
        number = _NUMBER.match(text)
        end = number.end() + int(number[0]) if number else len(text)
        if not number or text[end : end + 1] != "_" or end + 1 == len(text):
            return
        scopes, text = [*scopes, text[number.end() : end]], text[end + 1 :]


class CythonNames:
    def __init__(
        self,
        path: str,
        has_text: Callable[[bytes], bool],
        symbols_like: Callable[[bytes], set[str]],
    ) -> None:
        """The callables search the library's constants, and its symbols by their beginning."""
        self._module = [*path.split("/")[:-1], os.path.basename(path).partition(".")[0]]
        self._has_text, self._symbols_like = has_text, symbols_like

    def name(self, symbol: str) -> CythonName | None:
        """None unless it is a function of the user's, and its name is beyond doubt."""
        symbol = _from_punycode(c_name(symbol))
        if symbol.startswith("__pyx_pymod_exec_"):
            return CythonName("<module>", Role.CDEF)
        if slot := _SLOT.fullmatch(symbol):
            *_, (scopes, kind) = _readings(slot[2])
            name = self._dotted(scopes, f"{kind}.tp_{slot[1]}")
            return None if kind.startswith("__pyx_") else CythonName(name, Role.CDEF)
        if not (found := _FUNCTION.fullmatch(symbol)):
            return None
        kind, text = found.groups()
        role = _ROLES.get(kind, Role.CDEF)
        if kind == "lambda_funcdef":
            return CythonName("<lambda>", role)
        if not (reading := self._reading(kind, text)):
            return None
        scopes, name = reading
        if kind == "gb":
            return self._generator(scopes, name, text)
        name = _SPECIALIZATION.sub("", name.lstrip("0123456789"), 1)
        if name.startswith("__pyx_f_"):  # The wrapper of a fused cpdef has its C name.
            inner = self.name(name)
            return inner and CythonName(inner.name, role)
        if _LAMBDA.fullmatch(name):
            return CythonName("<lambda>", role)
        return CythonName(self._dotted(scopes, "<genexpr>" if name == "genexpr" else name), role)

    def _reading(self, kind: str, text: str) -> _Reading | None:
        """A wrapper's and a generator's name follow a count, a cdef's never, and a def's may."""
        counted = {"pw": (True,), "gb": (True,), "f": (False,)}.get(kind, (True, False))
        readings = [
            (scopes, rest)
            for scopes, rest in _readings(text)
            if scopes and rest[0].isdigit() in counted and not rest.isdigit()
        ]
        inside = [reading for reading in readings if self._module[-1] in reading[0]]
        readings = inside or readings
        if len(readings) > 1:
            # Tracebacks need each function's whole name.
            readings = [
                (scopes, rest)
                for scopes, rest in readings
                if self._is_known(kind, text, scopes, rest)
            ]
        return readings[0] if len(readings) == 1 else None

    def _is_known(self, kind: str, text: str, scopes: list[str], rest: str) -> bool:
        name = rest.lstrip("0123456789")
        if kind == "gb" or name.startswith("__pyx_"):
            return bool(re.fullmatch(r"generator\d*|__pyx_\w+", name))
        if kind == "pw" and not re.search(r"_\d", name):
            return True
        if kind == "pf":  # Its wrapper has the next count.
            count = int(rest.removesuffix(name) or 0) + 1
            wrapper = f"__pyx_pw_{text.removesuffix(rest)}{count}{name}"
            if self._symbols_like(wrapper.encode()):
                return True
        return self._has_text(".".join([*scopes, name]).encode() + b"\0")

    def _generator(self, scopes: list[str], rest: str, text: str) -> CythonName:
        """Its body has only a number. The function that makes it has the count before."""
        count = int(rest.partition("generator")[0] or 0) if "generator" in rest else 0
        start = f"__pyx_pw_{text.removesuffix(rest)}{count - 1}"
        makers = {
            name.name
            for symbol in self._symbols_like(start.encode())
            if (name := self.name(symbol)) and not symbol.partition(start)[2][:1].isdigit()
            if name.name.rpartition(".")[0] == self._dotted(scopes, "").rstrip(".")
        }
        unknown = self._dotted(scopes, "<generator>")
        return CythonName(makers.pop() if len(makers) == 1 else unknown, Role.CDEF)

    def _dotted(self, scopes: list[str], name: str) -> str:
        """Without the library's own module. What it has cimported keeps the other's name."""
        ends = [n + 1 for n, scope in enumerate(scopes) if scope == self._module[-1]]
        by_path = [end for end in ends if scopes[:end] == self._module[-end:]]
        return ".".join([*scopes[max(by_path, default=min(ends, default=0)) :], name])


def c_name(symbol: str) -> str:
    """Takes a demangled name, which has the arguments if the code was compiled as C++."""
    return symbol.partition("(")[0]


def _from_punycode(symbol: str) -> str:
    """A name that is not ASCII gets a `U`, and is encoded as a whole."""
    plain, _, rest = symbol.rpartition("_")
    if "__pyx_U" in plain:
        with suppress(UnicodeError):
            return f"{plain.replace('__pyx_U', '__pyx_', 1)}-{rest}".encode().decode("punycode")
    return symbol
