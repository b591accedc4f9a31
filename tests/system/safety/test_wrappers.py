"""What profcore wraps in the standard library behaves as it did."""

import sys

import pytest
from helpers.machine import unshare
from helpers.samples import assert_new_thread_burnt, codes, samples_in
from helpers.tolerances import about

import profcore

FORKS = """
import warnings
def fork_and_wait():
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
def outcome():
    filters = list(warnings.filters)
    try:
        fork_and_wait()
    except DeprecationWarning:
        return "raised"
    return warnings.filters == filters
"""
from_3_12 = pytest.mark.skipif(sys.version_info < (3, 12), reason="new in CPython 3.12")


@from_3_12
@pytest.mark.core
@pytest.mark.parametrize("action", ["always", "default", "error"])
@pytest.mark.parametrize("threaded", [False, True])
def test_a_fork_warns_exactly_as_it_does_without_profcore(run, action, threaded):
    def report(enabled):
        result = run(
            FORKS
            + f"""
if {threaded}:
    threading.Thread(target=time.sleep, args=[100], daemon=True).start()
with profcore.profile(enabled={enabled}):
    hand_over(outcomes=[outcome() for _ in range(3)])
""",
            flags=["-W", action],
        )
        stderr = result.stderr.replace(str(result.pid), "PID").replace("program2", "program1")
        return result.outcomes, stderr

    plain, profiled = report(False), report(True)
    assert profiled == plain
    assert threaded or profiled == ([True] * 3, "")


def test_wrapped_functions_keep_their_manners(run):
    run.record(
        """
        class Holder:
            leave = os._exit
        assert Holder().leave is os._exit is not posix._exit
        for function in (os._exit, os.execv, os.execve):
            original = getattr(posix, function.__name__)
            assert pickle.loads(pickle.dumps(function)) is copy.deepcopy(function) is function
            assert inspect.signature(function) == inspect.signature(original)
            assert (repr(function), function.__doc__) == (repr(original), original.__doc__)
        assert os.execve in os.supports_fd
        for name, *arguments in [
            ("_exit",), ("_exit", "1"), ("execv", "/missing", ["x"]), ("execv", sys.executable, []),
            ("execve", sys.executable, ["x"], None), ("execv", "nul\\0", ["x"]),
            ("execv", None, ["x"]),
        ]:
            ours, theirs = (error_of(getattr(module, name), arguments) for module in (os, posix))
            assert ours == theirs
        """,
        setup="""
        import copy, inspect, pickle, posix
        def error_of(function, arguments):
            try:
                function(*arguments)
            except Exception as error:
                return repr(error)
        """,
    )


def test_an_exec_takes_an_environment_of_bytes(run):
    result = run.record('os.execve("/bin/echo", ["echo", "executed"], os.environb)')
    assert result.stdout == "executed\n"


def test_a_program_started_on_a_terminal_inherits_nothing(run):
    result = run(
        """
        import contextlib, pty
        def listing():
            child, terminal = pty.fork()
            if not child:
                os.execvp("ls", ["ls", "/proc/self/fd"])
            text = b""
            with contextlib.suppress(OSError):
                while piece := os.read(terminal, 1000):
                    text += piece
            os.close(terminal)
            return os.waitpid(child, 0)[1], text
        plain = listing()
        with profcore.profile(enabled=True, rate=10_000):
            hand_over(plain=plain, profiled={listing() for _ in range(15)})
        """
    )
    assert result.profiled == {result.plain}
    assert result.plain[0] == 0


def test_a_mocked_exit_is_called_once(run):
    run(
        """
        from unittest import mock
        with mock.patch("os._exit") as leave, profcore.profile(enabled=True):
            os._exit(3)
            os._exit.assert_called_once_with(3)
        """
    )


def test_a_thread_whose_name_raises_starts_and_is_sampled(run):
    result = run.record(
        "thread = Nameless(target=burn_a, args=[0.2]); thread.start(); thread.join()",
        setup="""
        import signal
        signal.alarm(60)
        class Nameless(threading.Thread):
            name = property(lambda self: 1 / 0)
        """,
    )
    assert result.stderr == ""
    assert_new_thread_burnt(result.profile, "burn_a", 0.2)


@pytest.fixture
def user_namespaces():
    unshare("--user")


@from_3_12
def test_a_program_may_enter_a_user_namespace(run, user_namespaces):
    result = run.record("burn_a(0.1); os.unshare(os.CLONE_NEWUSER); burn_b(0.1)")
    assert result.profile.total_seconds("burn_a") == about(0.1)
    assert result.profile.total_seconds("burn_b") == about(0.1)


@from_3_12
def test_a_namespace_that_allows_no_thread_ends_recording_and_says_so(run, user_namespaces):
    result = run.record("burn_a(0.1); os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWPID); burn_b(0.1)")
    assert result.profile.total_seconds("burn_a") == about(0.1)
    assert "thread-not-sampled" in codes(result.profile)


@pytest.mark.core
def test_threading_is_left_for_the_program_to_import(run):
    source = """
        was_imported = "threading" in sys.modules
        import threading
        from work import burn_a, hand_over
        thread = threading.Thread(target=burn_a, args=[0.05], name="late")
        thread.start()
        thread.join()
        burn_a(0.05)
        loaders = repr([type(threading.__loader__), type(threading.__spec__.loader)])
        hand_over(seen=(was_imported, loaders))
        """
    plain = run(source, prelude="import sys\n")
    assert run(source, prelude="import sys\n", PROFCORE="all").seen == plain.seen
    (path,) = run.cwd.glob("*.profcore")
    threads = {sample.thread_name for sample in samples_in(profcore.load(path), "burn_a")}
    assert threads == {"MainThread", "late"}


def test_shutdown_does_not_fail_an_import_in_another_thread(run):
    run("""
        class Slow:
            def find_spec(name, path, target=None):
                if name == "colorsys":
                    importing.set()
                    ended.wait()
        importing, ended = threading.Event(), threading.Event()
        sys.meta_path.insert(len(sys.meta_path) - 1, Slow)
        with profcore.profile(enabled=True) as session:
            pass
        session.profile.report()
        del session
        thread = threading.Thread(target=__import__, args=["colorsys"])
        thread.start()
        importing.wait()
        profcore.shutdown()
        ended.set()
        thread.join()
        assert "colorsys" in sys.modules
        """)
