"""Names, files and lines for addresses in native code."""

from profcore.symbols.frames import Location, NativeFrames
from profcore.symbols.jit import JitMap
from profcore.symbols.library_file import LibraryFile
from profcore.symbols.symbolizer import Symbolizer

__all__ = ["JitMap", "LibraryFile", "Location", "NativeFrames", "Symbolizer"]
