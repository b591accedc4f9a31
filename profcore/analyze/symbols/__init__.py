"""Names, files and lines for addresses in native code."""

from profcore.analyze.symbols.jit import JitMap
from profcore.analyze.symbols.library import Function, LibrarySymbols, Problem, Symbolizer
from profcore.analyze.symbols.sources import LibraryFile

__all__ = ["Function", "JitMap", "LibraryFile", "LibrarySymbols", "Problem", "Symbolizer"]
