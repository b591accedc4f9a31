"""Frames without their current line: the unit in which time is reported."""

from __future__ import annotations

from typing import NamedTuple

from profcore.model.values import Frame, FrameKind
from profcore.views.text import printable, short_path


class Function(NamedTuple):
    kind: FrameKind
    name: str
    path: str | None = None
    """Its Python file or its library."""
    line: int | None = None
    named: bool = True

    @classmethod
    def of(cls, frame: Frame) -> Function:
        if frame.kind is FrameKind.PYTHON:
            return cls(frame.kind, frame.name, frame.file, frame.first_line)
        return cls(frame.kind, frame.name, frame.library, None, frame.named)

    @property
    def place(self) -> str:
        """A short, printable form of where it is."""
        if self.kind is FrameKind.KERNEL:
            return "kernel"
        if not self.path or not self.named:
            return ""
        if self.kind is not FrameKind.PYTHON:
            return printable(self.path.rpartition("/")[2], 60)
        return printable(short_path(self.path), 60) + (f":{self.line}" if self.line else "")
