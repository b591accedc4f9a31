"""A profile as rows, columns and JSON, and in an open file."""

import gzip
import io
import json
import tempfile

import pandas
import polars
import pytest
from helpers.made import Maker, everything, native, python

import profcore
from profcore.model.workers import WORKERS
from profcore.options.format_names import FORMATS
from profcore.profiles import Profile


@pytest.fixture
def profile():
    maker = Maker().add(["main", python("f", 7), native("g", file="g.c", line=3)], 300)
    maker.add(["main", python("f", 8), python("f", 8)], 100, labels={"route": "/a", "line": "x"})
    maker.add(["main", WORKERS, native("work")], 50, tid=7, thread="pool")
    return maker.profile(sources={"/src/app.py": {7: "    return g(x)"}})


def test_functions_are_rows_that_agree_with_the_totals(profile):
    rows = profile.functions()
    assert rows[0] == ("f", "/src/app.py", 1, "python", 0.4, 0.4)
    assert rows[1] == ("g", "/lib/libwork.so", None, "native", 0.3, 0.3)
    assert [row.name for row in rows[2:]] == ["main", "work", "[worker threads]"]
    for row in rows:
        assert (row.own, row.total) == (profile.self_total(row.name), profile.total(row.name))
    assert list(pandas.DataFrame(rows)) == ["name", "file", "line", "kind", "own", "total"]


def test_lines_are_rows_of_python_and_of_native_code_that_has_them(profile):
    assert [(row.file, row.line, row.own, row.total) for row in profile.lines()] == [
        ("/src/app.py", 7, 0.3, 0.3),
        ("g.c", 3, 0.3, 0.3),
        ("/src/app.py", 8, 0.1, 0.1),
        ("/src/app.py", 2, 0.05, 0.45),
    ]


def test_columns_have_a_row_for_each_sample(profile):
    frame = polars.DataFrame(profile.to_dict())
    assert frame["weight"].to_list() == [0.3, 0.1, 0.05]
    assert frame["line"].to_list() == [7, 8, 2]
    assert frame["route"].to_list() == [None, "/a", None]
    assert frame["line_label"].to_list() == [None, "x", None]
    worker = frame.row(2, named=True)
    assert (worker["tid"], worker["thread"], worker["function"]) == (7, "pool", "main")
    assert (worker["caller"], worker["stack"], worker["leaf"]) == (["main"], ["work"], "work")


@pytest.mark.parametrize("library", [pandas, polars])
def test_data_frames_take_any_profile(library):
    odd = Profile._of(everything())
    for profile in odd, odd.event("cache-misses"), odd.filter(pid=1):
        frame = library.DataFrame(profile.to_dict())
        assert len(frame) == len(profile.samples)
        assert sum(frame["weight"]) == pytest.approx(profile.total())


def test_the_report_as_json_has_what_the_text_has(profile, cli):
    profile.save("app.profcore")
    data = json.loads(cli("report", "app.profcore", "--json").stdout)
    assert (data["schema"], data["unit"], data["total"]) == (1, "seconds", 0.45)
    assert data["own_lines"][0] == {
        "name": "f",
        "file": "/src/app.py",
        "line": 7,
        "kind": "python",
        "total": 0.3,
        "source": "return g(x)",
        "call": {
            "name": "g",
            "file": "/lib/libwork.so",
            "line": None,
            "kind": "native",
            "total": 0.3,
        },
    }
    assert [(row["depth"], row["name"], row["total"]) for row in data["tree"][:3]] == [
        *((0, "main", 0.45), (1, "f", 0.4), (2, "g", 0.3))
    ]
    assert data["groups"]["By route"][0]["total"] == 0.1
    assert data["quality"]["samples"] == 3
    only = json.loads(cli("report", "app.profcore", "--json", "--python-only").stdout)
    assert {row["kind"] for row in only["functions"]} == {"python"}


def test_json_takes_odd_names_and_memory(cli):
    Profile._of(everything()).save("odd.profcore")
    data = json.loads(cli("report", "odd.profcore", "--json").stdout)
    assert "two\nlines" in [row["name"] for row in data["tree"]]
    Maker().add("f", 5).block(["f"], 1 << 20, 1).profile().save("heap.profcore")
    memory = json.loads(cli("report", "heap.profcore", "--json").stdout)["memory"]
    assert memory["live"]["size"] == memory["live"]["lines"][0]["size"] == 1 << 20


@pytest.mark.parametrize("format", FORMATS)
def test_an_open_file_gets_what_a_path_does(profile, format, tmp_path):
    profile.save(tmp_path / "out", format)
    profile.save(file := io.BytesIO(), format=format)
    assert not file.closed
    assert file.getvalue() == (tmp_path / "out").read_bytes()


def test_an_open_files_name_tells_the_format_and_gzips_own_is_not_compressed_twice(
    profile, tmp_path
):
    with open(tmp_path / "out.profcore", "wb") as file:
        profile.save(file)
    assert profcore.load(tmp_path / "out.profcore").total() == profile.total()
    for opener in open, gzip.open:
        with opener(tmp_path / "out.json.gz", "wb") as file:
            profile.save(file)
        assert json.loads(gzip.decompress((tmp_path / "out.json.gz").read_bytes()))["meta"]


def test_a_file_that_takes_a_little_at_a_time_gets_it_all(profile):
    class Sips(io.BytesIO):
        def write(self, data):
            return super().write(data[:7])

    profile.save(file := Sips(), "txt")
    assert file.getvalue().decode() == profile.report(width=100) + "\n"


def test_what_cannot_be_written_to_is_refused_with_the_remedy(profile):
    with tempfile.NamedTemporaryFile("w") as text:
        for file, format, remedy in (
            (text, "txt", '"wb"'),
            (io.StringIO(), "txt", '"wb"'),
            (io.BytesIO(), None, "give one of profcore"),
            (3, "txt", "a path or an open binary file"),
        ):
            with pytest.raises(profcore.ConfigError, match=remedy):
                profile.save(file, format)


@pytest.mark.parametrize(
    ("private", "before", "mode"), [(True, b"", 0o600), (False, b"", 0o644), (True, b"log", 0o644)]
)
def test_an_open_file_for_private_text_alone_becomes_its_owners(tmp_path, private, before, mode):
    sources = {"/src/app.py": {2: "secret()"}}
    maker, path = Maker().add("main"), tmp_path / "out.txt"
    path.write_bytes(before)
    path.chmod(0o644)
    with path.open("ab") as file:
        maker.profile(
            sources=sources, private_sources=frozenset(sources) if private else frozenset()
        ).save(file)
    assert "secret()" in path.read_text() and path.stat().st_mode & 0o777 == mode
