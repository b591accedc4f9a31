"""Deals with pyfakefs, where `real` is not enough."""

import _thread
import sys

from profcore.errors import ProfcoreError


def is_fake(value: object) -> bool:
    return type(value).__module__.startswith("pyfakefs.")


def _doomed() -> set[str]:
    """The modules that pyfakefs will unload, which are all that the test has imported."""
    return getattr(next(filter(is_fake, sys.meta_path), None), "_loaded_module_names", set())


def keep_loaded() -> None:
    """Call it after importing a part of profcore, which may hold the recorder's state."""
    names = _doomed()
    names -= {name for name in names.copy() if name.partition(".")[0] == "profcore"}


class true_files:
    """A context manager for saving inside the program. It refuses to expose another thread."""

    def __enter__(self) -> None:
        module = sys.modules.get("pyfakefs.fake_filesystem_unittest")
        patchers = (module.Patcher.PATCHER, module.Patcher.DOC_PATCHER) if module else ()
        self._patcher = next((each for each in patchers if each and each.is_patching), None)
        if not self._patcher:
            return
        if _thread._count():
            raise ProfcoreError("the file system is a fake, which other threads are using")
        self._spared = _doomed().copy()  # A pause would unload them.
        _doomed().clear()
        self._patcher.pause()

    def __exit__(self, *exception: object) -> None:
        if self._patcher:
            self._patcher.resume()
            _doomed().update(self._spared)
