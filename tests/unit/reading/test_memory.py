"""The events of the heap and the resident set, through filters, files and the report."""

import pickle
import sysconfig

import pytest
from helpers.made import EPOCH, MS, Maker, child, native, python, rss, section, window
from helpers.tolerances import KiB, MiB
from hypothesis import given, settings
from hypothesis import strategies as st

import profcore
from profcore.formats.profcore import file
from profcore.model.series import FREES, Series
from profcore.views.units import size_text

LIBRARY = python("read_csv", file=sysconfig.get_path("purelib") + "/pandas/io.py")


def job(**fields):
    maker = Maker().add("main", 1, count=100)
    maker.block(["main", "leak"], 10 * MiB, 10)
    maker.block(["main", python("load", line=7), LIBRARY], 50 * MiB, 20, 40)
    maker.block(["main", "small"], 64, 50, weight=MiB, tid=7)
    maker.block(["main", "later"], 30 * MiB, 60, 80)
    maker.block(["work"], 5 * MiB, 70, 90, process=child(1))
    tracks = rss({0: 20 * MiB, 25: 85 * MiB, 45: 35 * MiB, 100: 35 * MiB}), rss({60: MiB}, child(1))
    return maker.profile(**{"rss": tracks} | fields)


def mebibytes(profile):
    return [profile.event(name).total() / MiB for name in ("allocated", "live", "peak")]


def test_each_process_has_its_own_peak():
    assert job().events == ("allocated", "live", "peak")
    assert mebibytes(job()) == [96, 11, 65]
    assert mebibytes(job().filter(pid=101)) == [5, 0, 5]
    assert (job().peak_rss, job().filter(pid=101).peak_rss) == (85 * MiB, MiB)


def test_a_window_has_its_own_blocks_peak_and_end():
    windows = window(0, 100, "all", memory=True), window(45, 75, "late", memory=True)
    profile = job(windows=windows)
    assert mebibytes(profile.filter(window="late")) == [36, 36, 36]
    assert profile.filter(window="late").peak_rss == 35 * MiB
    assert profile.event("peak").filter(window="late").total() == 36 * MiB


def test_a_span_of_time_holds_what_was_live_as_it_began():
    part = job().filter(since=EPOCH + 45 * MS, until=EPOCH + 65 * MS)
    assert mebibytes(part) == [31, 41, 41]


def test_a_thread_has_its_part_of_the_processs_peak():
    assert mebibytes(job().filter(tid=7)) == [1, 1, 0]


@pytest.mark.parametrize("chunk_samples", [2, 1 << 16])
def test_a_file_keeps_all_of_it(tmp_path, monkeypatch, chunk_samples):
    monkeypatch.setattr(file, "CHUNK_SAMPLES", chunk_samples)
    job().save(tmp_path / "job.profcore")
    job().event("live").save(tmp_path / "live.profcore")
    for loaded in (profcore.load(tmp_path / "job.profcore"), pickle.loads(pickle.dumps(job()))):
        assert loaded.report() == job().report()
        assert mebibytes(loaded.filter(until=EPOCH + 30 * MS)) == [60, 60, 60]
    assert profcore.load(tmp_path / "live.profcore").report() == job().report(event="live")


def test_a_free_is_kept_for_the_samples_of_its_block_that_an_earlier_part_has():
    def part(has_first_sample):
        maker = Maker().add("main", 100)
        if has_first_sample:
            maker.block(["grow"], MiB, 10)
        maker.block(["grow"], MiB, 30, age_ms=20)
        frees = Series(FREES)
        frees.append(EPOCH + 50 * MS, 40 * MS, 0, 0)
        return maker.tables(series=(maker.series, maker.heap, frees))

    assert not part(True).find("live") and not part(False).find("live")
    assert part(True).find(FREES) is None and len(part(False).find(FREES)) == 1


def test_merged_runs_add_up():
    merged = profcore.merge([job(), job()])
    assert mebibytes(merged) == [192, 22, 130] and merged.peak_rss == 85 * MiB


def test_the_report_leads_with_the_users_own_lines():
    lines = job(sources={"/src/app.py": {7: "    table = read_csv(path)"}}).report().splitlines()
    assert lines[1:3] == [
        "Peak RSS: 85.0 MiB in pid 100, the largest of 2 processes",
        "Heap: 65.0 MiB at its peak, 11.0 ± 1.0 MiB still live, 96.0 ± 1.0 MiB allocated in all",
    ]
    assert lines[4] == "At the heap's peak, by your own line"
    assert " ".join(lines[5].split()) == "50.0 MiB 76.9% app.py:7 load table = read_csv(path)"


@pytest.mark.parametrize(
    "other",
    [
        native("_PyArena_Malloc_with_a_long_name", "/lib/libpython3.11.so.1.0"),
        python("Loader.create_module_from_its_spec", file="<frozen importlib._bootstrap_external>"),
        python("Loader.read_all.<locals>.<listcomp>", line=9),
    ],
)
def test_a_long_name_takes_no_room_from_another_rows_text(other):
    text = "table = read_csv(path, usecols=columns, engine='pyarrow')"
    maker = Maker().add("main", 1, count=100).block([python("load", line=7)], 50 * MiB, 20)
    profile = maker.block([other], MiB, 30).profile(sources={"/src/app.py": {7: text, 9: "x"}})
    first, second = section(profile.report(width=100), "Still live")
    assert first.endswith(text) and other.name in second


def test_without_memory_the_error_names_the_remedy():
    with pytest.raises(profcore.ConfigError, match="memory=True"):
        Maker().add("main").profile().event("peak")


@pytest.mark.parametrize(
    ("size", "error", "text"),
    [
        (0, 0, "0 B"),
        (1536, 0, "1.50 KiB"),
        (200 * MiB, 10 * KiB, "200 MiB"),
        (200 * MiB, 10 * MiB, "200 ± 10 MiB"),
        (3 << 30, 40 * MiB, "3.00 ± 0.04 GiB"),
    ],
)
def test_sizes_have_three_digits(size, error, text):
    assert size_text(size, error) == text


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 99), st.integers(0, 99)), min_size=1, max_size=20))
def test_peak_and_live_are_those_of_a_replay(blocks):
    maker, levels = Maker().add("main", 15), [0] * 16
    for start, (size, lifetime) in enumerate(blocks[:14], 1):
        maker.block(["main"], size, start, start + lifetime - 0.5 if lifetime else None)
        for moment in range(start, min(start + (lifetime or 99), 16)):
            levels[moment] += size
    profile = maker.profile()
    assert profile.event("peak").total() == max(levels)
    assert profile.event("live").total() == levels[15]
