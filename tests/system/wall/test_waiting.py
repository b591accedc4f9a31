import os
import re
import sys

import pytest
from helpers.samples import codes, names, samples_in, share
from helpers.tolerances import about, about_wall

import profcore

WALL = 'mode="wall"'


def weight_share(samples, holds):
    return sum(s.weight_ns for s in samples if holds(s)) / sum(s.weight_ns for s in samples)


def longest(profile, name):
    """A sample of the stack and state that took the most time under a frame of that name."""
    weights = {}
    for sample in samples_in(profile, name):
        weights.setdefault((sample.stack, sample.state), [sample, 0])[1] += sample.weight_ns
    return max(weights.values(), key=lambda pair: pair[1])[0]


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.core
@pytest.mark.usefixtures("either_thread")
def test_each_kind_of_wait_gets_its_time(run, native):
    result = run.record(
        """
        for function in (sleeps, selects, locks, reads, computes):
            with timed(function.__name__):
                function()
        hand_over(elapsed=elapsed)
        """,
        setup="""
        import select, socket
        from stopwatch import elapsed, timed
        def sleeps(): time.sleep(0.4)
        def selects(): sum(range(10**5)); select.select([], [], [], 0.3)  # One line, two states.
        def computes(): burn(0.1)
        def locks():
            lock = threading.Lock()
            lock.acquire()
            lock.acquire(timeout=0.5)
        def reads():
            here, there = socket.socketpair()
            threading.Timer(0.3, there.send, [b"x"]).start()
            here.recv(1)
        """,
        options=f"{WALL}, native={native}",
    )
    profile = result.profile
    for name, seconds in result.elapsed.items():
        assert profile.total_seconds(name) == about_wall(seconds), profile.report()
    running = profile.filter(state="running")
    assert running.total_seconds("computes") == about(0.1)
    assert running.total_seconds("sleeps") < 0.01
    assert profile.filter(tid=result.pid).total_seconds() == about_wall(profile.duration_seconds)
    # On aarch64, recv jumps to glibc's __syscall_cancel from 2.41 on, and so leaves no frame.
    calls = {"sleeps": "nanosleep", "selects": "select", "reads": "recv|^__syscall_cancel$"}
    for name, call in calls.items():
        sample = longest(profile, name)
        assert sample.state == "waiting"
        assert sample.complete, profile.report()
        assert names(sample, "python") == ["<module>", name]
        assert any(re.search(call, frame) for frame in names(sample, "native")) == native


def test_cpu_mode_has_no_waiting_and_suggests_wall_mode(run):
    profile = run.record("burn(0.02); time.sleep(0.4)").profile
    assert {sample.state for sample in profile.samples} == {"running"}
    assert 'mode="wall"' in profile.report()


def test_a_threads_weights_add_up_to_its_life_though_it_lacks_a_processor(run):
    result = run.record(
        """
        threads = [threading.Thread(target=live, name=f"life {n}") for n in range(4)]
        for thread in threads:
            time.sleep(0.05)
            thread.start()
        for thread in threads:
            thread.join()
        time.sleep(0.2)
        hand_over(elapsed=elapsed)
        """,
        setup="""
        from stopwatch import elapsed, timed
        library = helper()
        processor = min(os.sched_getaffinity(0))
        def live():
            with timed(threading.get_native_id()):
                os.sched_setaffinity(0, {processor})
                library.c_leaf(120)
                time.sleep(0.1)
        """,
        options=WALL,
    )
    profile = result.profile
    assert len(result.elapsed) == 4
    for tid, seconds in result.elapsed.items():
        assert profile.filter(tid=tid).total_seconds() == about_wall(seconds, 2)
    assert profile.filter(state="running").total_seconds("c_leaf") == about(0.48, 4)
    queued = samples_in(profile, "[waiting for a processor]")
    assert weight_share(queued, lambda sample: "c_leaf" in names(sample)) > 0.5


def test_idle_threads_have_whole_stacks_and_one_line_in_the_report(run):
    profile = run.record(
        "burn(0.05); time.sleep(0.5)",
        setup="""
        def idles(): time.sleep(100)
        for _ in range(40):
            threading.Thread(target=idles, daemon=True).start()
        time.sleep(0.2)
        """,
        options=WALL,
    ).profile
    idle = samples_in(profile, "idles")
    assert profile.total_seconds("idles") == pytest.approx(40 * profile.duration_seconds, rel=0.02)
    assert all(sample.complete for sample in idle)
    assert len(idle) < 40 * profile.duration_seconds * 30
    assert "40 threads idle throughout" in profile.report()


@pytest.mark.core
@pytest.mark.parametrize("native", [True, False])
def test_threads_that_wait_for_work_are_folded_and_stuck_ones_are_named(run, native):
    setup = """
        import asyncio, queue, socket
        from concurrent.futures import Future, ThreadPoolExecutor
        lock, never = threading.Lock(), threading.Event()
        lock.acquire()
        def on_a_lock(): lock.acquire()
        def on_an_event(): never.wait()
        def on_a_future(): Future().result()
        def on_a_thread(): threading.main_thread().join()
        def on_a_full_queue(): full = queue.Queue(1); full.put(1); full.put(2)
        def on_a_socket(): here, there = socket.socketpair(); here.recv(1)
        def in_a_job(): queue.Queue().get()
        def consumer(): queue.Queue().get()
        def listener(): socket.create_server(("127.0.0.1", 0)).accept()
        stuck = [on_a_lock, on_an_event, on_a_future, on_a_thread, on_a_full_queue, on_a_socket]
        for target in *stuck, consumer, listener, asyncio.new_event_loop().run_forever:
            threading.Thread(target=target, daemon=True).start()
        pool = ThreadPoolExecutor(4)
        meeting = threading.Barrier(4)
        list(pool.map(lambda _: meeting.wait(), range(4)))
        pool.submit(in_a_job)
        hand_over(stuck=[function.__name__ for function in (*stuck, in_a_job)])
        time.sleep(0.5)
        """
    result = run.record(
        "time.sleep(1); hand_over(so_far=session.snapshot()); os._exit(0)",
        setup=setup,
        options=f"{WALL}, native={native}",
    )
    report = result.so_far.report()
    assert "Left out: 6 threads idle throughout" in report, report
    assert [name for name in result.stuck if f" {name} " not in report] == []


def test_a_thread_that_keeps_waking_is_never_shown_with_a_mixed_stack(run):
    profile = run.record(
        """
        end = time.monotonic() + 1.5
        while time.monotonic() < end:
            to_sleep()
            to_select()
        """,
        setup="""
        import select
        def sleeps(): time.sleep(0.00002)
        def selects(): select.select([], [], [], 0.00002)
        def to_sleep(): sleeps()
        def to_select(): selects()
        """,
        options=WALL,
    ).profile
    for name, foreign in {"sleeps": "select", "selects": "sleep"}.items():
        for sample in samples_in(profile.filter(state="waiting"), name):
            assert not any(foreign in frame for frame in names(sample)), names(sample)
    assert profile.total_seconds() == about_wall(profile.duration_seconds)


def test_a_native_thread_waits_with_its_whole_stack(run, waits_library):
    profile = run.record(
        "library.sleep_on_a_native_thread(400)",
        setup=f"import ctypes; library = ctypes.CDLL({str(waits_library)!r})",
        options=WALL,
    ).profile
    sample = longest(profile, "native_sleeper")
    ours = [frame.name for frame in sample.stack if frame.library == str(waits_library)]
    assert ours == ["native_sleeper", "calls_fixed_frame", "fixed_frame"]
    assert sample.complete


def test_a_frame_of_unknown_size_ends_the_native_frames_and_nothing_is_guessed(run, waits_library):
    profile = run.record(
        "waits()",
        setup=f"""
        import ctypes
        def waits(): ctypes.CDLL({str(waits_library)!r}).calls_growing_frame(300)
        """,
        options=WALL,
    ).profile
    stack = names(longest(profile, "growing_frame"))
    caller = stack[stack.index("growing_frame") - 1]
    assert caller in ("[unwind failed]", "calls_growing_frame")  # libc may have saved the register.
    assert ("unwind-failed" in codes(profile)) >= (caller == "[unwind failed]")
    assert stack.index("<module>") < stack.index("waits") < stack.index("growing_frame")


@pytest.mark.parametrize("options", ["", WALL, f"{WALL}, native=False"])
def test_blocking_calls_wait_in_full(run, options):
    result = run.record(
        """
        burner = threading.Thread(target=helper().c_leaf, args=(300,))
        burner.start()
        results = []
        for name, arguments in calls.items():
            with timed(name):
                results.append(getattr(libc, name)(*arguments))
        burner.join()
        hand_over(elapsed=elapsed, results=results)
        """,
        setup="""
        import ctypes, select, struct
        from stopwatch import elapsed, timed
        libc, (pipe, _), epoll = ctypes.CDLL(None), os.pipe(), select.epoll()
        epoll.register(pipe, select.EPOLLIN)
        calls = {
            "poll": (ctypes.create_string_buffer(struct.pack("ihh", pipe, 1, 0)), 1, 300),
            "epoll_wait": (epoll.fileno(), ctypes.create_string_buffer(16), 1, 300),
            "nanosleep": (struct.pack("qq", 0, 300_000_000), None),
        }
        """,
        options=f"rate=10_000, {options}",
    )
    assert result.results == [0, 0, 0]
    assert min(result.elapsed.values()) >= 0.3


@pytest.mark.core
def test_short_blocking_calls_are_never_interrupted(run, waits_library):
    result = run.record(
        "hand_over(interrupted=library.count_interruptions(3000))",
        setup=f"import ctypes; library = ctypes.CDLL({str(waits_library)!r})",
        options=f"{WALL}, rate=10_000",
    )
    assert result.interrupted == 0
    assert samples_in(result.profile.filter(state="running"), "count_interruptions")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_wait_in_the_profile_too(run, method):
    profile = run.record(
        f"""
        child = multiprocessing.get_context({method!r}).Process(target=child_sleeps)
        child.start()
        child.join()
        """,
        setup="""
        import multiprocessing
        def child_sleeps(): time.sleep(0.5)
        """,
        options=WALL,
    ).profile
    assert profile.filter(state="waiting").total_seconds("child_sleeps") == about_wall(0.5)


def test_waiting_is_counted_once_together_with_perf(run, with_perf):
    profile = run.record(
        "sleeps(); burn_a(0.1)",
        setup="def sleeps(): time.sleep(0.4)",
        options=f"{WALL}, perf=True",
    ).profile
    assert "perf-unavailable" not in codes(profile)
    assert profile.filter(state="waiting").total_seconds("sleeps") == about_wall(0.4)
    assert profile.filter(state="running").total_seconds("burn_a") == about(0.1)
    assert profile.total_seconds() == about_wall(profile.duration_seconds)


def test_windows_of_both_modes_overlap(run):
    result = run(
        """
        def before(): time.sleep(0.2)
        def inside(): time.sleep(0.3)
        with profcore.profile(enabled=True) as cpu:
            before()
            with profcore.profile(enabled=True, mode="wall") as wall:
                inside()
            before()
        hand_over(cpu=cpu.profile, wall=wall.profile)
        """
    )
    assert result.cpu.total_seconds() < 0.1
    assert result.wall.total_seconds("inside") == about_wall(result.wall.duration_seconds)
    assert "before" not in result.wall


def test_short_windows_hold_none_of_the_waits_between_them(run):
    run(
        """
        @profcore.profile(enabled=True, mode="wall", output="calls.profcore")
        def inside(): time.sleep(0.0002)
        def between(): time.sleep(0.0006)
        for _ in range(600):
            inside()
            between()
        """
    )
    profile = profcore.load(run.cwd / "calls.profcore")
    assert samples_in(profile, "inside")
    for sample in profile.samples:
        assert "between" not in names(sample) or sample.stack[-1].kind == "note"


def test_unreadable_thread_state_keeps_the_time_and_the_python_frames(run):
    become_unreadable = "os.seteuid(65534)" if os.geteuid() == 0 else "libc.prctl(4, 0, 0, 0, 0)"
    profile = run.record(
        f"{become_unreadable}; sleeps(); os.seteuid({os.geteuid()})",
        setup="""
        import ctypes
        libc = ctypes.CDLL(None)
        def sleeps(): time.sleep(0.4)
        """,
        options=WALL,
    ).profile
    assert profile.total_seconds("sleeps") == about_wall(0.4)
    assert names(longest(profile, "sleeps")) == ["<module>", "sleeps", "[native frames unreadable]"]
    assert any("syscall could not be read" in found.message for found in profile.diagnostics)


@pytest.mark.skipif(not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="there is no GIL")
@pytest.mark.core
def test_waiting_for_the_gil_is_told_apart_with_its_holder(run):
    result = run.record(
        """
        threads = [threading.Thread(target=f, name=f.__name__) for f in (first, second)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        """,
        setup="""
        def first(): burn(0.3)
        def second(): burn(0.3)
        """,
        options=WALL,
    )
    profile = result.profile
    for name in ("first", "second"):
        gil = profile.filter(state="gil").total_seconds(name)
        assert gil > 0.15, profile.report()
        assert f", while burn ({name}) held it" in profile.report()
        others = [s for s in samples_in(profile, name) if s.state == "waiting"]
        blocked_ns = sum(s.weight_ns for s in others if s.stack[-1].kind != "note")
        assert blocked_ns / 1e9 < 0.1 * gil
    joins = samples_in(profile, "Thread.join")
    assert weight_share(joins, lambda sample: sample.state == "waiting") > 0.8


@pytest.mark.parametrize("options", ["", WALL, "native=False"])
def test_garbage_collection_is_marked_under_the_code_that_set_it_off(run, options):
    profile = run.record(
        "collects(); burn_a(0.1)",
        setup="""
        import gc
        gc.disable()
        heap = [[] for _ in range(200_000)]
        def collects():
            end = time.thread_time() + 0.2
            while time.thread_time() < end:
                gc.collect()
        """,
        options=options,
    ).profile
    marked = samples_in(profile, "[garbage collection]")
    assert share(samples_in(profile, "collects"), lambda sample: sample in marked) > 0.9
    for sample in marked:
        stack = names(sample)
        assert stack[stack.index("[garbage collection]") - 1] == "collects"
