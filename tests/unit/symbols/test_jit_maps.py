import os
import subprocess
import time

import pytest

from profcore.symbols import JitMap
from profcore.symbols.processes import ProcessView, find_by_time


@pytest.fixture
def path(tmp_path):
    (tmp_path / "tmp").mkdir()
    return tmp_path / "tmp" / "perf-7.map"


def load(path, content=None):
    if content is not None:
        path.write_bytes(content)
    return JitMap.load(ProcessView(7, str(path.parent.parent)))


def test_a_name_covers_exactly_its_range(path):
    jit = load(path, b"1000 b py::f:<string>\n0x2000 0x10 LazyCompile:*g with spaces\n")
    assert [jit.name(a) for a in (0xFFF, 0x1000, 0x100A, 0x100B, 0x200F)] == [
        None,
        "py::f:<string>",
        "py::f:<string>",
        None,
        "LazyCompile:*g with spaces",
    ]


def test_later_lines_win(path):
    jit = load(path, b"1000 100 old\n1010 10 newer\n1040 10 replaced\n1030 30 newest\n")
    found = [jit.name(address) for address in (0x1000, 0x1010, 0x1020, 0x1040, 0x1060)]
    assert found == ["old", "newer", "old", "newest", "old"]


def test_bad_and_unfinished_lines_cost_only_themselves(path):
    jit = load(path, b"junk\n\n10 zz a\n20 4\n30 4 caf\xff\n40 4 half a na")
    assert [jit.name(a) for a in (0x10, 0x20, 0x30, 0x40)] == [None, None, "caf\\xff", None]


def test_the_map_of_this_process_is_read_from_tmp():
    own = f"/tmp/perf-{os.getpid()}.map"
    with open(own, "x") as stream:
        stream.write("10 4 mine\n")
    try:
        assert JitMap.load(ProcessView(os.getpid())).name(0x10) == "mine"
    finally:
        os.unlink(own)


def test_a_missing_or_linked_map_is_empty(path):
    assert load(path).name(0x10) is None
    path.with_name("target").write_text("10 4 linked\n")
    path.symlink_to("target")
    assert load(path).name(0x10) is None


def test_another_users_map_is_refused(path, monkeypatch):
    assert load(path, b"10 4 planted\n").name(0x10) == "planted"
    if os.geteuid() == 0:
        os.chown(path, 65534, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert load(path).name(0x10) is None


def test_a_map_from_before_or_after_the_process_is_refused(path):
    path.write_bytes(b"10 4 name\n")
    process, now, minute = ProcessView(7, str(path.parent.parent)), time.time_ns(), 60 * 10**9
    assert JitMap.load(process, now - minute, now + minute).name(0x10) == "name"
    assert JitMap.load(process, now + minute).name(0x10) is None
    assert JitMap.load(process, now - 2 * minute, now - minute).name(0x10) is None


def test_a_process_that_has_reused_a_pid_is_not_taken_for_the_earlier_one():
    before_ns = time.time_ns() - 1_000_000_000
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        assert find_by_time(child.pid, time.time_ns()) == ProcessView(child.pid)
        assert find_by_time(child.pid, before_ns) is None
    assert find_by_time(child.pid, time.time_ns()) is None
