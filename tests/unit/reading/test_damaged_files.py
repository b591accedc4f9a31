"""A file that is cut or damaged gives its whole chunks and a diagnostic, or a FormatError."""

import json
import random
import struct
import subprocess
import sys
import zlib
from array import array
from itertools import accumulate

import pytest
from attrs import evolve
from helpers.files import body_of, chunk_of, content, packed, planes, unpacked
from helpers.made import EPOCH, Maker

from profcore.errors import FormatError
from profcore.formats.profcore import file, framing
from profcore.formats.profcore.chunks import END, HEADER, ChunkWriter
from profcore.formats.profcore.file import from_bytes
from profcore.model.series import Series
from profcore.profiles import Profile, load, read_info

OF_A_WRITER = 3


def recording(seed=0):
    """Six chunks of two writers, one for each minute, and the samples of each."""
    dice, chunks, rows, now = random.Random(seed), [], [], EPOCH
    for number in range(2 * OF_A_WRITER):
        if number % OF_A_WRITER == 0:
            maker, writer = Maker(), ChunkWriter()
        maker.now, maker.series = now, Series()
        for _ in range(3):
            maker.add(dice.choices("abcdef", k=3), 20_000, tid=dice.randrange(1, 9))
        now = maker.now
        chunks.append(writer.chunk(maker.tables()))
        rows.append(content(maker.tables())[0][0][2])
    return chunks, rows


CHUNKS, ROWS = recording()
WHOLE = HEADER + b"".join(CHUNKS) + END
EDGES = list(accumulate(map(len, CHUNKS), initial=len(HEADER)))


def outcome(data):
    """The numbers of the chunks that loaded, and the codes of the diagnostics."""
    try:
        tables = from_bytes(data)
    except FormatError:
        return [], None
    rows = content(tables)[0][0][2]
    numbers = [number for number, own in enumerate(ROWS) if own[0] in rows]
    assert rows == [row for number in numbers for row in ROWS[number]]
    return numbers, [diagnostic.code for diagnostic in tables.diagnostics]


def test_a_whole_file_has_no_diagnostic():
    assert outcome(WHOLE) == ([0, 1, 2, 3, 4, 5], [])


def test_a_file_cut_at_any_byte_gives_the_chunks_before():
    numbers = [0, 1, 3]
    data = HEADER + b"".join(CHUNKS[number] for number in numbers) + END
    for size in range(len(data)):
        whole = [number for number in numbers if CHUNKS[number] in data[:size]]
        assert outcome(data[:size]) == (whole, ["file-cut-short"] if whole else None)


@pytest.mark.parametrize("harm", ["flip", "drop", "insert", "zero"])
def test_damage_costs_its_chunks_and_those_that_build_on_them_and_is_told(harm):
    dice = random.Random(harm)
    for _ in range(150):
        near_an_edge = dice.choice(EDGES) + dice.randrange(32)
        at = dice.choice([near_an_edge, dice.randrange(len(HEADER), len(WHOLE))])
        size = dice.choice([1, 1, 2, 31, 700, 1500])
        end, new = {
            "flip": (at + 1, bytes([WHOLE[at] ^ 1 << dice.randrange(8)])),
            "drop": (at + size, b""),
            "insert": (at, dice.randbytes(size)),
            "zero": (at + size, bytes(size)),
        }[harm]
        data = WHOLE[:at] + new + WHOLE[end:]
        numbers, codes = outcome(data)
        assert numbers == [
            number
            for number in range(len(CHUNKS))
            if all(chunk in data for chunk in CHUNKS[number - number % OF_A_WRITER : number + 1])
        ]
        if numbers and data != WHOLE:
            assert ("file-cut-short" in codes) == (END not in data)
            assert "file-damaged" in codes or END not in data


def test_a_chunk_is_found_wherever_it_lies_after_much_rubbish():
    for size in range((1 << 16) - 10, (1 << 16) + 45):
        data = HEADER + b"?" * size + b"".join(CHUNKS[:2]) + END
        assert outcome(data) == ([0, 1], ["file-damaged"])


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ([CHUNKS[n] for n in (0, 2, 3)], [0, 3]),
        ([CHUNKS[n] for n in (0, 1, 1, 2)], [0, 1, 2]),
        ([CHUNKS[n] for n in (0, 4, 5)], [0]),
        ([CHUNKS[n] for n in (1, 2, 3)], [3]),
        ([CHUNKS[0], END, CHUNKS[3]], [0]),
    ],
    ids=["missing", "twice", "of another writer", "no key chunk", "after the end"],
)
def test_a_whole_chunk_in_the_wrong_place_is_not_used(chunks, expected):
    assert outcome(HEADER + b"".join(chunks) + END) == (expected, ["file-damaged"])


def test_a_chunk_does_not_borrow_the_stacks_of_another_writer():
    def two_chunks(name):
        writer, tables = ChunkWriter(), Maker().add(name).tables()
        return writer.chunk(tables), writer.chunk(tables)

    tables = from_bytes(HEADER + two_chunks("mine")[0] + two_chunks("theirs")[1] + END)
    assert len(tables.samples) == 1
    assert [diagnostic.code for diagnostic in tables.diagnostics] == ["file-damaged"]


def test_a_chunk_with_a_good_checksum_and_a_bad_index_adds_nothing():
    parts = unpacked(body_of(CHUNKS[1]))
    parts[9] = planes(array("i", [0, 0, 1000]))
    bad = chunk_of(packed(parts), *struct.unpack_from("<II", CHUNKS[1], 8))
    data = HEADER + CHUNKS[0] + bad + CHUNKS[2] + END
    assert outcome(data) == ([0], ["file-damaged"])
    tables = from_bytes(data)
    assert tables.duration_ns == 60 * 10**9
    assert "2 chunks could not be used (it refers to a stack" in tables.diagnostics[0].message


def test_frames_that_each_claim_the_rest_of_the_file_end_the_search(monkeypatch):
    monkeypatch.setattr(framing, "_MAX_REREAD_BYTES", 100_000)
    fields = END[:8] + struct.pack("<IIQI", 0, 0, 1 << 60, 0)
    forged = fields + struct.pack("<I", zlib.crc32(fields))
    with pytest.raises(FormatError, match="too many"):
        from_bytes(HEADER + CHUNKS[0] + forged * 1000)


def test_a_saved_profile_that_is_cut_says_how_far_its_samples_reach(monkeypatch):
    monkeypatch.setattr(file, "CHUNK_SAMPLES", 2)
    start, first, *_ = file.render(Maker().add("f", 60_000, count=9).tables())
    tables = from_bytes(start + first)
    assert len(tables.samples) == 3
    assert "up to 2023-11-14 22:16:20 UTC" in tables.diagnostics[0].message


@pytest.fixture
def partial(tmp_path):
    (tmp_path / "out.profcore.partial").write_bytes(WHOLE[: EDGES[2] + 50])
    return tmp_path / "out.profcore.partial"


def test_the_diagnostic_says_how_far_the_file_reaches_and_outlives_filters_and_saves(partial):
    (cut,) = read_info(partial).diagnostics
    assert "killed or is still going" in cut.message
    assert "up to 2023-11-14 22:15:20 UTC" in cut.message
    profile = load(partial)
    profile.filter(window=profile.windows[0], pid=100).save(partial.with_name("copy.profcore"))
    assert load(partial.with_name("copy.profcore")).diagnostics == (cut,)


def test_a_file_that_lacks_chunks_does_not_pass_for_a_program_that_waited():
    maker = Maker().add("f", 1)
    window = evolve(maker.tables().windows[0], end_ns=EPOCH + 10**9)
    data = HEADER + ChunkWriter().chunk(maker.tables(windows=(window,)))
    assert "ran for only" in Profile._from_bytes(data + END).report()
    assert "ran for only" not in Profile._from_bytes(data).report()


@pytest.mark.parametrize(
    "words",
    [
        "convert FILE out.folded",
        "merge FILE -o out.profcore",
        "diff FILE FILE",
        "view FILE -o out.html",
    ],
)
def test_a_command_reads_a_cut_file_and_says_so(run, partial, words):
    result = run.profcore(*(partial if word == "FILE" else word for word in words.split()))
    assert f"{str(partial)!r}: The file was cut short" in result.stderr


def test_info_and_the_report_say_that_it_was_cut(run, partial):
    listed = json.loads(run.profcore("info", "--json", partial).stdout)["diagnostics"]
    assert [diagnostic["code"] for diagnostic in listed] == ["file-cut-short"]
    command = [sys.executable, "-m", "profcore", "report", "/dev/stdin"]
    piped = subprocess.run(command, input=partial.read_bytes(), capture_output=True, check=True)
    title, *rest = piped.stdout.decode().splitlines()
    assert title.startswith("profcore: 120.000 s")
    assert title.endswith("from a file that was cut short")
    assert any("file-cut-short" in line for line in rest)
