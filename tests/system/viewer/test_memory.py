"""The track of memory, and the heap's events."""

from helpers.made import Maker, rss
from helpers.tolerances import MiB

from profcore import diff


def job():
    maker = Maker().add("main", count=100)
    return maker.block(["leak"], 10 * MiB, 10).block(["spike"], 50 * MiB, 40, 60)


def tooltip_at(viewer, share):
    box = viewer.page.locator(".track.memory canvas").bounding_box()
    viewer.page.mouse.move(box["x"] + share * box["width"], box["y"] + 10)
    return viewer.text("#tooltip")


def test_any_profile_has_a_track_of_its_resident_set(show):
    track = rss({0: 20 * MiB, 50: 80 * MiB, 100: 80 * MiB})
    viewer = show(Maker().add("main", count=100).tables(rss=(track,)))
    assert viewer.tracks()[0] == "RSS" and "peak RSS 80.0 MiB" in viewer.text("#facts")
    assert tooltip_at(viewer, 0.25) == "RSS 20.0 MiB peak 80.0 MiB"


def test_the_heap_is_on_the_timeline_and_its_events_are_measures(show):
    viewer = show(job().tables(rss=(rss({0: 70 * MiB, 100: 70 * MiB}),)))
    assert tooltip_at(viewer, 0.5).endswith("Heap 60.0 MiB peak 60.0 MiB")
    assert tooltip_at(viewer, 0.8).endswith("Heap 10.0 MiB peak 60.0 MiB")
    viewer.pick("Measure", "peak")
    assert [row[:2] for row in viewer.rows("functions")] == [
        ("spike", "50.0 MiB"),
        ("leak", "10.0 MiB"),
    ]
    viewer.pick("Measure", "live")
    assert viewer.names() == ["leak"] and "RSS and heap" in viewer.tracks()


def test_a_comparison_takes_a_large_block_as_exact(show, tmp_path):
    before, after = (m.profile().event("live") for m in (job(), job().block(["more"], MiB, 70)))
    diff(before, after).save(tmp_path / "diff.html")
    viewer = show((tmp_path / "diff.html").read_text())
    assert viewer.text("#summary") == "Before 10.0 MiB · after 11.0 MiB · +1.00 MiB (+10.0%)"
