"""`profcore run` turns into a fresh interpreter that has `PROFCORE=all`.

Python itself then sets up the program's argv, path and `__main__`. The pid, the signals and the
exit status are the program's own, and no frame of ours lies under it.
"""

from __future__ import annotations

import os
import shlex
import site
import sys
from argparse import Namespace
from typing import NoReturn

from profcore.errors import ConfigError, ProfcoreError
from profcore.integrations.flags import recording_options
from profcore.integrations.gate import is_overridden
from profcore.options import config, outputs

# PEP 829: a `.start` file is read from 3.15 on, and the code in a `.pth` file until 3.17.
_HOOKS = ["profcore.pth"] * (sys.version_info < (3, 18))
_HOOKS += ["profcore.start"] * (sys.version_info >= (3, 15))
NO_STARTUP_HOOK = (
    f"This interpreter's site-packages has no {' or '.join(_HOOKS)}, so new interpreters cannot "
    "start recording. Install profcore with pip, without --target, and run Python without -S"
)


def has_startup_hook() -> bool:
    folders = site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)
    found = any(os.path.isfile(os.path.join(folder, hook)) for folder in folders for hook in _HOOKS)
    return found and not sys.flags.no_site


def run(flags: Namespace) -> NoReturn:
    options = recording_options(flags)
    flags.program[:1] = map(os.path.expanduser, flags.program[:1])
    _check_program(flags.program)
    environment = dict(os.environ)
    if not is_overridden("profcore run"):
        if not has_startup_hook():
            raise ProfcoreError(NO_STARTUP_HOOK)
        if flags.output is not None:
            outputs.checked(flags.output, "program")
            options["output"] = flags.output
        environment |= {f"PROFCORE_{name.upper()}": str(value) for name, value in options.items()}
        environment["PROFCORE"] = config.ALL
        # As part of an ancestor's run, it would not save a file of its own.
        environment.pop(config.RUN_VARIABLE, None)
    try:
        os.execve(sys.executable, [sys.executable, *_python_flags(), *flags.program], environment)
    except OSError as error:
        raise ProfcoreError(f"cannot start {sys.executable!r}: {error.strerror}") from None


def _python_flags() -> list[str]:
    """The FLAGS of `python FLAGS -m profcore`. Those in a script's `#!` line are not the user's."""
    if not getattr(sys.modules["__main__"], "__spec__", None):
        return []
    words = sys.orig_argv[1 : -len(sys.argv)]
    module = sys.orig_argv[-len(sys.argv)]
    # The -m may be joined to flags before it, and to the module.
    joined = module.partition("m")[0] if module.startswith("-") else words.pop()[:-1]
    return words if joined == "-" else [*words, joined]


def _check_program(program: list[str]) -> None:
    """Python would find these faults too, but leave a profile of its complaint."""
    if not program or program in (["-m"], ["-c"]):
        raise ConfigError("give a script, -m MODULE or -c CODE (see profcore run --help)")
    script = program[0]
    if script.startswith("-"):
        return
    try:
        os.stat(script)
    except OSError as error:
        from shutil import which

        advice = ""
        if os.path.basename(script).startswith("python") and which(script):
            advice = ". Give the script alone, without the interpreter"
        elif which(script):
            advice = f". For a command, use: PROFCORE=all {shlex.join(program)}"
        raise ConfigError(f"cannot run {script!r}: {error.strerror}{advice}") from None
