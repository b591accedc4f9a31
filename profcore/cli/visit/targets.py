"""Finds the control page of a running process. The rights to its files decide who gets in."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from glob import iglob
from typing import NamedTuple

from profcore.errors import ProfcoreError
from profcore.options import real
from profcore.spool import leftovers, page
from profcore.spool.directory import FOLDER, SpoolDirectory
from profcore.spool.page import Page

_MAPPED_PAGE = re.compile(rb" (/.*/%b/[^/]*\%b)$" % (FOLDER.encode(), page.SUFFIX.encode()), re.M)


class Target(NamedTuple):
    pid: int
    """As this process knows it. The page has the one of its own pid namespace."""
    directory: SpoolDirectory
    name: str
    page: Page


def _status(pid: int) -> dict[str, list[str]]:
    lines = real.read_file(f"/proc/{pid}/status").decode(errors="replace").splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def _pages(pid: int, own_pid: int) -> Iterator[str]:
    """The paths at which its page may be."""
    try:
        mapped = _MAPPED_PAGE.findall(real.read_file(f"/proc/{pid}/maps"))
    except PermissionError:  # It has changed its user, or a container keeps even root out.
        tops = (top for parent in leftovers.parents() for top in leftovers.candidates(parent))
        for directory in map(SpoolDirectory.within, tops):
            names = (name for name in directory.names() if name.startswith(f"{own_pid}-"))
            yield from (os.path.join(directory.path, name) for name in names if pid == own_pid)
        return
    for path in map(os.fsdecode, mapped[-1:]):  # Those of its ancestors come first.
        yield from (path, f"/proc/{pid}/root{path}")


def _has_collector(pid: int) -> bool:
    for path in iglob(f"/proc/{pid}/task/*/comm"):
        with suppress(OSError):
            if real.read_file(path) == b"profcore\n" and f"/task/{pid}/" not in path:
                return True
    return False


def _find(pid: int, status: dict[str, list[str]]) -> Target | None:
    own_pid = int(status.get("NSpid", [str(pid)])[-1])
    for path in _pages(pid, own_pid):
        folder, name = os.path.split(path)
        directory = SpoolDirectory(folder)
        its_page = directory.page(name)
        if its_page and its_page.pid == own_pid and directory.is_collecting(name):
            return Target(pid, directory, name, its_page)
    return None


def _is_ours(status: dict[str, list[str]]) -> bool:
    return os.geteuid() in (0, int(status["Uid"][1]))


def find(pid: int) -> Target:
    """Raises a ProfcoreError that says why there is no way in."""
    try:
        status = _status(pid)
        pid = int(status["Tgid"][0])
        if status["State"][0] in "ZX" and status["Threads"] == ["1"]:
            raise FileNotFoundError
        if not _is_ours(status):
            raise ProfcoreError(
                f"process {pid} is another user's: run this as that user or as root"
            )
        if target := _find(pid, status):
            return target
    except (OSError, LookupError):
        raise ProfcoreError(
            f"there is no process {pid}: profcore ps lists those to look into"
        ) from None
    if _has_collector(pid):
        raise ProfcoreError(
            f"the spool of process {pid} is out of reach: it was deleted, or is that of another "
            "version of profcore or of the user that started it. Use that version, or root"
        )
    raise ProfcoreError(
        f"the gate of process {pid} is closed, if it is Python at all: start it with PROFCORE=1 or "
        "PROFCORE=continuous, and with profcore installed"
    )


def every_target() -> Iterator[Target]:
    for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdecimal()):
        with suppress(OSError, LookupError):
            status = _status(pid)
            is_candidate = pid != os.getpid() and _is_ours(status) and status["Threads"] != ["1"]
            if is_candidate and _has_collector(pid) and (target := _find(pid, status)):
                yield target
