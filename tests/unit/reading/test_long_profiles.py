"""The short cuts that many samples take change no answer."""

import random

import pytest
from attrs import evolve
from helpers.made import Maker, python

from profcore.errors import ProfcoreError
from profcore.formats.html import page
from profcore.formats.report import tree
from profcore.views.sums import joined, sums_of


def varied(seed, count=1):
    """Recursion, rare functions, and threads in each state."""
    dice, maker = random.Random(seed), Maker()
    for _ in range(60):
        stack = dice.choices("abcdefgh", [30, 20, 10, 3, 1, 1, 1, 1], k=dice.randint(1, 8))
        where = {"tid": dice.choice([100, 7]), "state": dice.choice(["running", "waiting", "gil"])}
        maker.add(stack, dice.randrange(1, 50), count=count, **where)
    return maker


@pytest.mark.parametrize("count", [1, 5, 40], ids=["dicts", "both", "arrays"])
def test_sums_are_those_of_a_plain_loop(count):
    tables = varied(1, count).tables("wall")
    sums, totals = sums_of(tables), tables.samples.totals()
    assert sums.by_context == joined({context: w} for (context, _), w in totals.items())
    for state in ("running", "waiting", "gil"):
        own = {index for index, context in enumerate(tables.contexts) if context.state == state}
        expected = joined({stack: w} for (context, stack), w in totals.items() if context in own)
        assert joined(part for index, part in sums.by_stack.items() if index in own) == expected


def test_a_sum_may_pass_64_bits():
    maker = Maker().add("f", count=8)
    for row in range(8):
        maker.series.weight[row] = 2**62
    assert sums_of(maker.tables()).by_stack == {0: {0: 2**65}}


@pytest.mark.parametrize("seed", range(10))
def test_stopping_at_small_functions_changes_no_line_of_the_report(seed, monkeypatch):
    profile = varied(seed).profile("wall")
    options = [{"min_percent": p, "group_by": g} for p in (3, 10) for g in (None, "thread")]
    short = [profile.report(**each) for each in options]
    monkeypatch.setattr(tree, "_ends", lambda tables, *_: range(len(tables.node_frame)))
    assert short == [profile.report(**each) for each in options]


@pytest.mark.parametrize("unused", ["frame", "node", "context", "source"])
def test_a_page_of_many_samples_holds_nothing_that_none_uses(unused):
    maker = Maker().add("a b", count=50)
    tables = maker.tables()
    expected = page.render(tables)
    if unused == "frame":
        maker.builder.frame(python("secret"))
    elif unused == "node":
        maker.builder.stack([python("b"), python("a")])
    elif unused == "context":
        maker.builder.context(evolve(tables.contexts[0], thread_name="secret"))
    else:
        tables = evolve(tables, sources={"/src/other.py": {1: "secret"}})
    assert page.render(tables) == expected


def test_a_page_that_no_browser_could_open_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MAX_CHARACTERS", 1000)
    with pytest.raises(ProfcoreError, match="filter"):
        varied(1).profile().save(tmp_path / "out.html")
    assert list(tmp_path.iterdir()) == []
