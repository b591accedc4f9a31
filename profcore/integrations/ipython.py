"""The `%%profcore` cell magic. `%load_ext profcore` registers it."""

from __future__ import annotations

import ast
import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NoReturn

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand
from IPython.display import publish_display_data

from profcore import api
from profcore.errors import ConfigError
from profcore.integrations.flags import add_recording_flags, recording_options, split_flags
from profcore.integrations.gate import is_overridden, opened_gate
from profcore.spool.wrappers import calls_user_code

if TYPE_CHECKING:
    from profcore.profiles import Profile


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see %%profcore?)")


def _parser() -> ArgumentParser:
    parser = _Parser(
        prog="%%profcore",
        description="Runs the cell under the profiler, and shows the profile below it.",
        add_help=False,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="also save it, in the format of the suffix")
    add("--to", metavar="VARIABLE", help="assign the Profile to this variable")
    add("--name", help="the name of its window")
    add("--scope", choices=("process", "thread"), help="all threads (the default), or the cell's")
    add("--show", choices=("viewer", "text", "none"), default="viewer", help="default: viewer")
    add_recording_flags(parser)
    return parser


def _parse(line: str) -> tuple[Namespace, dict[str, Any]]:
    parser = _parser()
    try:
        leading, rest = split_flags(shlex.split(line, comments=True))
        flags = parser.parse_args(leading + rest)
        options = recording_options(flags) | {"output": flags.output, "scope": flags.scope}
    except ValueError as error:
        parser.error(str(error))
    if flags.to is not None and not flags.to.isidentifier():
        parser.error(f"--to needs the name of a variable, not {flags.to!r}")
    return flags, options


def _compile(shell: Any, line: str, cell: str) -> Callable[[], object]:
    """A function that runs the cell and returns the value of its last expression.

    A nested `run_cell` would swallow exceptions, and the cells after a failed one would run.
    """
    # The magic's own line stays as a comment, so that line numbers are those on the screen.
    blank_lines = cell[: len(cell) - len(cell.lstrip())].count("\n")
    heading = f"# %%profcore {line}\n" + "\n" * blank_lines
    source = heading + shell.transform_cell(cell)
    file = shell.compile.cache(source, shell.execution_count, raw_code=heading + cell)
    module = shell.transform_ast(shell.compile.ast_parse(source, filename=file))
    value = None
    if module.body and isinstance(module.body[-1], ast.Expr) and not cell.rstrip().endswith(";"):
        value = shell.compile(ast.Expression(module.body.pop().value), file, "eval")
    statements = shell.compile(module, file, "exec")

    @calls_user_code
    def run() -> object:
        exec(statements, shell.user_global_ns, shell.user_ns)
        return eval(value, shell.user_global_ns, shell.user_ns) if value else None

    return run


def _show(profile: Profile, how: str) -> None:
    if how != "none":
        page = {"text/html": profile._repr_html_()} if how == "viewer" else {}
        publish_display_data({"text/plain": profile.report(), **page})  # type: ignore[no-untyped-call]


def register(shell: Any) -> None:
    @calls_user_code
    def profcore(line: str, cell: str) -> object:
        flags, options = _parse(line)
        run = _compile(shell, line, cell)
        session = api.Session(None)
        try:
            if is_overridden("%%profcore"):
                return run()
            with ExitStack() as stack:
                # Entered before the gate opens, so that it does not ask for a file at exit.
                block = api.profile(flags.name, enabled=True, probability=1, **options)
                try:
                    session = stack.enter_context(block)
                except ConfigError as error:
                    raise UsageError(str(error)) from None
                stack.enter_context(opened_gate())
                return run()
        finally:  # An interrupted cell is often the very one that was too slow.
            if flags.to:
                shell.user_ns[flags.to] = session.profile
            if session.profile:
                _show(session.profile, flags.show)

    profcore.__doc__ = _parser().format_help()
    # Expansion would take the {name} and {pid} of an output for Python variables.
    shell.register_magic_function(no_var_expand(profcore), "cell")
