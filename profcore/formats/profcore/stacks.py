"""How chunks hold stacks: as nodes of a prefix tree, and a fingerprint for each sampled one.

Every writer of a long file repeats most stacks. By their fingerprints, loading knows them again
without a look at their nodes.
"""

from __future__ import annotations

import json
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence

from attrs import astuple

from profcore.formats.profcore.records import Damaged
from profcore.formats.profcore.sections import SectionReader, SectionWriter
from profcore.model.columns import looked_up
from profcore.model.series import Series
from profcore.model.tables import ROOT, TablesBuilder

_SIZE = 8
_UNSEEN = -2


class StackWriter:
    def __init__(self, builder: TablesBuilder) -> None:
        self._builder = builder
        self._frame_prints: list[bytes] = []
        self._node_prints = bytearray(_SIZE)
        """That of ROOT, then that of each node."""
        self._numbers = array("i")
        """For each node that was sampled, the number of its stack."""
        self._count = 0

    def write(self, writer: SectionWriter, series: Iterable[Series]) -> None:
        """What the builder has gained, and the stacks that `series` are the first to sample."""
        from hashlib import blake2b  # It loads OpenSSL, which only writing needs.

        builder, numbers, prints = self._builder, self._numbers, self._node_prints
        for frame in builder.frames[len(self._frame_prints) :]:
            text = json.dumps(astuple(frame, recurse=False))
            self._frame_prints.append(blake2b(text.encode(), digest_size=2 * _SIZE).digest())
        parents = array("i", [parent - ROOT for parent in builder.node_parent[len(numbers) :]])
        frames = builder.node_frame[len(numbers) :]
        for parent, index in zip(parents, frames, strict=True):
            both = prints[parent * _SIZE : (parent + 1) * _SIZE] + self._frame_prints[index]
            prints += blake2b(both, digest_size=_SIZE).digest()
        numbers += array("i", [_UNSEEN]) * len(parents)
        sampled: set[int] = set().union(*(each.stack for each in series))
        leaves = array("i", sorted(node for node in sampled if numbers[node] == _UNSEEN))
        for node in leaves:
            numbers[node] = self._count
            self._count += 1
        own = (prints[(node + 1) * _SIZE : (node + 2) * _SIZE] for node in leaves)
        fingerprints = array("Q", [int.from_bytes(each, "little") for each in own])
        for column in (parents, frames, leaves, fingerprints):
            writer.column(column)

    def numbers(self, nodes: array[int]) -> array[int]:
        return looked_up(self._numbers, nodes)


class StackReader:
    """Gives a builder, whose nodes it alone makes, each stack of a file once."""

    def __init__(self, builder: TablesBuilder) -> None:
        self._builder = builder
        self._by_fingerprint: dict[int, int] = {}
        self._calls: dict[int, dict[int, int]] = defaultdict(dict)
        """For each frame, its node under each parent."""
        self.start_again()

    def start_again(self) -> None:
        """At a key chunk."""
        self.leaves = array("i")
        """The builder's node for each of the writer's stacks."""
        self._parents, self._frames = array("I"), array("I")
        self._nodes = array("i", [ROOT])
        """The builder's node for each of the writer's, which count from 1, as parents do."""

    def read(self, reader: SectionReader, frames: Sequence[int]) -> None:
        """`frames` has the builder's index for each of the writer's."""
        parents, indexes, leaves, fingerprints = map(reader.column, "IIIQ")
        if len(parents) != len(indexes) or len(leaves) != len(fingerprints):
            raise Damaged("the columns of its stacks differ in length")
        self._parents += parents
        self._frames += indexes
        self._nodes += array("i", [_UNSEEN]) * len(parents)
        if leaves and max(leaves) >= len(self._parents):
            raise Damaged("it refers to a node that it does not hold")
        nodes, new = self._nodes, {}
        known = map(self._by_fingerprint.get, fingerprints)
        for leaf, fingerprint, node in zip(leaves, fingerprints, known, strict=True):
            if node is None:
                new[fingerprint] = leaf + 1
            else:
                nodes[leaf + 1] = node
        self._add(self._unseen(new.values()), frames)
        self._by_fingerprint.update(zip(new, map(nodes.__getitem__, new.values()), strict=True))
        self.leaves.fromlist([nodes[leaf + 1] for leaf in leaves])

    def _unseen(self, leaves: Iterable[int]) -> list[int]:
        nodes, parents, found = self._nodes, self._parents, []
        for number in leaves:
            while nodes[number] == _UNSEEN:
                nodes[number] = ROOT  # Until `_add` knows better.
                found.append(number)
                if parents[number - 1] >= number:
                    raise Damaged("a stack node does not come after its parent")
                number = parents[number - 1]
        return sorted(found)

    def _add(self, numbers: list[int], frames: Sequence[int]) -> None:
        nodes, calls, parents, indexes = self._nodes, self._calls, self._parents, self._frames
        node_parent, node_frame = self._builder.node_parent, self._builder.node_frame
        try:
            for number in numbers:
                parent, frame = nodes[parents[number - 1]], frames[indexes[number - 1]]
                node = nodes[number] = calls[frame].setdefault(parent, len(node_frame))
                if node == len(node_frame):
                    node_parent.append(parent)
                    node_frame.append(frame)
        except IndexError:
            raise Damaged("it refers to a frame that it does not hold") from None
