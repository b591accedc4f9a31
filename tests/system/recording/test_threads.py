import errno
import os

import pytest
from helpers.machine import has_perf_events, require_perf_events
from helpers.samples import codes, diagnostics, names, samples_in, share
from helpers.tolerances import about, share_tolerance

REFUSALS = [
    pytest.param("", id="with events"),
    pytest.param("helper().forbid(b'perf_event_open', 1)", id="timer alone"),
]


@pytest.mark.parametrize("refusal", REFUSALS)
def test_threads_that_c_code_starts_before_or_during_a_window_are_sampled(run, refusal):
    result = run.record(
        "helper().start_worker(300, 0); helper().run_workers()",
        setup=f"{refusal}\nhelper().start_worker(300, 0)",
    )
    samples = samples_in(result.profile, "native_worker")
    missed = result.profile.total_seconds("[not sampled]")
    assert result.profile.total_seconds("native_worker") + missed == about(0.6, 2)
    assert missed < 0.15
    assert len({sample.tid for sample in samples}) == 2
    assert {frame.kind for sample in samples for frame in sample.stack} == {"native"}
    assert all(sample.complete for sample in samples)


@pytest.mark.parametrize("refusal", REFUSALS)
@pytest.mark.core
@pytest.mark.usefixtures("either_thread")
def test_threads_that_live_10_ms_are_sampled_under_their_names(run, refusal):
    body = """
        used = []
        def brief():
            burn_a(0.01)
            used.append(time.thread_time())  # In a virtual machine, this clock can jump.
        for number in range(40):
            thread = threading.Thread(target=brief, name=f"brief {number}")
            thread.start()
            thread.join()
        hand_over(used=sum(used))
        """
    result = run.record(body, setup=refusal)
    profile = result.profile
    seen = {sample.thread_name for sample in samples_in(profile, "burn_a")}
    assert seen <= {f"brief {number}" for number in range(40)}
    # On a busy machine the collector can come late. It then says how much it missed.
    missed = sum(d.weight_ns or 0 for d in diagnostics(profile, "thread-not-sampled"))
    assert len(seen) >= 20
    assert profile.total_seconds("burn_a") > 0.1
    assert profile.total_seconds("burn_a") + missed / 1e9 == about(result.used, 40)


def test_c_threads_that_live_10_ms_are_sampled(run):
    require_perf_events()
    body = "for _ in range(40): library.start_worker(10, 0); library.run_workers()"
    profile = run.record(body, setup="library = helper()").profile
    missed = sum(d.weight_ns or 0 for d in diagnostics(profile, "thread-not-sampled"))
    assert len({sample.tid for sample in samples_in(profile, "native_worker")}) >= 20
    assert profile.total_seconds("native_worker") > 0.1
    assert profile.total_seconds("native_worker") + missed / 1e9 == about(0.4, 40)


def test_each_threads_weights_add_up_to_its_own_clock(run):
    setup = """
        import hashlib
        data, used = bytes(1 << 22), {}

        def digest(rounds):
            for _ in range(rounds):
                hashlib.sha1(data).digest()
            used[threading.get_native_id()] = time.thread_time()
        """
    body = """
        for shares in [80], [40, 40]:
            threads = [threading.Thread(target=digest, args=(rounds,)) for rounds in shares]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
        hand_over(used=used)
        """
    result = run.record(body, setup=setup)
    assert len(result.used) == 3
    for tid, seconds in result.used.items():
        assert result.profile.filter(tid=tid).total_seconds() == about(seconds)


@pytest.mark.parametrize("phase_seconds", [0.3, 0.0002])
def test_time_in_the_kernel_lands_on_the_code_that_asked_for_it(run, phase_seconds):
    setup = """
        import random
        zero, buffer = open("/dev/urandom", "rb", buffering=0), bytearray(1 << 14)

        def in_kernel(end):
            while time.thread_time() < end:
                zero.readinto(buffer)

        def in_python(end):
            while time.thread_time() < end:
                for _ in range(1000):
                    pass
        """
    body = f"""
        used = {{in_kernel: 0, in_python: 0}}
        while sum(used.values()) < 1:
            for phase in used:
                start = time.thread_time()
                phase(start + {phase_seconds} * random.uniform(0.8, 1.2))
                used[phase] += time.thread_time() - start
        hand_over(truth=used[in_kernel] / sum(used.values()))
        """
    result = run.record(body, setup=setup)
    profile = result.profile
    kernel, python = profile.total_seconds("in_kernel"), profile.total_seconds("in_python")
    # A second of samples. A timer alone gives one for each tick of the kernel, of 100 Hz or more.
    tolerance = share_tolerance(0.5, 1000 if has_perf_events() else 100)
    assert kernel / (kernel + python) == pytest.approx(result.truth, abs=tolerance)


def test_numpy_and_its_blas_threads_have_whole_stacks(run):
    pytest.importorskip("numpy")
    setup = "import numpy as np; matrix = np.random.default_rng(0).random((500, 500))"
    body = """
        while time.thread_time() < start + 0.4:
            np.sort(np.sin(matrix @ matrix), axis=1)
        """
    profile = run.record(
        body, setup=f"{setup}; start = time.thread_time()", OPENBLAS_NUM_THREADS=2
    ).profile
    assert any("gemm" in name for sample in profile.samples for name in names(sample))
    assert len({sample.tid for sample in profile.samples}) == min(2, len(os.sched_getaffinity(0)))
    # OpenBLAS's kernels in assembly have no unwind tables. The profile says so.
    broken = diagnostics(profile, "unwind-failed")
    assert share(profile.samples, lambda sample: sample.complete) >= 0.99, broken


@pytest.mark.parametrize("error", [errno.EPERM, errno.ENOSYS, 0])
def test_a_filter_that_refuses_or_kills_leaves_the_timer_alone_to_serve(run, error):
    setup = f"""
        import signal
        for call in b"perf_event_open", b"process_vm_readv", b"ptrace":
            assert helper().forbid_in_all_threads(call, {error}) == 0
        signal.signal(signal.SIGCHLD, lambda *_: print("SIGCHLD"))
        """
    result = run.record("burn_a(0.3)", setup=setup, PROFCORE="1")
    assert result.stdout == ""
    assert result.profile.total_seconds("burn_a") == about(0.3)
    assert all(sample.complete for sample in result.profile.samples)
    (reduced,) = diagnostics(result.profile, "rate-reduced")
    assert "perf_event_open" in reduced.message


@pytest.mark.parametrize("refusal", REFUSALS)
def test_a_block_of_30_ms_has_samples_at_the_rate(run, refusal):
    if not refusal:
        require_perf_events()
    profile = run.record("burn_a(0.03)", setup=refusal).profile
    assert len(profile.samples) >= (2 if refusal else 18)  # The rate varies from 70% on.
    assert ("rate-reduced" in codes(profile)) == bool(refusal)
