"""A forked child that outlives its parent inside a window goes on recording."""

import os
import signal
import socket
import sys
from pathlib import Path

import pytest
from helpers.machine import require
from helpers.tolerances import about
from programs.processes import wait_until

import profcore

DAEMON = """
from processes import has_ended, wait_until
def main(leave):
    burn_a(0.1)
    first = os.getpid()
    for step in os.setsid, os.getpid:
        if os.fork():
            leave(0)
        step()
    wait_until(lambda: has_ended(first))
    burn_b(0.3)
"""


@pytest.mark.core
@pytest.mark.parametrize(
    ("call", "variables"),
    [
        ("main(sys.exit)", {"PROFCORE": "all"}),
        ("profcore.profile()(main)(os._exit)", {"PROFCORE": "1"}),
        ("with profcore.profile(): main(sys.exit)\nburn_child(0.1)", {"PROFCORE": "1"}),
        ("with profcore.profile(enabled=True, output='out.profcore'): main(sys.exit)", {}),
        ("sys.frozen = True; profcore.start_profiling(); main(os._exit)", {"PROFCORE": "1"}),
    ],
    ids=["whole program", "decorated", "block", "output", "no reader"],
)
def test_a_daemons_work_is_added_to_the_file(run, call, variables):
    run(DAEMON + call, PROFCORE_OUTPUT="out.profcore", **variables)
    assert (os.listdir(run.cwd), os.listdir(run.tmp)) == (["out.profcore"], [])
    profile = profcore.load(run.cwd / "out.profcore")
    assert (profile.total_seconds("burn_a"), profile.total_seconds("burn_b")) == (
        about(0.1),
        about(0.3),
    )
    assert "burn_child" not in profile


@pytest.mark.parametrize("leave", ["sys.exit", "os._exit"])
@pytest.mark.parametrize(
    ("delay", "is_frozen", "forks"), [(0.1, True, 2), (1, False, 2), (1, False, 1)]
)
def test_a_daemon_that_is_slow_to_join_is_waited_for(run, leave, delay, is_frozen, forks):
    source = f"""
        from processes import has_ended, wait_until
        sys.frozen, forks = {is_frozen}, 0
        os.register_at_fork(after_in_child=lambda: time.sleep({delay} * (forks == {forks})))
        with profcore.profile(enabled=True, output="out.profcore"):
            for forks in range(1, {forks} + 1):
                parent = os.getpid()
                if os.fork():
                    {leave}(0)
                wait_until(lambda: has_ended(parent))
            burn_b(0.3)
        """
    run(source)
    assert (os.listdir(run.cwd), os.listdir(run.tmp)) == (["out.profcore"], [])
    assert profcore.load(run.cwd / "out.profcore").total_seconds("burn_b") == about(0.3)


def test_in_another_format_it_gets_a_file_of_its_own(run):
    run(DAEMON + "main(sys.exit)", PROFCORE="all", PROFCORE_OUTPUT="out.txt")
    assert "burn_a" in (run.cwd / "out.txt").read_text()
    assert "burn_b" in (run.cwd / "out-2.txt").read_text()


def test_a_helper_that_ends_with_the_program_leaves_no_file(run):
    source = """
        ended, held = os.pipe()
        if not os.fork():
            os.close(held)
            os.read(ended, 1)
            os._exit(0)
        burn_a(0.1)
        """
    result = run(source, PROFCORE="all", PROFCORE_OUTPUT="out.txt")
    assert (os.listdir(run.cwd), os.listdir(run.tmp)) == (["out.txt"], [])
    assert result.stderr.count("saved") == 1


def test_a_child_does_not_take_over_from_a_parent_that_only_shuts_profcore_down(run):
    source = """
        go, went = os.pipe()
        profcore.start_profiling()
        if not os.fork():
            os.read(go, 1)
            burn_b(0.2)
            os._exit(0)
        profcore.shutdown()
        assert not os.listdir(os.environ["TMPDIR"])
        os.write(went, b".")
        os.wait()
        """
    run(source, PROFCORE="1", PROFCORE_OUTPUT="out.profcore")
    assert (os.listdir(run.cwd), os.listdir(run.tmp)) == (["out.profcore"], [])
    assert "burn_b" not in profcore.load(run.cwd / "out.profcore")


def test_gunicorn_as_a_daemon(run):
    (run.cwd / "app.py").write_text(
        "import work\ndef application(environ, start_response):\n"
        "    work.burn_b(0.2); start_response('200 OK', []); return []"
    )
    gunicorn = require(str(Path(sys.executable).with_name("gunicorn")))
    words = gunicorn, "--daemon", "--bind=unix:../socket", "--pid=../pid", "app"
    launcher = run.start(*words, PROFCORE="all", PROFCORE_OUTPUT="out.profcore", HOME=run.folder)
    assert "saved" in launcher.communicate()[1]
    folder = os.open(run.folder, os.O_PATH)  # The path may be too long for a socket's.
    with socket.socket(socket.AF_UNIX) as client:
        wait_until(lambda: not client.connect_ex(f"/proc/self/fd/{folder}/socket"))
        client.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert b"200 OK" in client.recv(100)
    os.close(folder)
    os.kill(int((run.folder / "pid").read_text()), signal.SIGTERM)
    launcher.finish()
    assert profcore.load(run.cwd / "out.profcore").total_seconds("burn_b") == about(0.2)
    assert not os.listdir(run.tmp)
