"""DWARF through binutils' `addr2line`, where `symbolic` is missing or has no answer."""

from __future__ import annotations

import os
import re
import select
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from profcore.options import real
from profcore.symbols.debug_image import debug_image
from profcore.symbols.elf import Elf
from profcore.symbols.files import UnusableFile
from profcore.symbols.places import TIME_LIMIT, Place, Places, Unread, restrain

if TYPE_CHECKING:
    import subprocess

_LAST = b"0xffffffffffffffff\n"
"""An answer has no end mark, so this address, which no code has, follows each question."""
_END = _LAST + b"??\n??:0\n"
_PLACE = re.compile(r"(.*)\n(.*):(\d+|\?)(?: \(discriminator \d+\))?\n")
_POLL_MS = 100
_SHARE_OF_TIME = 0.02
"""What it may take in the long run, once it has used up the time limit."""


def _program() -> str:
    for folder in (*filter(os.path.isabs, os.get_exec_path()), "/usr/bin"):
        if os.access(path := f"{folder}/addr2line", os.X_OK):
            return path
    raise Unread("that needs addr2line here. Install binutils.")


class Addr2line:
    """Its process starts at the first question, and again at the first after `rest`."""

    def __init__(self, elf: Elf, alternate: Elf | None) -> None:
        self._elf, self._alternate = elf, alternate
        self._process: subprocess.Popen[bytes] | None = None
        self._seconds_left: float = TIME_LIMIT
        self._asked = real.monotonic()

    def _start(self) -> subprocess.Popen[bytes]:
        import subprocess  # Few readers need it.

        program, descriptors = _program(), []
        with ExitStack() as stack:

            def share(image: bytes) -> int:
                file = stack.enter_context(open(os.memfd_create("dwarf"), "wb"))
                file.write(image)
                file.flush()
                descriptors.append(file.fileno())
                return file.fileno()

            link = {}
            if alternate := self._alternate:  # It is looked for beside the other descriptor.
                build_id = bytes.fromhex(alternate.build_id or "")
                link[b".gnu_debugaltlink"] = b"%d\0%b" % (share(debug_image(alternate)), build_id)
            path = f"/proc/self/fd/{share(debug_image(self._elf, link))}"
            try:
                process = subprocess.Popen(
                    [program, "--addresses", "--functions", "--inlines", "--exe", path],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    pass_fds=descriptors,
                    cwd="/",
                    env={},  # Without DEBUGINFOD_URLS, no build of it asks a server.
                )
            except OSError as error:
                raise Unread(f"{program} did not start ({error.strerror}). Allow it.") from None
        restrain(process.pid)
        return process

    def _ask(self, address: int) -> bytes:
        earned = (real.monotonic() - self._asked) * _SHARE_OF_TIME
        deadline = real.monotonic() + min(self._seconds_left + earned, TIME_LIMIT)
        process = self._process = self._process or self._start()
        assert process.stdin and process.stdout
        process.stdin.write(b"%#x\n%b" % (address, _LAST))
        answer, poll = b"", select.poll()
        poll.register(process.stdout)
        while not answer.endswith(_END):
            if real.monotonic() > deadline:
                raise Unread(f"reading it took over {TIME_LIMIT} s. Build with -g1.")
            if poll.poll(_POLL_MS):
                if not (piece := process.stdout.read(1 << 16)):
                    raise UnusableFile("is damaged")
                answer += piece
        self._asked = real.monotonic()
        self._seconds_left = deadline - self._asked
        return answer.removesuffix(_END).partition(b"\n")[2]

    def places(self, address: int) -> Places:
        places = tuple(
            Place.of(name.removeprefix("??"), file.removeprefix("??"), int(line.strip("?") or 0))
            for name, file, line in reversed(_PLACE.findall(os.fsdecode(self._ask(address))))
        )
        return places if any(place.file for place in places) else ()

    def rest(self) -> None:
        if process := self._process:
            self._process = None
            with process, suppress(OSError):
                process.kill()
