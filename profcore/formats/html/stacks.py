"""The page's functions, files and stacks."""

from __future__ import annotations

from array import array
from collections.abc import Mapping, Sequence

from profcore.formats.html.packing import Data, Packed, records, shown
from profcore.model.tables import Tables, TablesBuilder
from profcore.model.values import Frame, FrameKind
from profcore.views.functions import Function
from profcore.views.names import short_names
from profcore.views.own import OwnCode
from profcore.views.plumbing import fold_stacks
from profcore.views.text import printable, short_path

Sources = Mapping[str, Mapping[int, str]]

_LONGEST_FULL_NAME = 10_000


def stacks_data(tables: Tables, leaves: set[int], **sources: Sources) -> Data:
    """Each file gets its lines from each of `sources`, under that name."""
    functions: dict[Function, int] = {}
    files: dict[str | None, int] = {}
    first_frames: list[Frame] = []
    frame_function, frame_file = array("i"), array("i")
    for frame in tables.frames:
        index = functions.setdefault(Function.of(frame), len(functions))
        if index == len(first_frames):
            first_frames.append(frame)
        frame_function.append(index)
        frame_file.append(files.setdefault(frame.file, len(files)))
    names = short_names(functions)
    own = OwnCode(tables)
    inlined = {Function.of(frame) for frame in tables.frames if frame.inlined}
    called = {Function.of(f) for f in tables.frames if not f.inlined} if inlined else set()
    marks = {each: "inlined in places" if each in called else "inlined" for each in inlined}
    rows = [(*_function(f, names, own), marks.get(Function.of(f))) for f in first_frames]

    folded = TablesBuilder()
    folded_leaf = array("i", fold_stacks(tables, leaves, folded))[:-1]
    columns = {
        "frameFunction": frame_function,
        "frameFile": frame_file,
        "frameLine": array("i", [frame.line or 0 for frame in tables.frames]),
        "nodeParent": tables.node_parent,
        "nodeFrame": tables.node_frame,
        "foldedParent": folded.node_parent,
        "foldedFrame": folded.node_frame,
        "foldedLeaf": folded_leaf,
    }
    return {
        "functions": records("name fullName kind own place path firstLine inlined", rows),
        "files": [_file(path or "", sources) for path in files],
        "columns": {name: Packed(column).data() for name, column in columns.items()},
    }


def _function(frame: Frame, names: Mapping[Function, str], own: OwnCode) -> Sequence[object]:
    function = Function.of(frame)
    kind = "interpreter" if frame.interpreter else frame.kind
    name, full_name = shown(names[function]), printable(frame.name, _LONGEST_FULL_NAME)
    return (
        name,
        None if full_name == name else full_name,
        kind,
        frame.kind is FrameKind.PYTHON and frame in own,
        function.place,
        shown(function.path or ""),
        function.line,
    )


def _file(path: str, sources: Mapping[str, Sources]) -> Data:
    texts = {
        side: {n: shown(text.expandtabs(4).rstrip()) for n, text in files.get(path, {}).items()}
        for side, files in sources.items()
    }
    return {"path": shown(path), "name": shown(short_path(path)), **texts}
