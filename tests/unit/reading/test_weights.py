"""Weights from made-up records, whose truth is known exactly."""

from collections import Counter

import pytest

from profcore.analyze.weights import weigh_running
from profcore.spool import layout

MS = 1_000_000
PYTHON, READ, OTHER = 1, 2, 3


def record(ms, kind, node=0, amount_ms=0):
    """Of a thread that runs all the time. A node is its own line."""
    has_line = kind == layout.EXTRA_LOOK
    return round(ms * MS), round(ms * MS), amount_ms * MS, has_line, 0, node, 1, kind, 0, 0


def weights_ms(*records, edges=()):
    found = Counter()
    for _, weight_ns, sample in weigh_running(sorted(records), edges, lambda node: node):
        found[sample[5], sample[7]] += weight_ns / MS
    return pytest.approx(dict(+found), abs=1.5)


def over_400_ms(*records):
    return weights_ms(record(0, layout.BEGIN), *records, record(400.9, layout.END))


def users():
    """Those of a thread that is in the kernel for each fourth millisecond."""
    return [record(ms, layout.USER, PYTHON, 1) for ms in range(1, 401) if ms % 4]


def looks():
    return [
        record(ms + 0.1, layout.EXTRA_LOOK, PYTHON if ms % 4 else READ, 1) for ms in range(1, 401)
    ]


def test_kernel_time_is_what_the_clock_shows_beyond_user_time():
    ticks = [record(ms + 0.5, layout.KERNEL, READ, 4) for ms in range(10, 400, 20)]
    expected = {(PYTHON, layout.USER): 300, (READ, layout.KERNEL): 100}
    assert over_400_ms(*users(), *ticks) == expected
    assert over_400_ms(*users(), *ticks, *looks()) == expected


def test_without_ticks_it_goes_to_the_line_with_looks_to_spare():
    expected = {(PYTHON, layout.USER): 300, (READ, layout.EXTRA_LOOK): 100}
    assert over_400_ms(*users(), *looks()) == expected


def test_ticks_that_all_hit_one_line_keep_only_its_share():
    ticks = [record(ms + 0.5, layout.TIMER, PYTHON, 4) for ms in range(1, 400, 4)]
    expected = {(PYTHON, layout.TIMER): 300, (READ, layout.EXTRA_LOOK): 100}
    assert over_400_ms(*ticks, *looks()) == expected


def test_a_stray_look_gets_nothing():
    ticks = [record(ms + 0.5, layout.TIMER, PYTHON, 4) for ms in range(1, 400, 4)]
    strays = [record(ms, layout.EXTRA_LOOK, OTHER if ms < 4 else PYTHON, 1) for ms in range(1, 400)]
    assert over_400_ms(*ticks, *strays) == {(PYTHON, layout.TIMER): 400}


def test_a_sample_whose_predecessor_was_not_read_keeps_its_whole_amount():
    samples = [record(ms, layout.TIMER, PYTHON, 10) for ms in (1000, 1010)]
    assert weights_ms(*samples) == {(PYTHON, layout.TIMER): 20}


def test_the_time_across_a_windows_edge_is_halved():
    samples = [record(ms, layout.USER, PYTHON if ms < 25 else OTHER, 10) for ms in (10, 20, 30)]
    found = weights_ms(record(0, layout.BEGIN), *samples, record(40, layout.END), edges=[25 * MS])
    assert found == {(PYTHON, layout.USER): 25, (OTHER, layout.USER): 15}


def test_lockstep_holds_in_later_blocks_whose_ticks_hit_every_line():
    ticks = [record(ms + 0.5, layout.TIMER, PYTHON, 4) for ms in range(1, 500, 4)]
    ticks += [record(ms + 0.5, layout.TIMER, 1 + ms // 4 % 2, 4) for ms in range(505, 1000, 4)]
    extra = [record(ms, layout.EXTRA_LOOK, PYTHON if ms % 4 else READ, 1) for ms in range(1, 1000)]
    records = sorted([record(0, layout.BEGIN), *ticks, *extra, record(1000, layout.END)])
    rows = weigh_running(records, (), lambda node: node)
    in_read = sum(weight_ns for _, weight_ns, sample in rows if sample[5] == READ)
    assert in_read / MS == pytest.approx(250, abs=3)


def test_kernel_time_that_looks_have_placed_is_no_lockstep():
    """So in the next block, which has none, the signals keep all time."""
    before = [record(ms, layout.USER, PYTHON, 1) for ms in range(1, 502) if ms % 4]
    after = [record(ms, layout.USER, OTHER, 1) for ms in range(502, 1000)]
    extra = [
        record(ms + 0.1, layout.EXTRA_LOOK, PYTHON if ms % 4 else READ, 1) for ms in range(501)
    ]
    extra += [
        record(ms + 0.1, layout.EXTRA_LOOK, OTHER if ms % 50 else PYTHON, 1)
        for ms in range(502, 1000)
    ]
    records = sorted([record(0, layout.BEGIN), *before, *after, *extra, record(1000, layout.END)])
    rows = weigh_running(records, (), lambda node: node)
    assert {sample[5] for _, _, sample in rows if sample[7] == layout.EXTRA_LOOK} == {READ}
