"""Asks the reader, and waits for its answer. Where none can run, its code runs here."""

import marshal
from _thread import RLock

from profcore.errors import ProfcoreError
from profcore.native import ffi, lib
from profcore.options import real, servers
from profcore.options.fakes import true_files
from profcore.options.own_imports import own_imports
from profcore.record import reader_command
from profcore.record.host.exit_status import keep_interrupted_status
from profcore.record.own_spool import OwnSpool
from profcore.spool.directory import SpoolDirectory, runs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from profcore.reader.service import InProgram

    Message = dict[str, Any]

_LOOK_NS = 50_000_000
_STILL_LOOKS = 200
"""A reader that uses no processor for this many is stopped, or hangs on a file."""
_IDLE_ROUNDS = 4
_FAILED_STARTS = 2
_DEATHS = 8
_END_POLLS = 2000

_command: "list[Any]" = []
"""What the extension points at, which a forked child uses too."""


def _as_c_list(words: list[bytes]) -> "Any":
    texts = [ffi.new("char[]", word) for word in words]
    pointers = ffi.new("char *[]", [*texts, ffi.NULL])
    _command.append((texts, pointers))
    return pointers


def _cpu_ns(pid: int) -> int | None:
    try:  # As clock_getcpuclockid() names a process's clock.
        return real.time.clock_gettime_ns(~pid << 3 | 2) if pid else None
    except OSError:
        return None


class _Displaced(Exception):
    """A signal handler has asked for something else meanwhile."""


class Mailbox:
    def __init__(self, spool: OwnSpool, page: "Any", is_open: "Callable[[], bool]") -> None:
        """It is not open once the process has left the tree, nor in a forked child."""
        self._is_open = is_open
        self._spool = spool
        self._page = page
        self.first_page = lib.pc_control_first_page()
        self._lock = RLock()
        self._in_program: InProgram | None = None

    def want_reader(self) -> None:
        """Has the collector start one, and another whenever that is gone."""
        if self._page.wants_reader:
            return
        if not lib.pc_collector_is_running():
            lib.pc_reader_set_command(ffi.NULL, ffi.NULL)
            _command.clear()
        self._set_command()
        self._page.wants_reader = True
        lib.pc_reader_check_soon()

    def _set_command(self) -> None:
        if command := reader_command.command(self._spool.directory.path):
            lib.pc_reader_set_command(*map(_as_c_list, command))

    def share_secrets(self) -> None:
        """A new reader finds them in its environment. One that runs already is told."""
        if self._page.wants_reader:
            self._set_command()
        if self.first_page.reader_pid:
            with self._lock:
                try:
                    self.ask({"kind": "secrets", "secrets": servers.secrets()})
                finally:
                    self._page.request = bytes(len(self._page.request))

    def reachable_folder(self) -> str:
        """After a change of user, only the collector's descriptor leads there."""
        path = self._spool.directory.path
        if real.access(path, real.posix.W_OK, effective_ids=True):
            return path
        return f"/proc/self/task/{self._page.collector_tid}/fd/{lib.pc_reader_folder()}"

    def ask(self, request: "Message") -> "Message":
        """`reader/requests.py` has the kinds. Raises ProfcoreError if there is no answer."""
        with self._lock:
            while self._is_open():
                self.want_reader()
                try:
                    return checked(self._ask(request))
                except _Displaced:
                    continue
        raise ProfcoreError("its recording has ended meanwhile")

    def _ask(self, request: "Message") -> "Message":
        pieces, text = [], ascii(request).encode()
        while True:
            number = lib.pc_mailbox_ask(text, len(text))
            while not self._await(number):
                if answer := self._answer_here(request):
                    self._page.answered = self._page.asked
                    return answer
                if lib.pc_mailbox_await(number, _LOOK_NS):  # Another process has started one.
                    break
            piece = ffi.buffer(self._page.answer, self._page.answer_size)[:]
            if self._page.asked != number or len(piece) < 2:  # or its reader has died
                raise _Displaced
            pieces.append(piece[1:])
            if not piece[0]:
                return marshal.loads(b"".join(pieces))  # type: ignore[no-any-return]
            text = b""

    def _await(self, number: int) -> bool:
        """False if no reader can run."""
        page, first = self._page, self.first_page
        started, rounds, cpu_ns, still_looks = page.readers_started, first.reader_rounds, None, 0
        while not lib.pc_mailbox_await(number, 1 if page.reader_errno else _LOOK_NS):
            if page.asked != number or not self._is_open():
                raise _Displaced
            has_reader = self._revive()
            if not has_reader or (
                not first.reader_rounds and page.readers_started > _FAILED_STARTS
            ):
                return False
            if page.readers_started - started > _DEATHS:
                raise ProfcoreError("the reader process keeps ending")
            if first.reader_rounds - rounds > _IDLE_ROUNDS + _DEATHS and page.answered != number:
                raise ProfcoreError("the reader process cannot see this one")
            cpu_ns, before_ns = _cpu_ns(first.reader_pid), cpu_ns
            still_looks = still_looks + 1 if cpu_ns == before_ns else 0
            if still_looks > _STILL_LOOKS:
                raise ProfcoreError(f"the reader process, {first.reader_pid}, does not answer")
        return True

    def _revive(self) -> bool:
        """Whether there is a reader now."""
        if not self.first_page.reader_rounds and self._page.readers_started > _FAILED_STARTS:
            return False
        if not lib.pc_collector_is_running() and lib.pc_collector_start():
            return _cpu_ns(self.first_page.reader_pid) is not None
        lib.pc_reader_check_soon()
        lib.pc_collector_sync()
        return not self._page.reader_errno

    def _answer_here(self, request: "Message") -> "Message | None":
        try:
            with own_imports(), true_files():
                from profcore.reader.service import InProgram

                folder = SpoolDirectory(self.reachable_folder(), self._spool.directory.top)
                self._in_program = self._in_program or InProgram(folder)
                return self._in_program.answer(self._spool.name, request)
        finally:
            keep_interrupted_status()


def await_end(reader_pid: int) -> None:
    """Of a reader that has nothing left to do, and of its keeper."""
    for _ in range(_END_POLLS):
        if lib.pc_reader_reap() and not (reader_pid and runs(reader_pid)):
            return
        real.sleep(0.001)


def checked(answer: "Message") -> "Message":
    if "error" in answer:
        raise MemoryError if answer.get("is_memory_short") else ProfcoreError(answer["error"])
    return answer
