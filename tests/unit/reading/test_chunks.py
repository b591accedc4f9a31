"""A file that is written chunk by chunk loads as one profile."""

import io
import random

import pytest
from attrs import evolve, fields_dict
from helpers.files import body_of, content, unpacked
from helpers.made import EPOCH, MAIN, MS, Maker, child, everything, native, python, window

from profcore.errors import FormatError
from profcore.formats.profcore import file
from profcore.formats.profcore.chunks import END, HEADER, ChunkWriter, scan
from profcore.formats.profcore.file import from_bytes, read_header, to_bytes
from profcore.model.series import TASK_TIME, Series, Unit
from profcore.model.tables import Tables
from profcore.model.values import Diagnostic, Frame, FrameKind, Library, Stage


def loaded(chunks):
    return from_bytes(HEADER + b"".join(chunks) + END)


@pytest.fixture(params=["one writer", "a writer for each"])
def joined(request):
    def join(*parts):
        shared = ChunkWriter()
        is_shared = request.param == "one writer"
        return loaded([(shared if is_shared else ChunkWriter()).chunk(part) for part in parts])

    return join


def written(maker, writer, **fields):
    """A chunk of what `maker` got since its last."""
    tables, maker.series = maker.tables(**fields), Series()
    return writer.chunk(tables)


def text_of(chunk):
    return b"".join(unpacked(body_of(chunk)))


def test_a_later_chunk_holds_only_what_is_new_and_used():
    maker, writer = Maker(), ChunkWriter()
    maker.builder.stack([python("unused", 7, first_line=6)])
    more = {
        "libraries": (Library("/lib/libwork.so", None, (100,)),),
        "sources": {"/src/app.py": {1: "def outer():", 2: "work()", 7: "password"}},
    }
    first = written(maker.add("outer early"), writer, **more)
    second = written(maker.add("outer early").add("outer late", tid=5, thread="T2"), writer, **more)
    for word in (b"outer", b"early", b"MainThread", b"app.py", b"libwork", b"work()", b"alpha"):
        assert word in text_of(first)
        assert word not in text_of(second).replace(b'["/src/app.py"]', b"")
    assert not any(word in text_of(first) for word in (b"unused", b"password"))
    assert [len(unpacked(body_of(chunk))[3]) - 1 for chunk in (first, second)] == [2, 1]
    tables = loaded([first, second])
    stacks = [[frame.name for frame in stack] for _, _, stack, _ in content(tables)[0][0][2]]
    assert stacks == [["outer", "early"], ["outer", "early"], ["outer", "late"]]
    assert tables.sources == {"/src/app.py": {1: "def outer():", 2: "work()"}}


def test_equal_frames_and_stacks_become_one_within_and_between_writers():
    maker, writer = Maker().add([native("f")]), ChunkWriter()
    first = written(maker, writer)
    twin = maker.builder.node(-1, maker.builder.distinct_frame(native("f")))
    maker.series.append(maker.now + 1, 1, twin, 0)
    second = written(maker, writer)
    assert b"libwork" not in text_of(second)
    tables = loaded([first, second, written(Maker().add("g").add([native("f")]), ChunkWriter())])
    assert (len(tables.frames), len(tables.node_frame), len(tables.contexts)) == (2, 2, 1)


def test_stacks_that_differ_in_one_field_or_in_order_stay_apart_between_writers():
    base = python("f")
    changes = {"kind": FrameKind.NOTE, "name": "g", "named": False, "file": "/g", "line": 3}
    changes |= {"library": "/g", "first_line": 2, "interpreter": True, "inlined": True}
    assert set(changes) == set(fields_dict(Frame))
    others = [evolve(base, **{name: value}) for name, value in changes.items()]
    stacks = [[base], [base, base], *([base, f] for f in others), *([f, base] for f in others)]
    tables = loaded(written(Maker().add(stack), ChunkWriter()) for stack in stacks * 2)
    assert [stack for _, _, stack, _ in content(tables)[0][0][2]] == stacks * 2


@pytest.mark.parametrize("seed", range(30))
def test_samples_come_out_in_order_however_chunks_overlap(seed):
    dice, chunks, expected = random.Random(seed), [], []
    now = EPOCH
    for _ in range(dice.randint(1, 4)):
        maker, writer = Maker(), ChunkWriter()
        for _ in range(dice.randint(1, 4)):
            maker.now = now - dice.choice([0, 0, 3, 10, 200]) * MS
            for _ in range(dice.choice([0, 1, 40])):
                maker.add(dice.choices("abc", k=3), dice.randrange(3), tid=dice.randrange(1, 4))
            expected += content(maker.tables())[0][0][2]
            now = maker.now
            chunks.append(written(maker, writer, windows=()))
    assert content(loaded(chunks))[0][0][2] == sorted(expected, key=lambda row: row[0])


def test_a_writer_sorts_the_samples_that_it_is_given():
    maker = Maker().add("a").add("b").add("c")
    tables = loaded([ChunkWriter().chunk(maker.tables(series=(maker.series.take([2, 0, 1]),)))])
    assert content(tables) == content(maker.tables())


def test_a_large_profile_is_saved_in_chunks_and_comes_back_equal(monkeypatch):
    monkeypatch.setattr(file, "CHUNK_SAMPLES", 2)
    tables = everything()
    twice = evolve(tables, windows=(tables.windows[0], *tables.windows))
    twice = evolve(twice, diagnostics=tables.diagnostics * 2)
    assert len(list(file.render(twice))) > 6
    assert content(from_bytes(to_bytes(twice))) == content(twice)


def test_a_later_record_of_a_process_replaces_it_everywhere_but_keeps_its_parent():
    early = evolve(child(1), id=2**33)
    late = evolve(early, command="renamed", parent_id=None)
    chunks = []
    for process in (early, late):
        loss = Diagnostic("samples-lost", Stage.CAPTURE, 1, "Lost.", process)
        fields = {"windows": (window(0, 1, process=process),), "diagnostics": (loss,)}
        chunks.append(written(Maker().add("f", process=process), ChunkWriter(), **fields))
    tables, final = loaded(chunks), evolve(early, command="renamed")
    assert tables.processes == (MAIN, final)
    records = (*tables.contexts, *tables.windows, *tables.diagnostics)
    assert [record.process for record in records] == [final] * 3


def test_the_latest_record_of_a_window_wins_and_twins_stay_two(joined):
    def part(*windows):
        return Tables(windows=windows)

    tables = joined(
        part(window(5, 8, "twin"), window(5, 8, "twin"), window(6, 8), window(6, 7, tid=1)),
        part(window(5, 9, "twin"), window(5, 16, "twin"), window(6, 16), window(1, 2, "late")),
        part(window(5, 20, "twin")),
    )
    assert tables.windows == (
        window(1, 2, "late"),
        window(5, 20, "twin"),
        window(5, 9, "twin"),
        window(6, 16),
        window(6, 7, tid=1),
    )


def test_libraries_rates_and_series_join(joined):
    maker = Maker().add("a").add("b")
    misses = [maker.part([row], "misses", "count") for row in (0, 1)]
    tables = joined(
        maker.tables(series=(Series(), misses[0]), libraries=(Library("/a", "1", (7,)),), rate=10),
        maker.tables(series=(maker.part([0], TASK_TIME), misses[1], maker.series), rate=500),
        maker.tables(
            series=(maker.part([1], "misses", "bytes"),),
            libraries=(Library("/a", "1", (3,)), Library("/a", "2", (4,))),
            rate=None,
        ),
    )
    assert [(s.name, s.unit, len(s)) for s in tables.series] == [
        ("thread time", Unit.SECONDS, 2),
        ("misses", Unit.COUNT, 2),
        (TASK_TIME, Unit.SECONDS, 1),
        ("misses", Unit.BYTES, 1),
    ]
    assert tables.libraries == (Library("/a", "1", (3, 7)), Library("/a", "2", (4,)))
    assert tables.rate == 500


def test_diagnostics_add_up_unless_a_window_starts_between_them(joined):
    def lost(count, weight_ns=None, span=(), message="Lost."):
        times = (EPOCH + ms * MS for ms in span)
        return Diagnostic("lost", Stage.CAPTURE, count, message, MAIN, None, weight_ns, *times)

    tables = joined(
        Tables(windows=(window(0, 10),), diagnostics=(lost(1, 5, (0, 2)), lost(1))),
        Tables(diagnostics=(lost(2, 7, (11, 13)), lost(4), lost(1, message="Other."))),
        Tables(windows=(window(20, 30),), diagnostics=(lost(8, 1, (21, 22)),)),
    )
    assert tables.diagnostics == (
        lost(3, 12, (0, 13)),
        lost(5),
        lost(1, message="Other."),
        lost(8, 1, (21, 22)),
    )


def test_a_line_keeps_its_text_only_if_no_chunk_differs_or_doubts_it(joined):
    maker = Maker().add([python("f", line) for line in (2, 3, 4, 5)])
    first = maker.tables(sources={"/src/app.py": {2: "same", 3: "old", 4: "once"}})
    second = evolve(
        first,
        sources={"/src/app.py": {1: "def f():", 2: "same", 3: "new", 5: "late"}},
        private_sources=frozenset(["/src/app.py"]),
    )
    tables = joined(first, second, first)
    assert tables.sources == {"/src/app.py": {1: "def f():", 2: "same", 4: "once", 5: "late"}}
    assert tables.private_sources == {"/src/app.py"}
    doubt = ChunkWriter().chunk(Tables(), unproved={"/src/app.py": iter([2, 3])})
    for chunks in ([doubt, ChunkWriter().chunk(first)], [ChunkWriter().chunk(first), doubt]):
        assert loaded(chunks).sources == {"/src/app.py": {4: "once"}}


def test_a_file_that_becomes_private_with_no_new_line_is_private(joined):
    tables = Maker().add("f").tables(sources={"/src/app.py": {2: "work()"}})
    private = evolve(tables, private_sources=frozenset(["/src/app.py"]))
    assert joined(tables, private).private_sources == {"/src/app.py"}


def test_a_new_writer_goes_on_where_scan_says(tmp_path):
    maker, writer = Maker().add("a"), ChunkWriter()
    notes = [None, {"cursor": 1}, None, {"cursor": 2}]
    chunks = [writer.chunk(maker.tables(), note) for note in notes]
    data = HEADER + b"".join(chunks) + END
    ends = [len(HEADER + b"".join(chunks[:count])) for count in range(5)]
    found = [None, None, notes[1], notes[1], notes[3]]
    for size in range(len(data) + 1):
        whole = [answer for answer in zip(ends, found, strict=True) if answer[0] <= size]
        assert scan(io.BytesIO(data[:size])) == (whole or [(0, None)])[-1]
    path = tmp_path / "out.profcore.partial"
    path.write_bytes(data[: ends[3] + 40])
    with path.open("r+b") as partial:
        partial.seek(partial.truncate(scan(partial)[0]))
        partial.write(ChunkWriter().chunk(maker.tables()) + END)
    assert len(from_bytes(path.read_bytes()).samples) == 4
    assert read_header(path).diagnostics == ()


def test_scan_refuses_a_file_of_another_kind():
    with pytest.raises(FormatError):
        scan(io.BytesIO(b"the user's own data"))
