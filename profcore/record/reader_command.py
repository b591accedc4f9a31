"""The command that starts the reader, with an interpreter that can load this very extension."""

import sys

from profcore.options import config, real, servers

_SCRIPT = real.join(real.dirname(real.dirname(__file__)), "reader", "start.py")
_LEFT_OUT = (b"PROFCORE", config.RUN_VARIABLE.encode(), b"LD_PRELOAD")
_ALLOCATION = {b"MALLOC_MMAP_THRESHOLD_": b"262144"}
"""Or glibc raises it after the first large table, and the heap then keeps all that was freed."""


def _interpreter() -> str | None:
    """In a program that embeds Python, such as uWSGI, `sys.executable` is that program."""
    name = "python{}.{}{}".format(*sys.version_info[:2], sys.abiflags)
    candidates = (
        real.join(sys.base_exec_prefix, "bin", name),
        getattr(sys, "_base_executable", None) or "",
        sys.executable or "",
    )
    for path in candidates:
        if real.basename(path).startswith("python") and real.access(path, real.posix.X_OK):
            return path
    return None


def is_possible() -> bool:
    """Whether there is an interpreter, and a script."""
    is_frozen = getattr(sys, "frozen", False)
    return not is_frozen and bool(_interpreter()) and real.access(_SCRIPT, real.posix.R_OK)


def command(folder: str) -> tuple[list[bytes], list[bytes]] | None:
    """Its arguments and its environment."""
    if not is_possible():
        return None
    words = [_interpreter() or "", "-I", "-S", f"-Xutf8={sys.flags.utf8_mode}"]
    words += ["-B"] * sys.dont_write_bytecode
    words += [f"-Xpycache_prefix={sys.pycache_prefix}"] * bool(sys.pycache_prefix)
    paths = ":".join(path for path in sys.path if isinstance(path, str) and path.startswith("/"))
    variables = real.environ | _ALLOCATION | {b"_PROFCORE_PATH": real.fsencode(paths)}
    variables[b"_PROFCORE_SECRETS"] = ascii(servers.secrets()).encode()
    environment = [b"%s=%s" % pair for pair in variables.items() if pair[0] not in _LEFT_OUT]
    return [*map(real.fsencode, (*words, _SCRIPT, folder))], environment
