"""From a symbol's spelling to the name that a person reads."""

from __future__ import annotations

import re

_CLONE_SUFFIX = re.compile(
    r"(?<=.)\.(?:cold|part|isra|constprop|lto_priv|llvm|localalias|specialized|__uniq|__part"
    r"|warm|(?:org|icf)(?=\.\d))(?:\.[0-9A-F]+)?(?=\.|$)"
)
# BOLT tells local symbols apart as `name/1` or `name/file.c/1`, and names a second entry point.
_BOLT_MARKS = re.compile(
    r"(?<=.)(?:/[^/]+\.\w{1,3})?/\d+(?=\.(?:cold|warm|org|icf)|$)|^__ENTRY_(?=.+@0x)"
)
_UNSCOPED = re.compile(r"_ZL?(St)?([1-9]\d*)")
_COPY_NUMBER = re.compile(r"(?:\.\d+)+$")
_MOLD_STUB = re.compile(r"\$plt(?:got)?$")
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
_RUST_ESCAPE = re.compile(r"(?:(?<=::)_|^_)?\$([A-Z]{1,2}|u[0-9a-f]{2,4})\$")
_RUST_SIGNS = dict(zip(("SP", "BP", "RF", "LT", "GT", "LP", "RP", "C"), "@*&<>(),", strict=True))
# The demangler recurses in C, on a stack that belongs to the program.
_LONGEST_MANGLED = 4096


def display_name(symbol: str) -> str:
    """Demangles it, and drops its version and the suffixes of clones and parts."""
    if stub := _MOLD_STUB.search(symbol):
        return display_name(symbol[: stub.start()]) + "@plt"
    name = _CLONE_SUFFIX.sub("", _BOLT_MARKS.sub("", symbol).partition("@")[0] or symbol)
    if name.startswith(("_Z", "_R")) and len(name) <= _LONGEST_MANGLED:
        return _demangle(_COPY_NUMBER.sub("", name))
    return name


def _demangle(name: str) -> str:
    try:
        import pycxxfilt

        plain = pycxxfilt.demangle(name) or _template_name(name)
    except (ImportError, ValueError):
        return _template_name(name)
    # Rust's older scheme is that of C++, with a hash at the end and escapes for punctuation.
    if digest := _RUST_HASH.search(plain):
        return _RUST_ESCAPE.sub(_rust_sign, plain[: digest.start()]).replace("..", "::")
    return plain


def _template_name(symbol: str) -> str:
    """The demangler refuses some of gcc's expressions in a return type, as in `std::sin(int)`."""
    if start := _UNSCOPED.match(symbol):
        end = start.end() + int(start[2])
        if symbol[end : end + 1] == "I":
            return "std::" * bool(start[1]) + f"{symbol[start.end() : end]}<…>"
    return symbol


def _rust_sign(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if code[0] == "u" else _RUST_SIGNS.get(code, escape[0])
