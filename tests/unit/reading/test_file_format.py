import json
import random
import struct
import zlib
from array import array
from pathlib import Path

import pytest
from attrs import evolve
from helpers.files import body_of, chunk_of, content, header, packed, planes, unpacked
from helpers.made import EPOCH, MS, Maker, everything
from hypothesis import given, settings
from hypothesis import strategies as st

from profcore.errors import FormatError, ProfcoreError
from profcore.formats.profcore import sections
from profcore.formats.profcore.file import from_bytes, to_bytes
from profcore.model.series import Series
from profcore.options.format_names import FORMATS
from profcore.profiles import Profile, diff, load, merge, read_info

GOOD = to_bytes(everything())
OLD = (Path(__file__).parent / "data" / "version1.profcore").read_bytes()
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def split(data):
    """The header, the body and the columns of a file of version 1, or of one chunk."""
    if data.startswith(header(1)):
        return unpacked(data[16:])
    return unpacked(body_of(data[16:-32]))[1:]


def wrapped(sections, version):
    if version == 1:
        return header(1) + sections
    return header(2) + chunk_of(packed([b"{}"]) + sections) + chunk_of(b"")


def join(parts, version=2):
    return wrapped(packed(parts), version)


def test_every_field_survives_a_round_trip():
    assert content(from_bytes(GOOD)) == content(everything())


def test_unknown_fields_are_skipped_and_absent_ones_take_their_default():
    first, *rest = split(GOOD)
    fields = json.loads(first)
    fields["processes"]["colour"] = fields["processes"].pop("worker")
    tables = from_bytes(join([json.dumps(fields).encode(), *rest]))
    assert [process.worker for process in tables.processes] == [None, None]


def test_what_a_filter_left_out_is_not_saved():
    maker = Maker().add("kept").add("private", thread="secret", tid=7)
    profile = maker.profile(sources={"/src/other.py": {1: "password"}}).filter(tid=100)
    raw = b"".join(split(to_bytes(profile._tables)))
    assert b"kept" in raw
    assert not any(word in raw for word in (b"private", b"secret", b"password"))


def test_a_steady_workload_takes_under_ten_bytes_a_sample():
    maker, dice = Maker(), random.Random(1)
    for n in range(300):
        maker.add(f"main f{n}")
    series = Series()
    for n in range(20_000):
        weight = MS if dice.random() < 0.8 else dice.randrange(4 * MS)
        series.append(EPOCH + n * MS + dice.randrange(MS // 2), weight, dice.randrange(300), 0)
    assert len(to_bytes(maker.tables(series=(series,)))) < 10 * len(series)


@pytest.mark.parametrize("version", [1, 2])
def test_info_is_read_without_what_follows_the_header(tmp_path, version):
    (tmp_path / "cut").write_bytes(join(split(GOOD)[:1], version))
    info, tables = read_info(tmp_path / "cut"), everything()
    assert (info.processes, info.libraries) == (tables.processes, tables.libraries)
    assert (info.windows, info.diagnostics) == (tables.windows, tables.diagnostics)


@pytest.mark.parametrize("read", [load, read_info])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (b'{"meta": {}}', "not a profile"),
        (GOOD[:5], "cut short"),
        (GOOD[:50], "cut short"),
        (OLD[:50], "cut short"),
        (header(2) + chunk_of(b""), "no whole chunk"),
        (header(3), "newer format version 3"),
        *(
            (wrapped(sections, version), cause)
            for version in (1, 2)
            for sections, cause in [
                (struct.pack("<QQ", 1 << 30, 1 << 39), "over the format's limit"),
                (struct.pack("<QQ", 10, 1 << 20), "impossible size"),
                (struct.pack("<QQ", 12, 2) + zlib.compress(b" " * 50), "size that it"),
                (packed([b"[" * 100_000]), "not a JSON object"),
            ]
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_line_with_its_name_and_the_cause(tmp_path, read, data, cause):
    path = tmp_path / "bad.profcore"
    if data is not None:
        path.write_bytes(data)
    with pytest.raises(FormatError, match=cause) as caught:
        read(path)
    assert str(path) in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("column", "values", "cause"),
    [
        (0, [0, 0], "after its parent"),
        (0, [-2, 0], "after its parent"),
        (0, [-1], "differ in length"),
        (1, [0, 2], "a frame"),
        (1, [0, -1], "a frame"),
        (2, [5, 4], "order of time"),
        (2, [-1, -2], "order of time"),
        (3, [1, -1], "negative weight"),
        (3, [1], "differ in length"),
        (4, [0, -1], "a stack"),
        (4, [0, 2], "a stack"),
        (5, [0, 1], "a context"),
        (5, [0, 256], "a context"),
    ],
)
def test_every_column_is_checked(version, column, values, cause):
    columns = [[-1, 0], [0, 1], [5, 6], [1, 1], [1, 1], [0, 0]]
    assert len(from_bytes(with_columns(columns, version)).samples) == 2
    columns[column] = values
    with pytest.raises(FormatError, match=cause):
        from_bytes(with_columns(columns, version))


def with_columns(columns, version, stacks=([0, 1], [11, 12])):
    parents, frames, (first, second), *rest = columns
    first_part, body, *_ = split(to_bytes(Maker().add("a b", count=2).tables()))
    if version == 1:
        body = json.dumps(json.loads(body) | {"events": {}}).encode()
        columns = [parents, frames, [first, second - first], *rest, [], [], [], []]
    else:
        columns = [[parent + 1 for parent in parents], frames, *stacks, *columns[2:]]
    kinds = "iiqqiiqqii" if version == 1 else "iiiQqqii"
    stored = [planes(values, version) for values in map(array, kinds, columns)]
    return join([first_part, body, *stored], version)


@pytest.mark.parametrize(
    ("stacks", "cause"), [(([0, 2], [11, 12]), "a node"), (([0, 1], [11]), "differ in length")]
)
def test_the_list_of_stacks_is_checked(stacks, cause):
    with pytest.raises(FormatError, match=cause):
        from_bytes(with_columns([[-1, 0], [0, 1], [5, 6], [1, 1], [1, 1], [0, 0]], 2, stacks))


def test_a_time_of_version_1_that_overflows_is_refused():
    with pytest.raises(FormatError, match="out of range"):
        from_bytes(with_columns([[-1, 0], [0, 1], [2**62, 2**63], [1, 1], [1, 1], [0, 0]], 1))


@pytest.mark.parametrize("column", [b"", b"\0", b"\5" + bytes(10), b"\2abc"])
def test_the_planes_of_a_column_are_checked(column):
    parts = split(GOOD)
    with pytest.raises(FormatError, match="a column"):
        from_bytes(join([*parts[:2], column, *parts[3:]]))


@pytest.mark.parametrize("kind", ["JSON", "numbers"])
def test_the_limit_on_the_whole_file_holds_for_writer_and_reader(monkeypatch, kind):
    parts = split(OLD)[:2] if kind == "JSON" else split(OLD)[2:]
    monkeypatch.setitem(sections.FREE_BYTES, kind, sum(map(len, parts)) - 1)
    assert content(from_bytes(to_bytes(everything()))) == content(everything())
    monkeypatch.setattr(sections, "MAX_RATIO", 0)
    for data in (GOOD, OLD):
        with pytest.raises(FormatError, match="limit"):
            from_bytes(data)
    with pytest.raises(ProfcoreError, match="filter"):
        to_bytes(everything())


def test_a_file_of_version_1_cut_anywhere_or_followed_by_more_is_refused():
    for data in [*(OLD[:size] for size in range(0, len(OLD), 7)), OLD[:-1], OLD + OLD]:
        with pytest.raises(FormatError):
            from_bytes(data)


@seeded
@given(st.integers(0, len(OLD) - 1), st.integers(1, 255))
def test_a_changed_byte_never_changes_a_profile_of_version_1_unnoticed(at, mask):
    try:
        tables = from_bytes(OLD[:at] + bytes([OLD[at] ^ mask]) + OLD[at + 1 :])
    except FormatError:
        return
    assert content(tables) == content(everything())


VALUES = st.sampled_from(
    [None, True, -1, 0, 1, 2**63 - 1, 2**64, 0.5, "", "wall", "gil", "note", "\udc80", [], [1], {}]
)


@seeded
@given(st.data())
def test_whatever_the_reader_accepts_can_be_used(tmp_path_factory, data):
    version = data.draw(st.sampled_from([2, 1]))
    parts = split(OLD if version == 1 else GOOD)
    section = data.draw(st.integers(0, 1))
    holder = document = json.loads(parts[section].decode(errors="surrogatepass"))
    key = data.draw(st.sampled_from(list(holder)))
    for _ in range(data.draw(st.sampled_from([2, 2, 2, 2, 3, 1, 0]))):
        if isinstance(holder[key], dict | list) and holder[key]:
            holder = holder[key]
            keys = list(holder) if isinstance(holder, dict) else range(len(holder))
            key = data.draw(st.sampled_from(keys))
    holder[key] = data.draw(VALUES)
    parts[section] = json.dumps(document).encode()
    try:
        profile = Profile._of(from_bytes(join(parts, version)))
    except FormatError:
        return
    for format in FORMATS:
        profile.save(tmp_path_factory.getbasetemp() / "accepted", format)
    assert merge([profile]).total_seconds() == profile.total_seconds()
    assert not diff(profile, profile).regressions()
    assert all(
        len(profile.filter(window=w).samples) <= len(profile.samples) for w in profile.windows
    )


def test_parents_in_a_circle_do_not_hang_a_filter():
    tables = everything()
    circle = (evolve(tables.processes[0], parent_id=1), tables.processes[1])
    profile = Profile._of(from_bytes(to_bytes(evolve(tables, processes=circle))))
    assert len(profile.filter(window="all").samples) == len(tables.samples)


@pytest.mark.parametrize("read", [load, read_info])
def test_a_file_that_is_not_finished_is_named_in_place_of_a_missing_one(tmp_path, read):
    (tmp_path / "app.profcore.partial").touch()
    with pytest.raises(FormatError, match=r"read '.*/app\.profcore\.partial'"):
        read(tmp_path / "app.profcore")
