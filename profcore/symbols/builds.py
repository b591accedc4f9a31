"""Whether a file is still what a library was built from. Only their times can tell."""

from __future__ import annotations

import os
import stat
from typing import NamedTuple

from profcore.symbols.files import UnusableFile, identity_of, open_regular

_SECOND_NS = 10**9


class Build(NamedTuple):
    modified_ns: int
    changed_ns: int
    """No copy or rename can set this back, as it can the other."""
    owner: int
    root: str
    """See `ProcessView.root`."""

    @classmethod
    def of(cls, library: os.stat_result, root: str) -> Build:
        # setuptools cuts the time to whole seconds when it copies a library into place.
        modified_ns = library.st_mtime_ns + _SECOND_NS * (not library.st_mtime_ns % _SECOND_NS)
        return cls(modified_ns, library.st_ctime_ns, library.st_uid, root)

    def not_after(self, step: os.stat_result) -> Build:
        """For the sources of a file that was generated on the way."""
        return self._replace(
            modified_ns=min(self.modified_ns, step.st_mtime_ns),
            changed_ns=min(self.changed_ns, step.st_ctime_ns),
        )

    def read_source(self, path: str, most: int) -> tuple[bytes, os.stat_result]:
        """Raises unless it is older. A library may name any path, so its owner must have a right
        to the file."""
        if not os.path.isabs(path):
            raise UnusableFile("has no known directory")
        with open_regular(self.root + path) as stream:
            before = os.fstat(stream.fileno())
            if before.st_mtime_ns > self.modified_ns or before.st_ctime_ns > self.changed_ns:
                raise UnusableFile("is newer than the library")
            is_allowed = before.st_mode & stat.S_IROTH or self.owner in (0, before.st_uid)
            if before.st_size > most or not is_allowed:
                raise UnusableFile("is not to be read")
            content = stream.read(most)
            if identity_of(os.fstat(stream.fileno())) != identity_of(before):
                raise UnusableFile("changed while it was being read")
        return content, before
