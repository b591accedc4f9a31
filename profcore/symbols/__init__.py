"""Names, files and lines for addresses in native code."""

from profcore.symbols.frames import Location, NativeFrames
from profcore.symbols.jit import JitMap
from profcore.symbols.library import Symbolizer
from profcore.symbols.library_file import LibraryFile

__all__ = ["JitMap", "LibraryFile", "Location", "NativeFrames", "Symbolizer"]
