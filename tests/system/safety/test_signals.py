"""The program's own handlers, masks and stacks are as they would be without profcore."""

import ctypes
import signal

import pytest
from helpers.samples import codes, names, samples_in
from helpers.tolerances import about

AT_MINSIGSTKSZ = 51
HANDLER_STACK_BYTES = 2048
"""What docs/safety.md promises."""


def test_errno_never_changes(run):
    # On a stack that is not the thread's own, the handler's checks fail with an errno each time.
    result = run.record(
        """
        changes = [library.count_errno_changes(300)]
        hand_over(changes=[*changes, library.count_errno_changes_on_another_stack(300)])
        """,
        setup="library = host()",
        options="rate=10_000",
    )
    assert result.changes == [0, 0]
    assert result.profile.total_seconds("count_errno_changes") == about(0.6, 2)


def test_a_stack_with_room_for_one_signal_and_the_handler_is_enough(run):
    frame_bytes = ctypes.CDLL(None).getauxval(AT_MINSIGSTKSZ) or 5120
    room = frame_bytes + HANDLER_STACK_BYTES + 256
    result = run.record(
        f"""
        assert host().spin_on_a_nearly_full_stack({room}) == 0
        helper().on_context_stack(100, {room + 512})
        helper().in_signal_handler(100, {room + frame_bytes + 512})
        """,
        options="rate=10_000",
    )
    assert all(sample.complete for sample in samples_in(result.profile, "spin"))
    assert not any(sample.complete for sample in samples_in(result.profile, "c_loop"))
    assert "sp-outside-stack" in codes(result.profile)


@pytest.mark.parametrize("when", ["before", "during"])
@pytest.mark.parametrize("taken", [["SIGURG"], ["SIGWINCH"], ["SIGURG", "SIGWINCH", "SIGPROF"]])
def test_a_python_handler_gets_its_own_signals_and_no_other(run, when, taken):
    result = run.record(
        f"""
        burn(0.05)
        if {when == "during"}:
            take()
        burn_a(0.2)
        for name in {taken}:
            signal.raise_signal(signal.Signals[name])
        hand_over(received=received)
        """,
        setup=f"""
        import signal
        received = []
        def take():
            for name in {taken}:
                handler = lambda number, frame: received.append(signal.Signals(number).name)
                assert signal.signal(signal.Signals[name], handler) == signal.SIG_DFL
        if {when == "before"}:
            take()
        """,
        options="rate=10_000",
    )
    assert result.received == taken
    assert result.profile.total_seconds("burn_a") == about(0.2)


def test_a_signal_that_is_shared_still_interrupts_the_programs_calls(run):
    run.record(
        """
        threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGURG)).start()
        try:
            os.read(os.pipe()[0], 1)
        except ZeroDivisionError:
            pass
        """,
        setup="""
        import signal
        signal.alarm(60)
        for number in (signal.SIGURG, signal.SIGWINCH):
            signal.signal(number, lambda *_: 1 / 0)
        """,
    )


# Sends a signal to the process again and again, while the main thread spins.
FLOOD = """
    import ctypes, select, signal
    library, libc = host(), ctypes.CDLL(None)
    def flood(number, bystander=lambda: time.sleep(0.01)):
        time.sleep(0.05)
        profcore.snapshot().samples  # The collector has seen what the program does with it.
        go, done = threading.Event(), threading.Event()
        def repeat(step):
            go.wait()
            while not done.is_set():
                step()
        steps = bystander, lambda: (os.kill(os.getpid(), number), time.sleep(0.0001))
        threads = [threading.Thread(target=repeat, args=[step]) for step in steps]
        for thread in threads:
            thread.start()
        go.set()
        library.spin(300)
        done.set()
        for thread in threads:
            thread.join()
    """


@pytest.mark.parametrize(
    "choice", ["signal.SIGCHLD", "signal.signal(signal.SIGHUP, signal.SIG_IGN) or signal.SIGHUP"]
)
def test_an_ignored_signal_that_arrives_during_a_sample_wakes_no_other_thread(run, choice):
    result = run.record(
        f"""
        poller, events, results = select.epoll(), ctypes.create_string_buffer(16), set()
        flood({choice}, lambda: results.add(libc.epoll_wait(poller.fileno(), events, 1, 20)))
        hand_over(results=results)
        """,
        setup=FLOOD,
        options="rate=10_000",
    )
    assert result.results == {0}


def test_the_handlers_mask_follows_python_code_at_once(run):
    result = run.record(
        """
        found = []
        for number in signal.SIGHUP, signal.SIGRTMIN + 3:
            for handler in signal.SIG_IGN, print, signal.SIG_IGN:
                signal.signal(number, handler)
                ctypes.CDLL(None).sigaction(signal.SIGURG, None, action := (ctypes.c_uint64 * 32)())
                found.append(action[1] >> (number - 1) & 1)
        hand_over(blocked=found)
        """,
        setup="import ctypes, signal",
    )
    assert result.blocked == [0, 1, 0] * 2


def test_a_handler_for_a_signal_that_was_ignored_never_runs_inside_a_sample(run):
    result = run.record(
        """
        library.watch_for_nesting(signal.SIGCHLD)
        flood(signal.SIGCHLD)
        hand_over(received=library.signals_received(), nested=library.signals_nested())
        """,
        setup=FLOOD,
        options="rate=10_000",
    )
    assert result.received and not result.nested


def test_a_program_that_profiles_itself_by_sigprof_gets_its_ticks(run):
    result = run.record(
        """
        library.take_signal(signal.SIGPROF)
        before = time.clock_gettime(profiling_clock := -8)
        signal.setitimer(signal.ITIMER_PROF, 0.02, 0.02)
        burn_a(0.4)
        signal.setitimer(signal.ITIMER_PROF, 0)
        due = (time.clock_gettime(profiling_clock) - before) / 0.02
        hand_over(ticks=library.signals_received(), due=due)
        """,
        setup="import signal; library = host()",
    )
    assert 0 < result.ticks == pytest.approx(result.due, abs=3)
    assert result.profile.total_seconds("burn_a") == about(0.4)


@pytest.mark.parametrize("change", ["take_signal(signal.SIGURG)", "reset_every_handler()"])
def test_sampling_goes_on_when_c_code_replaces_the_handler(run, change):
    result = run.record(
        f"""
        burn(0.05)
        library.{change}
        profcore.snapshot().samples
        burn_a(0.2)
        signal.raise_signal(signal.SIGURG)
        hand_over(received=library.signals_received())
        """,
        setup="import signal; library = host()",
    )
    assert result.received == change.startswith("take")
    assert len(samples_in(result.profile, "burn_a")) > 15


def test_losing_both_signals_to_c_code_leaves_python_frames_and_is_reported(run):
    result = run.record(
        """
        for number in (signal.SIGURG, signal.SIGWINCH):
            libc.signal(number, libc.getpid)
            profcore.snapshot().samples
        burn_a(0.3)
        """,
        setup="import ctypes, signal; libc = ctypes.CDLL(None)",
    )
    assert not any(names(sample, "native") for sample in samples_in(result.profile, "burn_a"))
    assert any("SIGWINCH" in diagnostic.message for diagnostic in result.profile.diagnostics)


def test_python_code_that_blocks_signals_never_finds_one_of_ours(run):
    result = run.record(
        """
        for _ in range(20):
            burn_a(0.005)
            before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            look()
            thread = threading.Thread(target=look)
            thread.start()
            thread.join()
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        hand_over(found=found)
        """,
        setup="""
        import signal
        found = set()
        def look():
            burn_b(0.003)
            found.update(signal.sigpending())
        """,
        options="rate=10_000",
    )
    assert result.found == set()
    assert "burn_a" in result.profile
    assert "thread-not-sampled" in codes(result.profile)


def test_a_program_that_waits_for_sigurg_is_sampled_by_the_other_signal(run):
    result = run.record(
        """
        signal.raise_signal(signal.SIGURG)
        burn_a(0.2)
        hand_over(waiting=[bool(signal.sigtimedwait([signal.SIGURG], 0)) for _ in range(2)])
        """,
        setup="import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])",
    )
    assert result.waiting == [True, False]
    assert result.profile.total_seconds("burn_a") == about(0.2)


def test_a_c_thread_that_waits_for_every_signal_gets_none_of_ours(run):
    result = run.record(
        """
        for number in [signal.SIGUSR1] * 8 + [signal.SIGUSR2]:
            if not got:
                signal.pthread_kill(thread.ident, number)
            time.sleep(0.03)
        thread.join()
        hand_over(got=got)
        """,
        setup="""
        import signal
        got, library = [], host()
        thread = threading.Thread(target=lambda: got.append(library.serve_signals(5)))
        thread.start()
        while not library.is_serving():
            time.sleep(0.01)
        time.sleep(0.05)
        """,
    )
    assert result.got == [signal.SIGUSR2]


@pytest.mark.parametrize("call", range(3), ids=["ppoll", "pselect", "epoll_pwait"])
def test_a_loop_that_opens_its_mask_only_to_wait_is_not_interrupted(run, call):
    result = run.record(
        """
        for _ in range(6):
            os.write(writing, b"x")
            time.sleep(0.03)
        os.close(writing)
        thread.join()
        hand_over(counts=counts)
        """,
        setup=f"""
        counts, library = [], host()
        reading, writing = os.pipe()
        serve = lambda: counts.append(library.serve_pipe(reading, {call}, 5))
        thread = threading.Thread(target=serve)
        thread.start()
        while not library.is_serving():
            time.sleep(0.01)
        time.sleep(0.05)
        """,
    )
    assert result.counts == [0]


def test_a_signal_is_taken_back_from_c_code_that_blocks_it_and_then_rests(run):
    result = run.record("burn(0.02); hand_over(left=host().block_work_and_rest(3))")
    assert not result.left


def test_faulthandler_stays_silent_while_frames_and_threads_churn(run):
    result = run.record(
        """
        faulthandler.enable()
        while time.process_time() < end:
            threads = [threading.Thread(target=churn) for _ in range(3)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
        """,
        setup="""
        import faulthandler
        def descend(depth):
            return sum(descend(depth - 1) for _ in range(1)) if depth else 0
        def churn():
            for depth in range(0, 200, 10):
                eval(compile("descend(depth)", "churn", "eval"))
        end = time.process_time() + 1
        """,
        options="rate=10_000",
    )
    assert result.stderr == ""
    assert "descend" in result.profile


def test_faulthandler_reports_a_real_crash(run):
    result = run(
        """
        import ctypes, faulthandler, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        def crash():
            burn(0.05)
            ctypes.string_at(0)
        profcore.start_profiling(enabled=True, rate=10_000)
        faulthandler.enable()
        crash()
        """,
        status=-signal.SIGSEGV,
    )
    assert "Segmentation fault" in result.stderr
    assert "in crash" in result.stderr


def test_the_alternate_stack_is_left_alone_and_an_overflow_is_still_reported(run):
    result = run(
        """
        import ctypes, faulthandler, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_STACK, (2 << 20, 2 << 20))
        def reading():
            host().read_alternate_stack(words := (ctypes.c_uint64 * 3)())
            return list(words)
        faulthandler.enable()
        readings = [reading()]
        with profcore.profile(enabled=True) as session:
            burn_a(0.05)
            readings.append(reading())
        hand_over(readings=[*readings, reading()], profile=session.profile)
        profcore.start_profiling(enabled=True, rate=10_000)
        host().overflow_the_stack(0)
        """,
        status=-signal.SIGSEGV,
    )
    assert result.readings[0][1] > 0
    assert result.readings == result.readings[:1] * 3
    assert "Segmentation fault" in result.stderr
    assert all("<module>" in names(sample) for sample in samples_in(result.profile, "burn_a"))
