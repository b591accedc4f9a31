"""Saves a finished run from another interpreter, when this one's GIL is in demand.

Beside spinning daemon threads, each of the work's thousands of system calls would lose the GIL and
queue for it again, which holds the exit up for many seconds.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import io
import marshal
import os
import posix
import sys
import time

from profcore.record.results import Results
from profcore.record.run_file import RunFile
from profcore.spool.directory import SpoolDirectory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from profcore.record.results import Output

_PROBES = 10
_PROBE_NS = 1_000_000
_CALM_SWITCH_SECONDS = 0.005
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve()"


def _others_cpu_ns() -> int:
    return time.process_time_ns() - time.thread_time_ns()


def other_threads_are_busy() -> bool:
    before_ns = _others_cpu_ns()
    for _ in range(_PROBES if _thread._count() else 0):
        _signal.sigtimedwait((), _PROBE_NS / 1e9)  # gevent's sleep would run other greenlets.
        if _others_cpu_ns() - before_ns > _PROBE_NS:
            return True
    return False


def _wait_for(pid: int) -> None:
    switch_seconds = sys.getswitchinterval()
    try:
        sys.setswitchinterval(_CALM_SWITCH_SECONDS)  # The exit's short one wastes processors.
        posix.waitpid(pid, 0)
    except ChildProcessError:
        return  # The program ignores SIGCHLD, or has reaped it.
    except BaseException:
        os.kill(pid, _signal.SIGKILL)
        posix.waitpid(pid, 0)
        raise
    finally:
        sys.setswitchinterval(switch_seconds)


def _ask(job: Any) -> bytes:
    package_parent = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    paths = [path for path in (*sys.path, package_parent) if isinstance(path, str)]
    # Neither end blocks: the helper is reaped before it is read, and a fork may hold them open.
    ends = posix.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
    with io.FileIO(ends[0]) as answer, io.FileIO(ends[1], "w") as its_stdout:
        # Without `site`, it joins no run and starts none of the program's start-up hooks.
        pid = posix.posix_spawn(
            sys.executable,
            [sys.executable, "-S", "-c", _PROGRAM, marshal.dumps(job).hex(), *paths],
            os.environ,
            file_actions=[
                (os.POSIX_SPAWN_DUP2, its_stdout.fileno(), 1),
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
            ],
        )
        _wait_for(pid)
        return answer.read() or b""


def save(
    results: Results, outputs: list[Output], run_file: RunFile | None
) -> tuple[bool, list[str]] | None:
    """What `Results.save_all` returned there, and the lines that it said. None if it failed."""
    # In a program that embeds Python, the executable is that program.
    is_python = os.path.basename(sys.executable or "").startswith("python")
    if not is_python or hasattr(sys, "frozen") or not results.is_all_on_disk():
        return None
    # A link may lead to a descriptor of this process, as /dev/stderr does.
    paths = [path for _, path in outputs] + [run_file.named or "" if run_file else ""]
    if any(map(os.path.islink, paths)):
        return None
    spool = results.directory.path, results.own, results.first_program, results.stopped_ns
    try:
        saved, is_kept, said = marshal.loads(_ask((spool, outputs, run_file and run_file.state())))
    except (OSError, EOFError, ValueError, TypeError, AttributeError):
        return None
    if is_kept:
        results.keep_spool()
    return saved, [line.removesuffix("\n") for line in f"\n{said}".split("\nprofcore: ")[1:]]


def serve() -> None:
    (path, own, first, stopped_ns), outputs, state = marshal.loads(bytes.fromhex(sys.argv[1]))
    is_kept = False

    def keep_spool() -> bool:
        nonlocal is_kept
        is_kept = True
        return True

    results = Results(SpoolDirectory(path), own, first, lambda until_ns: None, keep_spool)
    results.stopped_ns = stopped_ns
    sys.stderr = said = io.StringIO()
    saved = results.save_all(outputs, state and RunFile.restored(state))
    sys.stdout.buffer.write(marshal.dumps((saved, is_kept, said.getvalue())))
