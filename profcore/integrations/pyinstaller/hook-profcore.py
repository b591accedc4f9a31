"""Tells PyInstaller what profcore loads without an `import`, and what it can do without."""

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

_UNUSED = ("profcore.cli", "profcore.__main__", "profcore.dask", "profcore.integrations.")
_PRIVATE_MODULES = ["_json", "_struct", "fcntl", "resource", "select", "zlib"]


def _is_needed(name: str) -> bool:
    return not name.startswith((*_UNUSED, "profcore._native."))


hiddenimports = [
    *collect_submodules("profcore", _is_needed),
    *("profcore._native._core", "_cffi_backend", *_PRIVATE_MODULES),
]
# A program that uses one of these imports it itself.
excludedimports = ["IPython", "asyncio", "concurrent", "dask", "distributed", "pytest"]
datas = collect_data_files("profcore.formats.html")
