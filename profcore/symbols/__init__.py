"""Names, files and lines for addresses in native code."""

from profcore.symbols.jit import JitMap
from profcore.symbols.library import Function, LibrarySymbols, Problem, Symbolizer
from profcore.symbols.sources import LibraryFile

__all__ = ["Function", "JitMap", "LibraryFile", "LibrarySymbols", "Problem", "Symbolizer"]
