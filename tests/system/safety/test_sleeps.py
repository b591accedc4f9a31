"""A call that sleeps ends just as it would without profcore, whatever else wakes its thread."""

import errno
from pathlib import Path

import pytest
from helpers.compiling import compile_library, compile_program
from helpers.machine import ARCH, require, require_perf_events, tool
from helpers.paths import NATIVE
from helpers.samples import codes

CALLS = ["poll", "ppoll", "select", "usleep", "sleep_until", "sem_timedwait"]
SETUP = """
    import ctypes, signal
    from concurrent.futures import ThreadPoolExecutor
    from processes import wait_until
    library, pool = ctypes.CDLL(os.environ["TEST_SLEEPS"]), ThreadPoolExecutor(1)
    sleeper, tid = pool.submit(lambda: (threading.get_ident(), threading.get_native_id())).result()

    def ns(seconds):
        return ctypes.c_long(int(seconds * 1e9))

    def await_sleep():
        def number():
            with open(f"/proc/self/task/{tid}/syscall") as file:
                return file.read().partition(" ")[0]
        time.sleep(0.02)
        wait_until(lambda: number() != "running\\n")

    def start_sleep(call, seconds):
        began = threading.Event()
        def sleep():
            began.set()
            start = time.monotonic()
            return library.sleep_once(call.encode(), ns(seconds)), time.monotonic() - start
        future = pool.submit(sleep)
        began.wait()
        await_sleep()
        return future

    def count_failures(call, seconds):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        failures = pool.submit(library.count_failures, call.encode(), ns(seconds))
        library.wake_others(signal.SIGCHLD, ns(seconds))
        return failures.result()
"""
on_x86 = pytest.mark.skipif(ARCH != "x86_64", reason="elsewhere no signal is sent in the kernel")


@pytest.fixture(scope="module")
def sleeps(tmp_path_factory):
    output = tmp_path_factory.mktemp("sleeps") / "libsleeps.so"
    return compile_library(output, Path(__file__).with_name("sleeps.c"))


@pytest.fixture
def record(run, sleeps):
    def record(body, setup="", **arguments):
        return run.record(body, setup=SETUP + f"    {setup}\n", TEST_SLEEPS=sleeps, **arguments)

    return record


@pytest.mark.parametrize("setup", ["", "helper().forbid(b'perf_event_open', 1)"], ids=bool)
@pytest.mark.core
def test_no_call_fails_while_an_ignored_signal_keeps_waking_it(record, setup):
    result = record(f"hand_over(failures=[count_failures(call, 0.4) for call in {CALLS}])", setup)
    assert result.failures == [0] * len(CALLS)


@pytest.mark.parametrize("setup", ["", "helper().forbid(b'perf_event_open', 1)"], ids=bool)
@pytest.mark.core
def test_no_call_comes_short_or_fails_for_the_kernel_time_in_it(record, setup):
    """Before Linux 5.9, and 5.16 on aarch64, a CPU timer would fire inside these calls."""
    body = """
        source, sizes, errors = os.open("/dev/urandom", os.O_RDONLY), set(), set()
        for _ in range(20):
            sizes.add(len(os.read(source, 1 << 20)))
        for _ in range(3000):
            errors.add(library.sleep_once(b"usleep", ns(1e-6)))
        hand_over(sizes=sizes, errors=errors)
        """
    result = record(body, setup)
    assert (result.sizes, result.errors) == ({1 << 20}, {0})


def test_a_sample_on_the_way_back_into_a_restarted_call_does_not_end_it(record):
    require_perf_events()
    body = "hand_over(failures=count_failures('poll', 2))"
    assert record(body, options="rate=10_000", PROFCORE_SIGNALS="user").failures == 0


@on_x86
def test_the_sampling_signal_from_elsewhere_is_still_ignored_and_the_deadline_holds(record):
    result = record(
        f"""
        results = []
        for call in {CALLS}:
            future = start_sleep(call, 0.2)
            while not future.done():
                signal.pthread_kill(sleeper, signal.SIGURG)
                time.sleep(0.01)
            results.append(future.result())
        hand_over(results=results)
        """
    )
    assert all(error == 0 and seconds >= 0.2 for error, seconds in result.results)


@on_x86
@pytest.mark.parametrize(
    "setup",
    ["signal.signal(signal.SIGUSR1, lambda *_: None)", "library.handle_alone(signal.SIGUSR1)"],
    ids=["Python's", "C's"],
)
def test_a_handler_of_the_programs_ends_a_call_that_was_resumed(record, setup):
    result = record(
        f"""
        errors = []
        for call in {CALLS}:
            future = start_sleep(call, 50)
            signal.pthread_kill(sleeper, signal.SIGURG)
            await_sleep()
            signal.pthread_kill(sleeper, signal.SIGUSR1)
            errors.append(future.result()[0])
        hand_over(errors=errors)
        """,
        setup,
    )
    assert result.errors == [errno.EINTR] * len(CALLS)


@on_x86
def test_a_signal_that_comes_as_the_programs_handler_returns_resumes_nothing(record):
    result = record(
        f"""
        errors = []
        for call in {CALLS}:
            future = start_sleep(call, 50)
            os.system(f"kill -STOP {{os.getpid()}}; {{sys.executable}} -SIc '{{BOTH}}' "
                      f"{{os.getpid()}} {{tid}}; kill -CONT {{os.getpid()}}")
            errors.append(future.result()[0])
        hand_over(errors=errors)
        """,
        "library.handle_alone(signal.SIGUSR1); BOTH = 'import ctypes, sys; "
        "[ctypes.CDLL(None).syscall(234, *map(int, sys.argv[1:]), n) for n in (10, 23)]'",
    )
    assert result.errors == [errno.EINTR] * len(CALLS)


@on_x86
def test_a_thread_whose_call_was_resumed_can_be_cancelled_and_is_not_blamed(record):
    result = record(
        """
        pool.submit(burn, 0.01)
        future = start_sleep("poll", 0.3)
        signal.pthread_kill(sleeper, signal.SIGURG)
        pool.submit(burn_a, 0.1).result()
        hand_over(is_cancelled=library.is_cancelled_after(signal.SIGURG))
        """
    )
    assert result.is_cancelled
    assert "thread-not-sampled" not in codes(result.profile)


@on_x86
@pytest.mark.parametrize(
    ("compiler", "flag"), [("gcc", "-O2"), ("musl-gcc", "-O2"), ("gcc", "-DON_STACK")]
)
def test_an_interrupted_call_is_known_or_else_left_alone(tmp_path, compiler, flag):
    source = Path(__file__).with_name("call_numbers.c")
    flags = [flag, "-fno-inline", "-D_GNU_SOURCE", "-iquote", NATIVE]
    program = compile_program(tmp_path / "numbers", source, flags=flags, compiler=require(compiler))
    true, found = zip(*map(str.split, tool(program).splitlines()), strict=True)
    assert found == true


def test_a_sampled_thread_leaves_a_signal_to_the_main_thread_that_it_has_woken(record):
    """The main thread has to wait for the processor, so a sample of the other comes first."""
    result = record(
        """
        def signal_the_process():
            time.sleep(0.02)
            library.signal_and_work(signal.SIGUSR1, ns(0.01))

        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        errors = []
        for _ in range(20):
            (thread := threading.Thread(target=signal_the_process)).start()
            errors.append(library.sleep_once(b"poll", ns(0.3)))
            thread.join()
        hand_over(errors=errors)
        """,
        "signal.signal(signal.SIGUSR1, lambda *_: None)",
        options="rate=10_000",
    )
    # On a busy machine the main thread may be too late for some.
    assert result.errors.count(errno.EINTR) >= 15
