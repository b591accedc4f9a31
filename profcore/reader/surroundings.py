"""What the reader must know of the program besides its spools."""

from __future__ import annotations

import linecache
import os
import pickle
from ast import literal_eval
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from profcore.model.tables import Tables
from profcore.options.config import DEBUG_VARIABLES
from profcore.options.servers import Secrets
from profcore.reader.orders import read_posted
from profcore.spool.directory import NEWS, SpoolDirectory

_SECRETS = "_PROFCORE_SECRETS"


class Surroundings:
    def __init__(self, directory: SpoolDirectory, *, is_in_program: bool) -> None:
        self._directory = directory
        self._is_in_program = is_in_program
        self._read: set[str] = set()
        self._folder = "/"
        self.secrets: Secrets = (
            {} if is_in_program else literal_eval(os.environ.pop(_SECRETS, "{}"))
        )
        self._amendments: dict[str, list[bytes]] = defaultdict(list)

    def take_news(self) -> None:
        for name in sorted(set(self._directory.names(NEWS)) - self._read):
            if posted := read_posted(self._directory, name):
                self._read.add(name)
                news, (uid, _) = posted
                if uid == os.geteuid() and "amendment" in news:
                    self._amendments[news["owner"]].append(news["amendment"])
                for file, text in () if self._is_in_program else news.get("texts", {}).items():
                    linecache.cache[file] = len(text), None, [text], file

    def take_place(self, place: dict[str, Any]) -> None:
        """A working directory and variables, by which source and debug files are found."""
        if self._is_in_program or not place:
            return
        self._folder = place["folder"]
        for name, value in zip(DEBUG_VARIABLES, place["variables"], strict=True):
            os.environ[name] = value or ""
        self.enter_folder()

    def enter_folder(self) -> None:
        with suppress(OSError):
            os.chdir(self._folder)

    def amendment(self, owner: str) -> Callable[[Tables], Tables] | None:
        """Adds to a run what was recorded outside the tree: a function, and the parts it takes."""
        pairs = [pickle.loads(data) for data in self._amendments.get(owner, ())]
        return (lambda tables: pairs[0][0](tables, [part for _, part in pairs])) if pairs else None
