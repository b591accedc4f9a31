"""Keeps profcore's imports apart from the program's modules, and from its fake file system."""

import sys

from profcore.options.fakes import keep_loaded


class own_imports:
    """A context manager, for code that imports or uses more than the recording side does.

    In it, this thread neither runs, hides nor picks up a module of the program that has the name of
    one of the standard library, or of a dependency. Without such a namesake it changes nothing.
    """

    def __enter__(self) -> None:
        self._importer = None
        if sys.platform == "linux":
            from profcore.options import importer, namesakes

            if found := namesakes.find():
                self._importer = importer.Importer(found)

    def __exit__(self, *exception: object) -> None:
        if self._importer:
            self._importer.remove()
        keep_loaded()
