"""A spool is a series of segments. Each stands alone, and together they stay within bounds."""

import os
import shutil
import sys

import pytest
from helpers.running import Runner
from helpers.samples import codes, diagnostics, names, samples_in
from helpers.tolerances import about
from programs.processes import wait_until

import profcore
from profcore.spool import layout
from profcore.spool.directory import SpoolDirectory
from profcore.spool.file import Spool

FOREVER = 1 << 62
SETUP = """
    import asyncio, contextlib, glob
    from profcore.native import gil, lib
    from profcore.spool import layout

    def files():
        paths = glob.glob(os.environ["PROFCORE_RUN"] + ".*")
        return {int(path.rpartition(".")[2]): path for path in paths}

    def size():
        lib.pc_collector_sync()
        return sum(map(os.path.getsize, files().values()))

    def pad(kibibytes):
        "A record of a kind that no reader knows fills a segment faster than samples do."
        gil.add_record(99, bytes(kibibytes << 10))
        lib.pc_collector_sync()
        time.sleep(0.006)
        lib.pc_collector_sync()

    def rotate(kibibytes=140):
        "Under a limit of 1 MB, a segment has 128 KiB."
        newest = max(files())
        while max(files()) == newest:
            pad(kibibytes)

    def stand_window(serial, name, end_ns=0):
        head = layout.WINDOW_HEAD.pack(serial, 1, end_ns, layout.NAMED, 100, 0, 0, 0, 1, 0, 0)
        gil.stand((1 << 62) + serial, layout.WINDOW, head + name.encode())

    def die():
        time.sleep(0.02)
        pad(0)
        os.kill(os.getpid(), 9)
"""
VARIED = """
    async def child(stop):
        while not stop.is_set():
            burn_b(0.003)
            await asyncio.sleep(0.001)

    async def main():
        stop = asyncio.Event()
        with profcore.profile("outer", enabled=True, scope="task"):
            with profcore.profile("inner", enabled=True, scope="task"):
                task = asyncio.create_task(child(stop), name="outlives its scope")
            for number in range(5):
                for _ in range(5):
                    helper().c_outer(4)
                    await asyncio.sleep(0.002)
                await asyncio.sleep(0.1)  # A long wait is written only now and then.
                if number < 4:
                    rotate()
            stop.set()
            await task

    def sleeper():
        time.sleep(100)

    def deep():
        "Its frames come from the unwind cache, as its stack hardly changes."
        helper().c_deep(64, 100_000)

    threading.Thread(target=deep, name="deep", daemon=True).start()
    threading.Thread(target=sleeper, name="a long Python name", daemon=True).start()
    with profcore.profile("all", enabled=True, mode="wall", rate=1000):
        stand_window(1000, "stands")
        stand_window(1001, "replaced")
        stand_window(1001, "replacement", end_ns=2)
        stand_window(1002, "retired")
        pad(0)
        gil.retire((1 << 62) + 1002, "as a callback")
        gil.retire(12345)
        asyncio.run(main())
    die()
"""


def program(body):
    return SETUP + body


def open_spool(folder):
    directory = SpoolDirectory(str(folder))
    (name,) = directory.names()
    spool = Spool(directory, name, directory.page(name))
    spool.update()
    return spool


def segment_files(folder):
    return sorted(folder.rglob("*.spool.*"), key=lambda path: int(path.suffix[1:]))


def spool_folder(run):
    return next(run.tmp.rglob("*.spool")).parent


def keeping(folder, numbers, copy):
    shutil.copytree(folder, copy)
    for path in segment_files(copy):
        if int(path.suffix[1:]) not in numbers:
            path.unlink()
    return copy


def functions(spool, node):
    """Raises KeyError if anything that the stack refers to is missing."""
    while node:
        node, frame = spool.nodes[node]
        kind, owner, _ = spool.frames[frame]
        if kind == layout.PYTHON_FRAME:
            assert owner in spool.bytecodes
            yield spool.codes[owner].name
        elif kind == layout.LABELS_FRAME:
            assert owner in spool.labels
        elif owner:
            yield os.path.basename(spool.modules[owner].path)


def span_of(folder, number, copy):
    spans = []
    open_spool(keeping(folder, [number], copy)).discard(lambda *span: spans.append(span))
    return spans[0]


@pytest.fixture(scope="module")
def varied(tmp_path_factory, helper_library):
    with Runner(tmp_path_factory.mktemp("varied"), TEST_HELPER=helper_library) as run:
        run(program(VARIED), status=-9, PROFCORE_SPOOL_LIMIT_MB=1)
    assert [path.suffix for path in segment_files(run.tmp)] == [".1", ".2", ".3", ".4", ".5"]
    return spool_folder(run)


@pytest.mark.core
@pytest.mark.parametrize("number", [1, 2, 5])
def test_a_segment_has_all_that_its_samples_need(varied, tmp_path, number):
    spool = open_spool(keeping(varied, [number], tmp_path / "one"))
    samples = list(spool.samples(0, FOREVER, 0))
    sampled = {name for sample in samples for name in functions(spool, sample[5])}
    assert {"sleeper", "deep", "burn_b", "libhelper.so"} <= sampled
    threads = {spool.thread_name(spool.threads[sample[6]]) for sample in samples}
    assert threads == {"MainThread", "deep", "a long Python name"}
    tasks = {spool.task_names[sample[4] >> layout.SCOPE_BITS] for sample in samples if sample[4]}
    assert "outlives its scope" in tasks
    assert spool.outer_scopes == {2: 1}
    assert any("_asyncio" in path or "libm." in path for path, _ in spool.listed)
    clocked = [s for s in samples if s[7] < layout.WAITING or s[7] in (layout.BEGIN, layout.CLOCK)]
    assert clocked[0][7] == (layout.BEGIN if number == 1 else layout.CLOCK)
    assert not spool.damaged


def test_a_standing_record_is_repeated_until_it_is_retired(varied, tmp_path):
    first = open_spool(keeping(varied, [1], tmp_path / "first"))
    assert first.windows[1002].name == "retired"
    standing = open_spool(varied).standing_windows
    assert {w.name for serial, w in standing.items() if serial in range(1000, 1003)} == {
        "stands",
        "replacement",
    }


def test_the_time_of_a_deleted_segment_goes_to_no_other_sample(varied, tmp_path):
    def cpu_seconds(numbers):
        folder = keeping(varied, numbers, tmp_path / str(len(numbers)))
        profile = profcore.load(folder).filter(state="running")
        return profile.total_seconds("c_outer")

    assert cpu_seconds([1, 2, 3, 4, 5]) == about(0.1)
    assert cpu_seconds([1, 5]) == about(0.04)


def test_discarding_forgets_what_only_those_segments_held(varied, tmp_path):
    first, third, last = (span_of(varied, n, tmp_path / str(n)) for n in (1, 3, 5))
    middle = sum(third) // 2
    spool = open_spool(varied)
    assert spool.has_all(0, FOREVER)
    closed = {serial: w for serial, w in spool.windows.items() if w.name == "all"}
    assert spool.discard(lambda *span: span != last) == [f"{spool.name}.5"]
    assert closed.items() <= spool.windows.items()  # It does not look open again.
    gone = spool.discard(lambda *span: span == third)
    assert [name[-1] for name in gone] == ["1", "2", "4"]
    assert {"stands", "replacement"} <= {window.name for window in spool.windows.values()}
    assert "retired" not in {window.name for window in spool.windows.values()}
    assert min(sample[0] for sample in spool.samples(0, FOREVER, 0)) >= third[0]
    assert not spool.has_all(first[0], first[0] + 1) and not spool.has_all(middle, last[1])
    spool.discard(lambda *span: False)
    assert not (spool.windows or spool.listed or spool.notices or spool.codes)


def test_a_reader_knows_of_segments_that_it_never_saw(varied, tmp_path):
    spans = {number: span_of(varied, number, tmp_path / str(number)) for number in range(1, 6)}
    for kept in [3, 4, 5], [1, 2, 3], [1, 5]:
        spool = open_spool(keeping(varied, kept, tmp_path / str(kept)))
        for number in spans.keys() - kept:
            assert not any(spool.has_all(edge, edge) for edge in spans[number]), (kept, number)
    assert open_spool(tmp_path / "[3, 4, 5]").has_all(spans[4][1], FOREVER)
    assert open_spool(tmp_path / "[1, 2, 3]").has_all(0, spans[1][0])


def test_a_segment_that_vanishes_before_its_samples_are_read_is_counted(varied, tmp_path):
    spool = open_spool(folder := shutil.copytree(varied, tmp_path / "copy"))
    whole = len(list(open_spool(varied).samples(0, FOREVER, 0)))
    segment_files(folder)[1].unlink()
    assert not spool.has_all(0, FOREVER)
    left = len(list(spool.samples(0, FOREVER, 0)))
    assert [eviction.samples for eviction in spool.evictions] == [whole - left]


def test_at_the_limit_the_oldest_samples_go_and_are_counted(run):
    result = run(
        program("""
    window, sizes = profcore.profile, []
    with window("first", rate=1000) as first:
        burn_a(0.1)
    with window("long", rate=1000) as long:
        burn_a(0.1)
        early = profcore.snapshot()
        early.samples
        for _ in range(80):
            rotate()
            sizes.append(size())
        os.unlink(files()[max(files()) - 2])
        burn_b(0.1)
    with window("last", rate=1000) as last:
        burn_b(0.1)
    hand_over(first=first.profile, early=early, long=long.profile, last=last.profile, sizes=sizes)
    """),
        PROFCORE=1,
        PROFCORE_OUTPUT="run.profcore",
        PROFCORE_SPOOL_LIMIT_MB=1,
    )
    assert 700_000 < result.sizes[-1] <= max(result.sizes) <= 2**20
    for profile in result.first, result.long, profcore.load(run.cwd / "run.profcore"):
        assert "burn_a" not in profile
        lost = diagnostics(profile, "samples-lost")
        assert all("PROFCORE_SPOOL_LIMIT_MB" in each.message for each in lost)
        assert sum(each.count for each in lost) > 10
    assert result.long.total_seconds("burn_b") == about(0.1), result.long.report()
    assert "samples-lost" not in codes(result.early) | codes(result.last)


def test_a_snapshot_does_not_end_its_window(run):
    source = program("""
    with profcore.profile("open"):
        burn_a(0.05)
        unread = profcore.snapshot()
        rotate()
        burn_b(0.1)
        die()
    """)
    run(source, status=-9, PROFCORE=1, PROFCORE_OUTPUT="run.profcore", PROFCORE_SPOOL_LIMIT_MB=1)
    wait_until((run.cwd / "run.profcore").exists)
    profile = profcore.load(run.cwd / "run.profcore")
    assert [window.name for window in profile.windows] == ["open"]
    assert profile.total_seconds("burn_b") == about(0.1)


def test_segments_that_the_reader_deletes_do_not_count_toward_the_limit(run):
    run(
        program("""
    with profcore.profile(enabled=True):
        burn_a(0.05)
        for number in range(2, 20):
            rotate()
            if number > 2:
                os.unlink(files()[number - 1])
        die()
    """),
        status=-9,
        PROFCORE_SPOOL_LIMIT_MB=1,
    )
    assert [path.suffix for path in segment_files(run.tmp)] == [".1", ".19"]
    assert not open_spool(spool_folder(run)).evictions


def test_a_reader_that_follows_and_deletes_gets_each_sample_once(run):
    process = run.start(
        *(
            sys.executable,
            run.write(
                program("""
    with profcore.profile(enabled=True, rate=1000):
        print(flush=True)
        for _ in range(30):
            burn_a(0.01)
            rotate()
            print(flush=True)
            input()
        die()
    """)
            ),
        ),
        stdin=-1,
        PROFCORE_SPOOL_LIMIT_MB=1,
    )
    process.stdout.readline()
    folder = spool_folder(run)
    symbols = shutil.ignore_patterns("*.elf*")  # The collector may be renaming one.
    kept = shutil.copytree(folder, run.folder / "kept", ignore=symbols)
    spool, seen = open_spool(folder), []
    while process.stdout.readline():
        spool.update()
        since_ns = max((sample[0] for sample in seen), default=0)
        seen += [sample for sample in spool.samples(since_ns, FOREVER, 0) if sample[0] > since_ns]
        for name in spool.discard(lambda *span: False):
            (folder / name).replace(kept / name)
        assert len(segment_files(folder)) <= 2
        print(file=process.stdin, flush=True)
    process.finish(-9)
    whole = open_spool(kept).samples(0, FOREVER, 0)
    assert {sample for sample in whole if sample[5]} <= set(seen) and len(set(seen)) == len(seen)
    assert len(seen) > 30 and not spool.evictions and not spool.damaged


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
@pytest.mark.parametrize("may_create", [True, False])
def test_after_a_change_of_user_and_root_segments_go_on(run, may_create):
    run(
        program(f"""
    with profcore.profile(enabled=True):
        os.chmod(os.path.dirname(os.environ["PROFCORE_RUN"]), {0o777 if may_create else 0o700})
        os.chroot(".")
        os.setuid(65534)
        for _ in range(3):
            pad(140)
            burn_a(0.05)
        die()
    """),
        status=-9,
        PROFCORE_SPOOL_LIMIT_MB=1,
    )
    assert len(segment_files(run.tmp)) == (4 if may_create else 1)
    profile = profcore.load(*run.tmp.iterdir())
    assert profile.total_seconds("burn_a") == about(0.15, 3)
    assert all("<module>" in names(sample) for sample in samples_in(profile, "burn_a"))


def test_a_file_that_cannot_be_ended_stays_near_the_limit(run):
    result = run.record(
        """
        os.mkdir(files()[1][:-1] + "2")
        for _ in range(20):
            pad(140)
        hand_over(size=os.path.getsize(files()[1]))
        """,
        setup=SETUP,
        PROFCORE_SPOOL_LIMIT_MB=1,
    )
    assert result.size < 1.2 * 2**20
    assert "write-failed" in codes(result.profile)


def test_the_last_of_a_disk_is_left_and_recording_goes_on_when_there_is_room(run, after_mounting):
    result = run(
        program("""
    def free():
        return shutil.disk_usage(os.environ["TMPDIR"]).free

    import shutil
    with open(os.environ["TMPDIR"] + "/ballast", "wb") as ballast:
        ballast.write(bytes(20 << 20))
    with profcore.profile(enabled=True, native=False, rate=1000) as session:
        burn_a(0.1)
        for _ in range(15):
            pad(500)
        burn(0.1)
        hand_over(size=size(), free=free(), during=profcore.snapshot())
        os.unlink(ballast.name)
        pad(0)
        burn_b(0.1)
    hand_over(profile=session.profile)
    """),
        prefix=after_mounting('mount -t tmpfs -o size=24m none "$TMPDIR"'),
    )
    assert result.free >= result.size > 2**20
    for profile in result.during, result.profile:
        assert profile.total_seconds("burn_a") == about(0.1)
        (dropped,) = [d for d in diagnostics(profile, "write-failed") if "dropped" in d.message]
        assert dropped.count > 10 and "No space left" in dropped.message
    assert result.profile.total_seconds("burn_b") == about(0.1)
    assert result.profile.total_seconds("burn") == about(0.2, 2)


def test_nothing_is_written_into_the_last_megabyte(run, after_mounting):
    result = run.record(
        "helper().c_outer(50); hand_over(size=size(), files=os.listdir(folder()))",
        setup=SETUP + '    folder = lambda: os.path.dirname(os.environ["PROFCORE_RUN"])',
        prefix=after_mounting('mount -t tmpfs -o size=900k none "$TMPDIR"'),
    )
    assert result.size == 0
    assert "No space left" in diagnostics(result.profile, "write-failed")[0].message
