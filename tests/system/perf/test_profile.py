"""What perf adds to a profile: kernel frames, other programs and counters."""

from itertools import permutations
from pathlib import Path

import pytest
from helpers.compiling import compile_program
from helpers.machine import ARCH
from helpers.samples import codes, diagnostics, names

import profcore
from profcore.analyze.perf import causes

SPIN = 0.4
# Which of a driver's functions show depends on the kernel's inlining, tail calls and leaves.
ZERO, NOISE = {"read_zero", "__arch_clear_user"}, {"urandom_read_iter", "get_random_bytes_user"}


def weight(profile, wanted):
    return sum(sample.weight_ns for sample in profile.samples if wanted(sample)) / 1e9


def build_tool(run, *flags):
    compile_program(run.cwd / "tool", Path(__file__).with_name("tool.c"), flags=flags)


def run_tool(run, flags=""):
    profile = run(f"""
        start(perf_flags={flags!r})
        subprocess.run(["./tool", "{SPIN}"], stdout=subprocess.DEVNULL)
        stop()
    """).profile
    (tool,) = [process for process in profile.processes if process.command == "tool"]
    return profile, tool, [s for s in profile.filter(process=tool).samples if "inner" in names(s)]


def event_totals(profile, name):
    """By the innermost Python function."""
    totals = {}
    for sample in profile.event(name).samples:
        assert not any("profcore/_native" in (frame.library or "") for frame in sample.stack)
        function = [None, *names(sample, "python")][-1]
        totals[function] = totals.get(function, 0) + sample.weight
    return totals


@pytest.mark.parametrize("flags", ["", "--call-graph dwarf,1024", "--call-graph no"])
def test_kernel_frames_stand_under_the_python_caller_and_add_no_time(run, kernel, flags):
    profile = run(f"""
        start(perf_flags={flags!r})
        # A thread that is often preempted misses ticks, but one that never is gets no looks.
        os.nice({-20 if ARCH == "x86_64" else 0})
        read_zero(1, 4 << 20)  # With small reads, a sixth of the time is not the kernel's.
        burn(0.2)
        stop()
    """).profile
    reading = profile.total_seconds("read_zero", file="perf_workloads.py")
    named = weight(
        profile,
        lambda s: (
            "read_zero" in names(s, "python") and s.stack[-1].kind == "kernel" and s.stack[-1].named
        ),
    )
    assert named >= 0.8 * reading
    assert profile.total_seconds() == pytest.approx(1.2, rel=0.05)
    has_callers = any({"ksys_read", "vfs_read"} <= {*names(s)} for s in profile.samples)
    assert has_callers == (flags != "--call-graph no")
    assert not weight(profile, lambda s: "burn" in names(s) and "vfs_read" in names(s))
    assert not codes(profile) & {"uncaptured-child", "kernel-hidden", "thread-not-sampled"}


@pytest.mark.parametrize("signals", ["auto", "user"])
def test_reads_of_two_files_in_quick_turns_keep_their_own_kernel_frames(run, kernel, signals):
    run.variables["PROFCORE_SIGNALS"] = signals
    has_ticks = (signals, ARCH) == ("auto", "x86_64")  # Looks cannot tell such calls apart.
    profile = run("""
        zero, noise = (open(f"/dev/{name}", "rb", buffering=0) for name in ("zero", "urandom"))
        large, small = bytearray(1 << 20), bytearray(1 << 14)
        def from_zero():
            zero.readinto(large)
        def from_noise():
            noise.readinto(small)
        start()
        end = time.thread_time() + 1
        while time.thread_time() < end:
            from_zero()
            from_noise()
        stop()
    """).profile
    drivers = {"from_zero": ZERO, "from_noise": NOISE}
    for caller, other in permutations(drivers):
        seen = {name for s in profile.samples if caller in names(s) for name in names(s, "kernel")}
        assert seen & drivers[caller] or not has_ticks
        assert not seen & drivers[other]
    assert weight(profile, lambda s: "[kernel frames unknown]" in names(s)) < 0.2


def test_a_python_child_gets_kernel_frames_and_is_counted_once(run, kernel):
    profile = run("""
        code = "from perf_workloads import *; read_zero(0.4, 4 << 20); print(time.process_time())"
        start()
        output = subprocess.check_output([sys.executable, "-c", code])
        stop()
        open("used", "wb").write(output)
    """).profile
    used = float((run.cwd / "used").read_text())
    children = weight(profile, lambda s: s.process.parent_id is not None)
    assert 0.4 * 0.9 < children < used * 1.1
    assert weight(profile, lambda s: {"read_zero", "<module>", "vfs_read"} <= {*names(s)}) > 0.2


def test_a_program_under_two_perfs_is_counted_once_and_perf_not_at_all(run):
    build_tool(run)
    profile = run(f"""
        start()
        if os.fork() == 0:
            with window():
                subprocess.run(["./tool", "{SPIN}"], stdout=subprocess.DEVNULL)
            os._exit(0)
        os.wait()
        stop()
    """).profile
    assert profile.total_seconds("inner") == pytest.approx(SPIN, rel=0.3)
    assert not any("perf" in process.command.split()[0] for process in profile.processes)
    assert "uncaptured-child" not in codes(profile)


def test_perfs_own_time_is_not_reported_as_an_uncaptured_child(run):
    profile = run("""
        with profcore.profile(enabled=True) as outer:
            for _ in range(3):
                with window():
                    burn(0.02)
        hand_over(profile=outer.profile)
    """).profile
    assert "uncaptured-child" not in codes(profile)


def test_another_program_has_a_process_libraries_and_its_time(run):
    build_tool(run)
    profile, tool, _ = run_tool(run)
    assert tool.parent_pid == profile.windows[0].process.pid
    assert profile.filter(process=tool).total_seconds() == pytest.approx(SPIN, rel=0.3)
    libraries = {Path(lib.path).name for lib in profile.libraries if tool.pid in lib.pids}
    assert "tool" in libraries and not any("python" in name for name in libraries)
    assert "uncaptured-child" not in codes(profile)


@pytest.mark.parametrize("flags", [["-pie", "-fPIE"], ["-no-pie", "-Wl,--build-id=none"]])
def test_dwarf_gives_whole_stacks_without_frame_pointers(run, flags):
    build_tool(run, "-fomit-frame-pointer", *flags)
    _, _, samples = run_tool(run, "--call-graph dwarf")
    whole = [s for s in samples if s.complete]
    assert len(whole) > 0.9 * len(samples) > 0
    for sample in whole:
        assert names(sample)[0] == "_start"
        assert names(sample, "native")[-4:] == ["main", "outer", "middle", "inner"]


def test_frame_pointers_give_callers_and_a_skipped_one_is_found_or_marked(run):
    build_tool(run, "-fno-omit-frame-pointer", "-momit-leaf-frame-pointer")
    _, _, samples = run_tool(run)
    stacks = [[f.name for f in s.stack if f.kind != "kernel"][-4:] for s in samples]
    caller = "middle" if ARCH == "aarch64" else "[unwind failed]"  # It is in the link register.
    assert stacks.count(["main", "outer", caller, "inner"]) > 0.9 * len(stacks) > 0


def test_without_frame_pointers_no_caller_is_made_up(run):
    build_tool(run, "-fomit-frame-pointer")
    profile, tool, samples = run_tool(run)
    assert samples and not any(sample.complete for sample in samples)
    (ours,) = {
        tuple(f.name for f in s.stack if f.kind == "note" or f.library == str(run.cwd / "tool"))
        for s in samples
    }
    # On aarch64 the link register knows one caller, and the C library has frame records.
    assert ours == (
        ("_start", "[unwind failed]", "middle", "inner")
        if ARCH == "aarch64"
        else ("[unwind failed]", "inner")
    )
    assert any(
        d.code == "unwind-failed" and d.process == tool and "--call-graph dwarf" in d.message
        for d in profile.diagnostics
    )


def test_a_replaced_program_gets_no_names_from_its_successor(run):
    build_tool(run, "-Dinner=impostor")
    (run.cwd / "tool").rename(run.cwd / "other")
    build_tool(run)
    profile = run("""
        start(perf_flags="--call-graph dwarf")
        subprocess.run(["./tool", "0.1"], stdout=subprocess.DEVNULL)
        os.replace("other", "tool")
        stop()
    """).profile
    assert "impostor" not in profile and "library-changed" in codes(profile)


def test_a_child_that_is_older_than_the_window_is_recorded(run):
    build_tool(run)
    profile = run("""
        with subprocess.Popen(["./tool", "100"]) as tool:
            start()
            ticks = int(stat_fields(tool.pid)[11])
            wait_until(lambda: int(stat_fields(tool.pid)[11]) > ticks + 10)
            stop()
            tool.kill()
    """).profile
    (tool,) = [process for process in profile.processes if process.command == "tool"]
    assert tool.parent_id == profile.windows[0].process.id
    assert profile.total_seconds("inner") > 0.05


def test_children_false_leaves_other_programs_out(run):
    build_tool(run)
    profile = run("""
        start(children=False)
        subprocess.run(["./tool", "0.1"], stdout=subprocess.DEVNULL)
        stop()
    """).profile
    assert len(profile.processes) == 1 and "inner" not in profile


def test_page_faults_are_counted_by_function_and_apart_from_seconds(run):
    run.variables["PROFCORE_PERF_FLAGS"] = "-e page-faults -c 10"
    profile = run("""
        start()
        before = time.thread_time()
        burn(0.05)
        touch_pages(30000)
        burn(0.05)
        open("used", "w").write(str(time.thread_time() - before))
        stop()
    """).profile
    assert profile.events == ("page-faults",)
    totals = event_totals(profile, "page-faults")
    assert totals["touch_pages"] == pytest.approx(30000, rel=0.2)
    assert totals.get("burn", 0) < 200
    used = float((run.cwd / "used").read_text())
    assert profile.total_seconds() == pytest.approx(used, rel=0.05)
    report = profile.report(event="page-faults")
    assert " page-faults " in report and "touch_pages" in report

    faults = profile.event("page-faults").filter(window=profile.windows[0], state="running")
    assert (faults.unit, faults.self_total("touch_pages")) == ("count", totals["touch_pages"])
    faults.save(run.cwd / "faults.folded")
    lines = (run.cwd / "faults.folded").read_text().splitlines()
    assert sum(int(line.rpartition(" ")[2]) for line in lines) == sum(totals.values())
    doubled = profcore.diff(faults, profcore.merge([faults, faults]))
    assert "touch_pages" in {change.name for change in doubled.regressions(50)}


def test_without_ticks_in_the_kernel_looks_find_its_frames_and_who_faults(run, kernel):
    """As on aarch64. With one processor, each look takes it from the thread."""
    run.variables["PROFCORE_SIGNALS"] = "user"
    profile = run("""
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        start(perf_flags="-e page-faults -c 100")
        read_zero(0.5, 4 << 20)
        end = time.thread_time() + 1
        while time.thread_time() < end:
            touch_pages(20_000)
        stop()
    """).profile
    # How much of it is proved depends on how long the thread keeps its processor.
    assert weight(profile, lambda s: {"read_zero", "vfs_read"} <= {*names(s)}) > 0.02
    totals = event_totals(profile, "page-faults")
    assert totals["touch_pages"] > 0.3 * sum(totals.values())


@pytest.mark.parametrize("signals", ["auto", "user"])
@pytest.mark.parametrize(("pages", "rounds", "turns"), [(700, 150, 40_000), (3, 2000, 4_000)])
def test_a_short_function_does_not_pass_its_faults_to_the_next_one(
    run, pages, rounds, turns, signals
):
    run.variables["PROFCORE_SIGNALS"] = signals
    profile = run(f"""
        def crunch():
            for _ in range({turns}):
                pass
        start(perf_flags="-e page-faults")
        for _ in range({rounds}):
            touch_pages({pages})
            crunch()
        stop()
    """).profile
    totals = event_totals(profile, "page-faults")
    assert totals.get("crunch", 0) < 0.01 * pages * rounds
    report = profile.report(event="page-faults", min_percent=0)
    unproved = sum(d.count for d in diagnostics(profile, "caller-unknown"))
    assert "[caller unknown]" in report and unproved > 0


def test_equal_calls_of_a_rare_caller_are_kept_apart_and_the_doubt_is_counted(run, kernel):
    profile = run("""
        zero, noise = (os.open(f"/dev/{name}", os.O_RDONLY) for name in ("zero", "urandom"))
        file, buffer = open(os.dup(zero), "rb", buffering=0), bytearray(1 << 16)
        def usual(): file.readinto(buffer)
        def rare(): file.readinto(buffer)
        start()
        end = time.thread_time() + 1
        while time.thread_time() < end:
            for _ in range(10_000):
                usual()
            os.dup2(noise, file.fileno()), rare(), os.dup2(zero, file.fileno())
        stop()
    """).profile
    seen = {name for s in profile.samples if "usual" in names(s) for name in names(s, "kernel")}
    assert seen & ZERO and not seen & NOISE
    found = diagnostics(profile, "frames-unknown")  # Without kernel ticks, there are others.
    (unknown,) = [each for each in found if each.message == causes.KERNEL_UNKNOWN.message]
    assert unknown.weight_ns / 1e9 == profile.total_seconds("[kernel frames unknown]") > 0


def test_threads_born_while_perf_attaches_are_covered_or_reported(run):
    profile = run("""
        go, threads = threading.Event(), []
        def work():
            go.wait()
            burn(0.02)
        def spawn():
            while not profcore.is_profiling() and len(threads) < 40:
                threads.append(threading.Thread(target=work))
                threads[-1].start()
                time.sleep(0.01)
        (spawner := threading.Thread(target=spawn)).start()
        start(perf_flags="-e task-clock")
        spawner.join()
        go.set()
        for thread in threads:
            thread.join()
        stop()
    """).profile
    assert profile.events == ("task-clock",), profile.report()
    covered = {sample.tid for sample in profile.event("task-clock").samples}
    workers = {sample.tid for sample in profile.samples if "work" in names(sample)}
    reported = sum(d.count for d in profile.diagnostics if "perf missed" in d.message)
    assert workers and reported >= len(workers - covered)


def test_a_profile_that_is_read_after_shutdown_has_perfs_samples(run):
    build_tool(run)
    profile = run("""
        with window(perf_keep=True) as session:
            subprocess.run(["./tool", "0.1"], stdout=subprocess.DEVNULL)
        profcore.shutdown()
        hand_over(profile=session.profile)
    """).profile
    assert "inner" in profile


@pytest.mark.parametrize("damage", ["truncate(size // 2)", "truncate(0)", "write(b'other' * 99)"])
def test_a_damaged_data_file_costs_only_what_is_damaged(run, damage):
    profile = run(f"""
        import glob
        with window() as session:
            burn(0.3)
        (path,) = glob.glob("../tmp/*/*/*.data")
        size = os.path.getsize(path)
        with open(path, "r+b") as file:
            file.{damage}
        hand_over(profile=session.profile)
    """).profile
    assert profile.total_seconds("burn") > 0.25 and "perf-died" in codes(profile)
