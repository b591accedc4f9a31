"""Tells the reader what to deliver, so that it can even if the process is killed."""

import sys

from profcore.errors import ConfigError
from profcore.native import lib
from profcore.options import config, outputs, real
from profcore.record import procfs
from profcore.record.mailbox import Mailbox
from profcore.spool import page
from profcore.spool.directory import NEWS, ORDER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from profcore.record.mailbox import Message

_LONGEST_PLACE = 1500
_CREATE = real.posix.O_WRONLY | real.posix.O_CREAT | real.posix.O_EXCL


def umask() -> int:
    """To read it by setting it would affect the files of other threads."""
    return int(procfs.read("self/status").partition(b"\nUmask:")[2][:5].strip() or b"77", 8)


def _working_directory() -> str:
    try:
        return real.getcwd()
    except OSError:
        return real.getenv("TMPDIR") or "/tmp"


def place() -> "Message":
    """See `reader/surroundings.py`."""
    variables = list(map(real.getenv, config.DEBUG_VARIABLES))
    found = {"folder": _working_directory(), "variables": variables}
    return found if len(ascii(found)) < _LONGEST_PLACE else {}


def run_path(named: str | None = None) -> tuple[str, bool]:
    """Where the run's file goes, and whether the user has named it."""
    program, template = outputs.program_name(), (real.getenv("PROFCORE_OUTPUT") or "").strip()
    try:
        if template and not named and config.read_gate() is not config.CONTINUOUS:
            named = outputs.checked(template, program)
    except ConfigError as error:
        config.warn_once(f"PROFCORE_OUTPUT is ignored, and the default applies: {error}")
    default = real.join(_working_directory(), outputs.default_name(program, real.getpid()))
    return named or default, bool(named)


class Orders:
    """Those of one process. `reader/orders.py` explains their fields."""

    def __init__(self, owner: str, own_page: "Any", mailbox: Mailbox) -> None:
        self._owner = owner
        self._page = own_page
        self._mailbox = mailbox
        self.open: set[int] = set()
        self.unposted: dict[int, Message] = {}
        """These found no way into the spool, and so go along with a request."""
        self._unattended: list[str] = []
        self._texts: dict[str, object] = {}

    def post(self, path: str, **fields: object) -> int:
        """Returns its group."""
        group = outputs.new_group()
        self.open.add(group)
        self.unposted[group] = self._fields(path, group) | fields
        self.post_again()
        return group

    def post_unattended(self, path: str, group: int, since_ns: int, due_ns: int) -> None:
        """For a window that has ended. The reader delivers it without being asked."""
        fields = self._fields(path, group) | {"since_ns": since_ns, "due_ns": due_ns}
        if self._write(name := f"{group}{ORDER}", fields):
            self._unattended.append(name)
            lib.pc_mailbox_ring()
        else:
            config.warn_once("a slow request was not saved: TMPDIR has no room. Free some")

    def count_unattended(self) -> int:
        """Those that are not delivered yet."""
        folder = self._mailbox.reachable_folder()
        self._unattended = [n for n in self._unattended if real.kind_of(real.join(folder, n))]
        return len(self._unattended)

    def _fields(self, path: str, group: int) -> "Message":
        return {
            "owner": self._owner,
            "group": group,
            "path": path,
            "is_run": False,
            "is_named": True,
            "version": outputs.version_of(path),
            "view": outputs.own_view(),
            "since_ns": real.monotonic_ns(),
            "umask": umask(),
            "place": place(),
        }

    def post_again(self) -> None:
        for group, fields in list(self.unposted.items()):
            if self._write(f"{group}{ORDER}", fields):
                self.unposted.pop(group, None)
            self._publish()

    def forget(self, group: int) -> None:
        self.open.discard(group)
        if self.unposted.pop(group, None):
            self._publish()

    def _publish(self) -> None:
        unposted = page.UNPOSTED if self.unposted else 0
        self._page.role = self._page.role & ~page.UNPOSTED | unposted

    def post_news(self, **news: object) -> bool:
        name = f"{real.monotonic_ns():020}-{real.getpid()}{NEWS}"
        return self._write(name, news | {"owner": self._owner})

    def post_texts(self) -> None:
        """The source text that only this process has, such as a notebook's cells."""
        cache = getattr(sys.modules.get("linecache"), "cache", {})
        new = {
            name: entry
            for name, entry in (cache.copy().items() if type(cache) is dict else ())
            if self._texts.get(name) is not entry and len(entry) == 4 and entry[1] is None
        }
        if new and self.post_news(texts={str(name): "".join(e[2]) for name, e in new.items()}):
            self._texts = {name: e for name, e in (self._texts | new).items() if name in cache}

    def _write(self, name: str, fields: "Message") -> bool:
        path, data = real.join(self._mailbox.reachable_folder(), name), ascii(fields).encode()
        try:
            descriptor = real.open(path, _CREATE, 0o600)
            try:
                real.chmod(descriptor, 0o644)
                if real.write(descriptor, data) < len(data):
                    raise OSError("the disk is full")
            except OSError:
                real.unlink(path)
                raise
            finally:
                real.close(descriptor)
        except OSError:
            return False
        return True
