"""Removes a tree's directory when nothing needs it. The last process does, or else the reader."""

from profcore.options import real
from profcore.spool import page
from profcore.spool.directory import ORDER, SpoolDirectory
from profcore.spool.page import Page

_SETTLED_NS = 5_000_000_000
"""Until then, a child or the next program of a dead process may be about to join."""


def holds_a_crashed_run(its_page: Page, is_alive: bool) -> bool:
    """Whether the first process was killed with windows that have no file to go to."""
    roles = its_page.role & (page.HAS_WINDOWS | page.SAVES | page.HAS_OUTPUTS)
    return not (its_page.parent or its_page.ending or is_alive) and roles == page.HAS_WINDOWS


def remove_if_unneeded(directory: SpoolDirectory, leaving: str = "") -> bool:
    """`leaving` names a process that lives, but is done with it."""
    if directory.names(ORDER):
        return False
    pages = {name: each for name in directory.names() if (each := directory.page(name))}
    first_pids = {each.pid for each in pages.values() if not each.parent}
    for name, each in pages.items():
        is_alive = directory.is_alive(name, each)
        if each.role & page.UNSAVED or holds_a_crashed_run(each, is_alive):
            return False
        has_left = name == leaving or not is_alive or (each.ending and not each.wants_reader)
        if not has_left and (each.role or each.wants_reader or each.pid in first_pids):
            return False
    directory.remove()
    return True


def remove_spent(directory: SpoolDirectory) -> None:
    """The files of dead workers, in a tree that has no window, and so no reader to remove them."""
    if directory.names(ORDER):
        return
    pages = {name: each for name in directory.names() if (each := directory.page(name))}
    recent_ns, kept = real.monotonic_ns() - _SETTLED_NS, {""}
    for name, each in pages.items():
        is_alive = directory.is_alive(name, each)
        if (is_alive and each.role) or directory.is_visited(name):
            return
        if (
            is_alive
            or each.role & page.UNSAVED
            or max(each.written_ns, each.started_ns) > recent_ns
        ):
            while name not in kept and name in pages:
                kept.add(name)
                name = pages[name].parent
    for file in sorted(directory.names(""), reverse=True):
        stem, suffix, _ = file.partition(page.SUFFIX)
        if stem + suffix in pages and stem + suffix not in kept:
            directory.unlink(file)
