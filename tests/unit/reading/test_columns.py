"""The short cuts on whole columns give what a plain loop gives."""

import random
from array import array

import pytest

from profcore.model import columns

EDGES = [-(2**63), -1, 0, 1, 255, 256, 2**32, 2**62, 2**63 - 1]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(columns, "_BLOCK", 3)


def test_order_is_seen_at_every_place():
    dice = random.Random(1)
    for _ in range(2000):
        values = sorted(dice.choices(EDGES[dice.choice([0, 2]) :], k=dice.randrange(9)))
        if values:
            values[dice.randrange(len(values))] = dice.choice(EDGES)
        assert columns.is_sorted(array("q", values)) == (values == sorted(values))


@pytest.mark.parametrize(("size", "largest"), [(0, 1), (5, 256), (5, 9999), (256, 256), (300, 9)])
def test_indexes_are_looked_up_or_refused(size, largest):
    dice = random.Random(size)
    table = array("i", [dice.randrange(largest) for _ in range(size)])
    for count in range(8 if size else 1):
        indexes = [dice.randrange(size) for _ in range(count)]
        assert list(columns.looked_up(table, array("i", indexes))) == [table[i] for i in indexes]
        for bad in (-1, size, size + 256):
            with pytest.raises(IndexError):
                columns.looked_up(table, array("i", [*indexes, bad]))
