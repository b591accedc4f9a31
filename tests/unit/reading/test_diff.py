import io
import json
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


def runs(*pairs):
    """Each has `work` and `load` for so many milliseconds."""
    return [
        Maker()
        .add("main work", 0.1, count=10 * work)
        .add("main load", 0.1, count=10 * load)
        .profile()
        for work, load in pairs
    ]


def test_several_runs_are_compared_by_their_means_and_their_spread_is_noise():
    before = runs((100, 100), (100, 160), (100, 130))
    after = runs((140, 180), (140, 120), (140, 180))
    assert "load" in [change.name for change in diff(before[0], after[0]).regressions()]
    comparison = diff(before, iter(after))
    work, load = (next(c for c in comparison.changes if c.name == n) for n in ("work", "load"))
    assert (work.own.before, work.own.after) == pytest.approx((0.1, 0.14))
    assert (load.own.before, load.own.after) == pytest.approx((0.13, 0.16))
    assert [change.name for change in comparison.regressions()] == ["work"]
    assert "6,900 samples in 3 runs before" in comparison.report()
    assert not diff(before, before[0]).regressions()


def test_a_page_of_several_runs_can_be_saved_to_an_open_file():
    diff(runs((1, 2), (2, 1)), runs((3, 3))).save(file := io.BytesIO(), "html")
    assert file.getvalue().startswith(b"<!")


@pytest.mark.parametrize(
    "ignore", ["load", "lo*", ["other", "load"], "other, load", "io.py", "Reader.load"]
)
def test_ignored_code_is_left_out_with_all_that_it_calls(ignore):
    before, after = (
        Maker()
        .add("main", 100)
        .add(["main", python("Reader.load", file="/src/io.py"), "parse"], 1, count=n)
        .profile()
        for n in (100, 900)
    )
    assert diff(before, after).regressions()
    comparison = diff(before, after, ignore=ignore)
    assert (comparison.total.delta, comparison.regressions()) == (0, ())
    assert "0.100 s before and 0.900 s after" in comparison.report()


def test_a_name_to_ignore_that_nothing_has_is_said():
    assert "Nothing is left out for 'lod'" in diff(*runs((1, 1), (1, 1)), ignore="lod").report()


def test_the_command_takes_several_runs_and_prints_json(cli):
    names = [f"{side}{n}.profcore" for side in ("old", "new") for n in (1, 2, 3)]
    for name, profile in zip(names, runs(*[(100, 50)] * 3, *[(200, 90)] * 3), strict=True):
        profile.save(name)
    flags = "--fail-above", "5", "--json", "--ignore", "load"
    data = json.loads(cli("diff", *names[:3], "--after", *names[3:], *flags, status=1).stdout)
    assert data["samples"] == {"before": [1000] * 3, "after": [2000] * 3}
    assert (data["total"]["delta"], data["left_out"]["load"]["after"]) == pytest.approx((0.1, 0.09))
    assert data["failed"] and [row["name"] for row in data["regressions"]] == ["work", "main"]
    assert "--before FILE" in cli("diff", *names, status=2).stderr
    assert "twice" in cli("diff", "--before", *names[:1] * 2, "--after", names[3], status=2).stderr


def test_a_page_has_the_source_of_a_file_that_moved_unless_that_is_private_or_unwanted():
    def page(source=True, **fields):
        old, new = (
            Maker().add([python("f", file=path)]).profile(sources={path: {2: text}}, **more)
            for path, text, more in (("/old/a.py", "old_text()", fields), ("/new/a.py", "", {}))
        )
        diff(old, new).save(file := io.BytesIO(), "html", source=source)
        return file.getvalue()

    assert b"old_text()" in page()
    assert b"old_text()" not in page(source=False)
    assert b"old_text()" not in page(private_sources=frozenset(["/old/a.py"]))
