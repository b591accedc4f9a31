"""One perf process: spawning it, talking to it, ending it and reaping it."""

import _signal as signal  # type: ignore[import-not-found]

from profcore.errors import suppress
from profcore.options import real
from profcore.options.private_modules import private_module
from profcore.options.real import posix
from profcore.record import child_cpu, procfs
from profcore.record.perf import descriptor, system
from profcore.record.perf.descriptor import Descriptor, fcntl

resource = private_module("resource")

CONTROL_FD, ACK_FD = 3, 4
"""The numbers under which perf finds the control pipes."""
_ACK = b"ack\n"
_SHELL = "/bin/sh"
_POLL_SECONDS = 0.001
_LIVENESS_SECONDS = 0.1


class Ended(Exception):
    """perf ended, or can no longer be reached, before it answered."""


class Silent(Exception):
    """perf is alive but did not answer in time."""


def _without_core(argv: list[str]) -> list[str]:
    """A seccomp filter may kill perf at once, before `prlimit` could stop its core dump."""
    # A shell would change these ids back. With them, the kernel dumps no core anyway.
    is_set_id = (posix.getuid(), posix.getgid()) != (posix.geteuid(), posix.getegid())
    if system.is_filtered() and not is_set_id and posix.access(_SHELL, posix.X_OK):
        return [_SHELL, "-c", 'ulimit -c 0; exec "$@"', "sh", *argv]
    return argv


class Child:
    def __init__(self, argv: list[str], environment: dict[bytes, bytes], log_path: str) -> None:
        self.status: int | None = None
        """Its wait status. It stays `None` if the program reaped it."""
        self._cpu_ns = self._reported_cpu_ns = 0
        self._reaped = False
        self._pidfd: Descriptor | None = None
        self._owned: list[Descriptor] = []
        try:
            self._spawn(_without_core(argv), environment, log_path)
        except BaseException:
            if hasattr(self, "pid"):
                self.kill(_LIVENESS_SECONDS)
            self.close()
            raise

    def _spawn(self, argv: list[str], environment: dict[bytes, bytes], log_path: str) -> None:
        # The program keeps the read end too, so that writing to a dead perf raises no SIGPIPE.
        commands_out, self._commands = descriptor.pipe(self._owned)
        self._acks, acks_in = descriptor.pipe(self._owned)
        lifeline, self._lifeline = descriptor.pipe(self._owned)
        posix.set_blocking(self._commands.fileno(), False)
        # With both ends of each control pipe, perf finishes its file even if the program dies.
        passed = (commands_out, acks_in, self._commands, self._acks, lifeline)
        actions: list[tuple[object, ...]] = [
            *((posix.POSIX_SPAWN_CLOSE, fd) for fd in descriptor.inheritable()),
            (posix.POSIX_SPAWN_OPEN, 0, "/dev/null", posix.O_RDONLY, 0),
            (posix.POSIX_SPAWN_OPEN, 1, log_path, posix.O_WRONLY | posix.O_CREAT, 0o600),
            (posix.POSIX_SPAWN_DUP2, 1, 2),
            *((posix.POSIX_SPAWN_DUP2, d.fileno(), n) for n, d in enumerate(passed, CONTROL_FD)),
        ]
        # A group of its own keeps the terminal's Ctrl-C from it.
        self.pid = posix.posix_spawn(
            argv[0],
            argv,
            environment,
            file_actions=actions,
            setpgroup=0,
            setsigmask=(),
            setsigdef=(signal.SIGINT, signal.SIGTERM, signal.SIGCHLD),
        )
        self._birth = procfs.stat_number(self.pid, procfs.START_TICK)
        if not system.is_filtered():
            with suppress(OSError, AttributeError):
                self._pidfd = Descriptor(posix.pidfd_open(self.pid))
                self._owned.append(self._pidfd)
        with suppress(OSError):
            # If it crashes, it would dump core into the working directory.
            resource.prlimit(self.pid, resource.RLIMIT_CORE, (0, 0))
        self._tie(lifeline.fileno())
        lifeline.close()
        acks_in.close()

    def _tie(self, lifeline: int) -> None:
        """Has the kernel send perf SIGINT once nobody holds the lifeline's write end.

        So perf ends with its program. PR_SET_PDEATHSIG would end it with the spawning thread.
        """
        with suppress(ProcessLookupError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, self.pid)
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGINT)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, posix.O_ASYNC)

    def ask(self, commands: list[str], timeout: float) -> None:
        """Sends the commands and waits until perf has acknowledged each."""
        deadline = real.monotonic() + timeout
        try:
            posix.write(self._commands.fileno(), real.fsencode("\n".join((*commands, ""))))
            received = b""
            while received.count(_ACK) < len(commands):
                received += self._receive(deadline)
        except OSError as exc:
            raise Ended(exc.strerror) from exc

    def _receive(self, deadline: float) -> bytes:
        while not self._acks.wait_readable(min(deadline - real.monotonic(), _LIVENESS_SECONDS)):
            if self.reap():  # A concurrent fork may have kept the pipe from closing.
                raise Ended
            if real.monotonic() >= deadline:
                raise Silent
        received = posix.read(self._acks.fileno(), 256)
        if not received:
            raise Ended
        return received

    def interrupt(self, timeout: float) -> bool:
        """Asks perf to finish its file. Returns whether it ended, and was reaped, in time."""
        if not self._signal(signal.SIGINT):
            # The lifeline signals with the rights that the program had when it started perf.
            self._lifeline.close()
        return self.wait(timeout)

    def kill(self, timeout: float) -> bool:
        """Returns whether perf is gone. If it cannot be signalled, nothing is waited for."""
        return self.wait(timeout if self._signal(signal.SIGKILL) else 0)

    def wait(self, timeout: float) -> bool:
        deadline = real.monotonic() + timeout
        while not self.reap():
            remaining = deadline - real.monotonic()
            if remaining <= 0:
                return False
            if self._pidfd is not None and self._pidfd.is_open:
                self._pidfd.wait_readable(remaining)
            else:
                real.sleep(_POLL_SECONDS)
        return True

    def reap(self) -> bool:
        """Reaps perf if it has ended, without blocking. Returns whether it is gone."""
        if self._reaped:
            return True
        self._reaped = not self._is_ours()
        if not self._reaped:
            before_ns = child_cpu.reaped_ns()  # wait4 would import `resource` through sys.path.
            try:
                pid, status = posix.waitpid(self.pid, posix.WNOHANG)
            except ChildProcessError:
                self._reaped = True
            else:
                if pid:
                    self._reaped, self.status = True, status
                    self._cpu_ns = child_cpu.reaped_ns() - before_ns
        return self._reaped

    def new_cpu_ns(self) -> int:
        """The CPU time that perf has used since the last call."""
        if not self._reaped:
            self._cpu_ns = child_cpu.process_cpu_ns(self.pid)
        new_ns = max(self._cpu_ns - self._reported_cpu_ns, 0)
        self._reported_cpu_ns += new_ns
        return new_ns

    def _is_ours(self) -> bool:
        """False once the program has reaped perf, after which its pid may be another process's."""
        if self._pidfd is not None and self._pidfd.is_open:
            try:
                signal.pidfd_send_signal(self._pidfd.fileno(), 0)
            except OSError as exc:
                return not isinstance(exc, ProcessLookupError)
            return True
        birth = procfs.stat_number(self.pid, procfs.START_TICK)
        # Where /proc does not say, waitpid still tells a child from a stranger.
        return birth is None or self._birth is None or birth == self._birth

    def _signal(self, number: int) -> bool:
        if self.reap():
            return True
        try:
            if self._pidfd is not None and self._pidfd.is_open:
                signal.pidfd_send_signal(self._pidfd.fileno(), number)
            else:
                posix.kill(self.pid, number)
        except OSError:
            return False
        return True

    def close(self) -> None:
        for owned in self._owned:
            owned.close()
