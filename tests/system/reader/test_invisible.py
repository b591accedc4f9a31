"""The program cannot tell that there is a reader."""

import os
import signal

import pytest
from helpers.machine import unshare
from helpers.samples import codes
from helpers.tolerances import about

import profcore

WATCHFUL = """
    import ctypes, signal
    from processes import children, has_ended, wait_until
    def has_children():
        try:
            return bool(os.waitpid(-1, os.WNOHANG))
        except ChildProcessError:
            return False
    signals = []
    signal.signal(signal.SIGCHLD, lambda *_: signals.append(1))
    {setup}
    with profcore.profile(enabled=True) as session:
        os.kill(first := reader_pid(), 9)
        wait_until(lambda: has_ended(first))
        if not (child := os.fork()):
            time.sleep(0.2)
            os._exit(0)
        reader_pid()
        assert os.wait() == (child, 0)
        burn_a(0.1)
        during = has_children()
    hand_over(profile=session.profile)
    profcore.shutdown()
    hand_over(seen=(during, has_children(), children(), len(signals)))
    """


@pytest.mark.core
@pytest.mark.parametrize("role", ["plain", "subreaper", "first of its namespace"])
def test_it_raises_no_sigchld_and_is_nothing_to_wait_for(run, role):
    setup = "ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)" if role == "subreaper" else ""
    prefix = unshare("--pid", "--fork", "--mount-proc") if "namespace" in role else ()
    result = run(WATCHFUL.format(setup=setup), prefix=prefix)
    assert result.seen == (False, False, [], 1)
    assert len(result.profile.processes) == 2 and "uncaptured-child" not in codes(result.profile)


def test_it_leaves_no_zombie_under_a_first_process_that_never_waits(run):
    careless = """
        from processes import children, has_ended, wait_until
        job = os.posix_spawn(sys.executable, ["python", "-c", ""], os.environ | {"PROFCORE": "all"})
        wait_until(lambda: all(map(has_ended, children())))
        hand_over(strays=set(children()) - {job})
        """
    assert run(careless, prefix=unshare("--pid", "--fork", "--mount-proc")).strays == set()
    assert len(os.listdir(run.cwd)) == 1


def test_it_has_no_descriptor_folder_or_session_of_the_programs(run):
    source = """
        os.set_inheritable(os.pipe()[1], True)
        profcore.start_profiling(enabled=True)
        proc = f"/proc/{reader_pid()}"
        links = [os.readlink(f"{proc}/fd/{name}") for name in "0123"]
        pipes = [os.path.realpath(entry) for entry in os.scandir(f"{proc}/fd")]
        from processes import wait_until
        wait_until(lambda: os.readlink(f"{proc}/cwd") == "/")
        hand_over(links=links, pipes=pipes, shares=os.getsid(reader_pid()) == os.getsid(0))
        """
    result = run(source)
    assert result.links[:3] == ["/dev/null"] * 3 and result.links[3].startswith(str(run.tmp))
    assert not result.shares and not any("pipe:" in path for path in result.pipes)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_it_outlasts_a_signal_to_every_process(run, number):
    source = f"""
        import signal
        signal.signal({number}, signal.SIG_DFL)
        burn_a(0.2)
        time.sleep(0.1)
        os.kill(reader_pid(), {number})
        os.killpg(0, {number})
        """
    run(source, status=-number, PROFCORE="all", PROFCORE_OUTPUT="run.profcore")
    assert profcore.load(run.cwd / "run.profcore").total_seconds("burn_a") == about(0.2)


def test_perf_does_not_take_it_for_one_of_the_programs_children(run, with_perf):
    body = """
        os.kill(first := reader_pid(), 9)
        wait_until(lambda: has_ended(first))
        reader_pid()
        burn_a(0.1)
        """
    setup = "from processes import has_ended, wait_until"
    profile = run.record(body, setup=setup, options="perf=True").profile
    assert len(profile.processes) == 1 and "burn_a" in profile
