"""Whatever a crash or a bad disk leaves in a spool, `load` gives a profile or a FormatError."""

import os
import signal
import tempfile
import zlib
from pathlib import Path

import pytest
from helpers.running import Runner
from helpers.samples import codes, names
from hypothesis import given, settings
from hypothesis import strategies as st

import profcore
from profcore.spool import layout, page
from profcore.spool.directory import SpoolDirectory
from profcore.spool.file import Spool

seeded = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("TEST_EXAMPLES", 50)),
)
KILLED = """
    with profcore.profile("doomed", enabled=True, native=False, mode="wall", rate=300):
        thread = threading.Thread(target=burn_b, args=[0.03])
        thread.start()
        burn_a(0.03)
        thread.join()
        profcore.snapshot().samples
        os.kill(os.getpid(), 9)
    """
EXTREMES = [b"\0" * 8, b"\xff" * 8, b"\xff" * 7 + b"\x7f", b"\0" * 7 + b"\x80", b"\xff\xff\xff\x7f"]
fractions = st.floats(0, 1, exclude_max=True)
junk = st.one_of(st.binary(min_size=1, max_size=8), st.sampled_from(EXTREMES))


class Recorded:
    """`data` is the control page, followed by the only segment."""

    def __init__(self, data, code_names):
        self.names = code_names
        self.data, self.records, position = data, [], page.SIZE
        while position + layout.HEADER.size <= len(data):
            _, kind, size, _ = layout.HEADER.unpack_from(data, position)
            position += layout.HEADER.size + size
            self.records.append((kind, data[position - size : position]))

    def __repr__(self):
        return "<a recorded spool>"

    def with_records(self, records):
        return self.data[: page.SIZE] + b"".join(
            layout.HEADER.pack(layout.MAGIC, kind, len(body), zlib.crc32(body, kind)) + body
            for kind, body in records
        )


@pytest.fixture(scope="module")
def spool(tmp_path_factory, helper_library):
    with Runner(tmp_path_factory.mktemp("spool"), TEST_HELPER=helper_library) as run:
        run(KILLED, status=-signal.SIGKILL)
    (path,) = run.tmp.glob("*/*/*.spool")
    directory = SpoolDirectory(str(path.parent))
    reader = Spool(directory, path.name, directory.page(path.name))
    reader.update()
    reader.samples(0, 1 << 62, 0)
    data = path.read_bytes() + Path(f"{path}.1").read_bytes()
    recorded = Recorded(data, {code.name for code in reader.codes.values()})
    assert {"burn_a", "burn_b"} & recorded.names
    return recorded


def load(data):
    """None for a FormatError. What loads can be reported, saved and loaded again."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "1.spool").write_bytes(data[: page.SIZE])
        Path(folder, "1.spool.1").write_bytes(data[page.SIZE :])
        try:
            profile = profcore.load(folder)
        except profcore.FormatError:
            return None
        assert profile.report()
        profile.save(Path(folder, "saved.profcore"))
        assert profcore.load(Path(folder, "saved.profcore")).samples == profile.samples
        return profile


def overwrite(data, position, patch):
    return (data[:position] + patch + data[position + len(patch) :])[: len(data)]


@seeded
@given(st.lists(st.tuples(fractions, junk), min_size=1, max_size=5))
def test_damaged_records_are_counted_and_invent_nothing(spool, patches):
    data = spool.data
    for fraction, patch in patches:
        data = overwrite(data, page.SIZE + int(fraction * (len(data) - page.SIZE)), patch)
    profile = load(data)
    assert {name for sample in profile.samples for name in names(sample, "python")} <= spool.names
    assert data == spool.data or "samples-lost" in codes(profile)


def test_damage_to_any_one_record_is_counted(spool):
    position = page.SIZE
    for _, body in spool.records:
        position += layout.HEADER.size + len(body)
        flipped = bytes([spool.data[position - 1] ^ 1])
        assert "samples-lost" in codes(load(overwrite(spool.data, position - 1, flipped)))


def test_samples_outlive_the_record_of_their_window(spool):
    data = spool.data
    for window in (body for kind, body in spool.records if kind == layout.WINDOW):
        data = data.replace(window, bytes(len(window)))
    profile = load(data)
    assert "samples-lost" in codes(profile)
    running = [sample.stack for sample in load(spool.data).samples if sample.state == "running"]
    assert running and set(running) <= {sample.stack for sample in profile.samples}


@seeded
@given(fractions)
def test_a_spool_that_is_cut_anywhere_loads(spool, fraction):
    size = int(fraction * len(spool.data))
    assert (load(spool.data[:size]) is None) == (size < page.HEAD_SIZE)


@seeded
@given(st.integers(0, 45), junk)
def test_a_damaged_first_page_loads_unless_its_mark_is_gone(spool, word, patch):
    data = overwrite(spool.data, 8 * word, patch)
    assert load(data) or not data.startswith(page.MAGIC)


@seeded
@given(st.data())
def test_nonsense_with_a_good_checksum_loads(spool, data):
    records = list(spool.records)
    for _ in range(data.draw(st.integers(1, 3))):
        kind = data.draw(st.sampled_from(sorted({kind for kind, _ in records})))
        alike = [index for index, record in enumerate(records) if record[0] == kind]
        index = alike[int(data.draw(fractions) * len(alike))]
        body = overwrite(records[index][1], 4 * data.draw(st.integers(0, 24)), data.draw(junk))
        records[index] = kind, body[: data.draw(st.none() | st.integers(0, 60))]
    assert load(spool.with_records(records))


@seeded
@given(st.lists(fractions, max_size=6))
def test_a_growing_spool_reads_the_same_in_any_steps(spool, cuts):
    class Growing(SpoolDirectory):
        size = len(spool.data)

        def read(self, name, offset, size):
            data = spool.data[page.SIZE : self.size] if name else spool.data[: page.SIZE]
            return data[offset : offset + size]

        def is_collecting(self, name):
            return True

    def read_in_steps(sizes):
        directory = Growing("")
        reader = Spool(directory, "", directory.page(""))
        for directory.size in sizes:
            reader.update()
            samples = list(reader.samples(0, 1 << 62, 0))
        assert samples
        nodes = [reader.nodes[sample[5]] for sample in samples if sample[5]]
        return reader.damaged, nodes, reader.codes, samples

    whole = [len(spool.data)]
    sizes = sorted(int(cut * len(spool.data)) for cut in cuts)
    assert read_in_steps(sizes + whole) == read_in_steps(whole)
