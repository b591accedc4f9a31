"""The reader against real files, with `perf script` as the oracle, and against damaged ones."""

import random
import tracemalloc
from collections import Counter
from functools import partial

import pytest
from helpers.machine import ARCH, tool

from profcore.analyze.perf.datafile import DataFile, NotPerfData
from profcore.analyze.perf.programs import Programs
from profcore.spool.directory import SpoolDirectory

COMMAND = "head -c 10000000 /dev/zero | sha256sum | cat >/dev/null"
BASE = "--no-buildid -N --no-bpf-event --user-callchains"


def record(perf, path, flags):
    tool(perf, "record", "-o", path, *f"{flags} {BASE}".split(), "sh", "-c", COMMAND)
    return path


def read(path):
    data, programs = DataFile(partial(SpoolDirectory(str(path.parent)).read, path.name)), Programs()
    programs.add(data.read_on())
    return data, programs, list(data.samples())


@pytest.fixture(scope="module")
def recorded(perf, tmp_path_factory):
    return record(perf, tmp_path_factory.mktemp("perf") / "data", "-e cpu-clock,cs -F 2000 -g")


@pytest.mark.parametrize(
    "flags",
    [
        "-e cpu-clock,task-clock -g",
        "-e cpu-clock,task-clock -F 500 --call-graph dwarf,512 --sample-cpu",
        "-e cpu-clock/call-graph=fp/,task-clock",  # Events with different fields have the id first.
        "-e page-faults -e cpu-clock/freq=999/ -c 3 -d -R",
    ],
)
def test_samples_and_periods_agree_with_perf_script(perf, tmp_path, flags):
    if "dwarf" in flags and ARCH == "aarch64":
        flags += " --user-regs=pc,sp,lr,x29"  # With SVE, a clock refuses perf's own choice.
    path = record(perf, tmp_path / "data", flags)
    lines = tool(perf, "script", "-i", path, "-G", "-F", "comm,tid,period").splitlines()
    _, programs, samples = read(path)
    ours = [f"{programs.thread_name(s.tid, s.time_ns)} {s.tid} {s.period}" for s in samples]
    assert ours and Counter(ours) == Counter(" ".join(line.split()) for line in lines)


def test_a_span_gives_just_its_samples(recorded):
    data, _, samples = read(recorded)
    times = sorted(sample.time_ns for sample in samples)
    assert sorted(s.time_ns for s in data.samples(times[4], times[9])) == times[5:10]


def test_a_program_ends_after_its_samples_and_before_the_one_that_waits_for_it(recorded):
    _, programs, samples = read(recorded)
    hashing = [s for s in samples if programs.thread_name(s.tid, s.time_ns) == "sha256sum"]
    program = programs.at(hashing[0].pid, hashing[0].time_ns)
    _, before_exec, shell, *_ = programs.ancestry(program)
    assert programs.end_ns(before_exec) == program.start_ns
    assert max(s.time_ns for s in hashing) < programs.end_ns(program) < programs.end_ns(shell)


def test_a_growing_file_is_read_on_from_where_it_ended(recorded, tmp_path):
    whole, _, samples = read(recorded)
    content = bytearray(recorded.read_bytes()[: whole._position])
    content[48:56] = bytes(8)
    path = tmp_path / "growing"
    path.write_bytes(content[: len(content) // 2 + 3])
    data, _, first = read(path)
    assert 0 < len(first) < len(samples)
    path.write_bytes(content)
    data.read_on()
    assert list(data.samples()) == samples and not data.is_cut_short


@pytest.mark.parametrize(
    "content", [b"", b"PERFILE2", b"\x7fELF" * 99, b"PERFILE2" + b"\xff" * 999]
)
def test_a_foreign_file_is_refused(tmp_path, content):
    (tmp_path / "data").write_bytes(content)
    with pytest.raises(NotPerfData):
        read(tmp_path / "data")


def test_damage_anywhere_is_survived_in_little_memory(recorded, tmp_path):
    content, chance = recorded.read_bytes(), random.Random(4)
    outcomes = Counter()
    for _ in range(300):
        damaged = bytearray(
            content[: chance.choice([len(content), chance.randrange(len(content))])]
        )
        for _ in range(chance.choice([1, 5, 50])):
            at = chance.randrange(chance.choice([500, len(content)])) & ~7
            damaged[at : at + 8] = chance.choice([b"\xff" * 8, bytes(8), chance.randbytes(8)])
        (tmp_path / "data").write_bytes(damaged)
        tracemalloc.start()
        try:
            _, programs, samples = read(tmp_path / "data")
            for sample in filter(None, samples[::10]):
                programs.mappings(sample.pid, sample.time_ns)
                programs.ancestry(programs.at(sample.pid, sample.time_ns))
            outcomes["read" if samples else "empty"] += 1
        except NotPerfData:
            outcomes["refused"] += 1
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < 50 * len(content) + 1_000_000
    assert outcomes["read"] and outcomes["refused"]
