"""The reader's first code: `python -I -S start.py FOLDER`, with its lock as descriptor 3.

It takes profcore from where this file is, and of the program's path only the folders that hold
profcore's dependencies. Those come after the standard library.
"""

import os
import sys
from importlib.util import module_from_spec, spec_from_file_location

_PACKAGES = ("attrs", "backports/zstd", "cffi", "elftools", "pycxxfilt")
_DEPENDENCIES = (*(f"{name}/__init__.py" for name in _PACKAGES), "symbolic/symcache.py")


class _EndsIfUnwanted:
    """Asked for each import. A short run may be over, and its spool removed, before they are."""

    @staticmethod
    def find_spec(*_: object) -> None:
        if not os.fstat(3).st_nlink:
            os._exit(0)


def _start() -> None:
    sys.meta_path.insert(0, _EndsIfUnwanted)
    for folder in os.environ.pop("_PROFCORE_PATH", "").split(os.pathsep):
        if any(os.path.isfile(f"{folder}/{name}") for name in _DEPENDENCIES):
            sys.path.append(folder)
    package = os.path.dirname(os.path.dirname(__file__))
    spec = spec_from_file_location("profcore", os.path.join(package, "__init__.py"))
    assert spec and spec.loader
    sys.modules["profcore"] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules["profcore"])

    from profcore.reader.service import serve

    sys.meta_path.remove(_EndsIfUnwanted)
    serve(sys.argv[1])


if __name__ == "__main__":
    _start()
