"""Tells functions that were folded into one, because their code is the same, from aliases."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from profcore.model.values import OR
from profcore.symbols.demangle import display_name
from profcore.symbols.elf import Elf, Region

UNKNOWN = "another function"
_MOST_NAMES = 3
_C_LIBRARY = re.compile(r"(lib(c|m|mvec|pthread|dl|rt|resolv)[.-]|ld-|\[vdso)")
"""They are full of aliases that are nothing alike, such as `index` and `strchr`."""
_MANGLED = ("_Z", "_R")
_INTERNAL = ("_", "je_", "tc_", "mi_")
"""As in `__libc_malloc`, and the names of other allocators."""
_FOLDERS = re.compile(rb"LLD|mold|[Ww]ild|rustc")
_VARIANT = re.compile(r"^_+|_*(?:64|_internal|_alias)?_*$")
_CONSTRUCTOR = re.compile(r"(?<=[CD])[012](?=E)")
_END_OF_SEQUENCE = b"\x00\x01\x01"
_ADDRESS_OR_END = re.compile(rb"\x00\x09\x02.{8}|\x00\x01\x01", re.DOTALL)
_RUST_HASH = re.compile(r"17h[0-9a-f]{16}E")


class Symbol(NamedTuple):
    name: str
    start: int
    is_weak: bool


def folds_c_functions(elf: Elf) -> bool:
    """GNU ld never folds, and compilers fold only C++ and Rust. The other linkers leave a mark."""
    if elf.section(b".note.gnu.gold-version") or elf.section(b".note.bolt_info"):
        return True
    comment = elf.section(b".comment")
    return bool(comment and _FOLDERS.search(elf.content(comment)))


def folded_by_gold(elf: Elf) -> set[int] | None:
    """gold drops a folded static function's symbol, but leaves its lines. Returns the addresses
    at which several sequences of lines begin."""
    lines = elf.section(b".debug_line")
    if not lines or not elf.section(b".note.gnu.gold-version"):
        return None
    begins: Counter[bytes] = Counter()
    seen: set[bytes] = set()
    for mark in Region(elf, lines.offset, lines.size).search(_ADDRESS_OR_END):
        if mark == _END_OF_SEQUENCE:
            begins.update(seen)
            seen = set()
        elif not seen:
            seen = {mark[3:]}
    return {int.from_bytes(address, "little") for address, count in begins.items() if count > 1}


def is_static(symbol: str) -> bool:
    """Or a C function. Any other of C++ may have been compiled several times over."""
    return not symbol.startswith(_MANGLED) or symbol.startswith("_ZL") or "_GLOBAL__N_" in symbol


def _is_alias(one: Symbol, other: Symbol, folds_c: bool) -> bool:
    """No table says so. These are the ways in which programmers and compilers name aliases."""
    if display_name(one.name) == display_name(other.name):
        return _RUST_HASH.findall(one.name) == _RUST_HASH.findall(other.name)
    if _CONSTRUCTOR.sub("", one.name) == _CONSTRUCTOR.sub("", other.name):
        return True
    if any("@" in s.name and "@@" not in s.name for s in (one, other)):
        return True  # It is kept for old programs.
    if one.name.startswith(_MANGLED) and other.name.startswith(_MANGLED):
        return False
    if not folds_c:
        return True
    if one.is_weak != other.is_weak:  # In C++, every inline function is weak.
        return not (one if one.is_weak else other).name.startswith(_MANGLED)
    short, long = sorted((one, other), key=lambda symbol: len(symbol.name))
    core, longer = (_VARIANT.sub("", display_name(s.name)).lower() for s in (short, long))
    may_have_prefix = long.name.startswith(_INTERNAL) or short.name.endswith("_")  # or is Fortran's
    return core == longer or (may_have_prefix and longer.endswith(f"_{core}"))


def distinct_functions(symbols: Sequence[Symbol], library: str, folds_c: bool) -> list[str]:
    """Of symbols with one address and size, the best first: one for each function."""
    if len(symbols) == 1 or _C_LIBRARY.match(library):
        return [symbols[0].name]
    kept: list[Symbol] = []
    for symbol in symbols:
        # Only the first few are named, and there may be thousands.
        if not any(_is_alias(earlier, symbol, folds_c) for earlier in kept[: 4 * _MOST_NAMES]):
            kept.append(symbol)
    return [symbol.name for symbol in kept]


def either(names: Sequence[str]) -> str:
    """The name of code that is any of these."""
    names = sorted(set(names), key=lambda name: (name == UNKNOWN, name))
    if len(names) > _MOST_NAMES:
        names[_MOST_NAMES - 1 :] = [f"{len(names) - _MOST_NAMES + 1:,} others"]
    return OR.join(names)
