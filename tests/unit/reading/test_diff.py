import random

import pytest
from helpers.made import Maker, native, python

from profcore.errors import ConfigError
from profcore.profiles import diff


def spent(**milliseconds):
    maker = Maker()
    for name, count in milliseconds.items():
        maker.add(["main", name], count=count)
    return maker.profile()


def grown(result, percent=0):
    return {change.name for change in result.regressions(percent)}


def test_growth_is_listed_first_and_a_small_change_is_noise():
    result = diff(spent(slow=200, steady=500, gone=100), spent(slow=500, steady=520))
    assert [(c.name, c.own.within_noise) for c in result.changes[:3]] == [
        ("slow", False), ("gone", False), ("steady", True)
    ]  # fmt: skip
    assert result.changes[0].own.delta_seconds == pytest.approx(0.3)
    rows = [line.split() for line in result.report().splitlines()]
    assert ["+0.300", "+150%", "0.200", "0.500", "+0.300", "slow", "app.py:1"] in rows
    assert [row[-3] for row in rows if "[noise]" in row] == ["steady"]


def test_the_threshold_is_a_share_of_the_whole_earlier_profile():
    result = diff(spent(small=100, big=900), spent(small=250, big=750))
    assert grown(result, 14) == {"small"}
    assert grown(result, 16) == set()
    with pytest.raises(ConfigError, match="percent"):
        result.regressions(float("nan"))


def test_growth_spread_over_many_functions_shows_in_their_caller():
    before, after = (spent(**{f"f{n}": count for n in range(100)}) for count in (10, 15))
    assert grown(diff(before, after), 10) == {"main"}


def test_chance_alone_raises_no_alarm_among_hundreds_of_functions():
    dice = random.Random(7)

    def sampled():
        maker = Maker()
        for n in dice.choices(range(200), [1 / (n + 1) for n in range(200)], k=1000):
            maker.add(f"main f{n}")
        return maker.profile()

    assert not any(diff(sampled(), sampled()).regressions() for _ in range(20))


def test_functions_match_across_lines_paths_and_builds():
    def build(root, script, line, suffix):
        maker = Maker()
        for leaf in (
            python("f", line, f"/{root}/a/util.py", line),
            python("f", line, f"/{root}/b/util.py", line),
            native(f"g{suffix}", f"/{root}/libx.so"),
            native(f"libx.so+0x{line}", f"/{root}/libx.so", named=False),
        ):
            count = 300 if "/a/" in (leaf.file or "") else 100
            maker.add([python("<module>", line, f"/{root}/{script}"), leaf], count=count)
        return maker.profile()

    result = diff(build("old", "v1.py", 10, ".isra.0"), build("new", "v2.py", 20, ""))
    assert len(result.changes) == 5
    assert all(change.total.delta_seconds == 0 for change in result.changes)
    assert all(change.file.startswith("/new/") for change in result.changes)
    assert "No function changed" in result.report()


def test_one_import_in_place_of_another_is_not_a_rename():
    before, after = (
        Maker().add([python("<module>", file=f"/v/site-packages/{name}.py")], count=50).profile()
        for name in ("old", "new")
    )
    assert len(diff(before, after).changes) == 2


def test_a_longer_wait_counts_only_between_wall_profiles():
    before, after = (Maker().add("nap", ms, state="waiting") for ms in (1000, 2000))
    assert "nap" in grown(diff(before.profile("wall"), after.profile("wall")))
    assert not grown(diff(spent(), after.profile("wall")))


def test_a_diff_is_saved_as_a_page_or_as_text(tmp_path):
    result = diff(spent(slow=100), spent(slow=300))
    for name in ("d.html", "d.txt"):
        result.save(tmp_path / name)
    assert (tmp_path / "d.html").read_text().lower().startswith("<!doctype html")
    assert (tmp_path / "d.txt").read_text() == result.report() + "\n"
    with pytest.raises(ConfigError, match=r"\.html or \.txt"):
        result.save(tmp_path / "d.folded")
