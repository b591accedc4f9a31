"""The spools of runs that were killed, reader and all."""

import fcntl
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
from helpers.machine import unshare
from helpers.running import NO_INTERPRETER

import profcore
from profcore.cli.leftovers import descriptions
from profcore.spool.leftovers import remove_empty

KILL = "os.kill(os.getpid(), 9)"
FLUSH = "profcore.record.process.current_recorder().flush(time.monotonic_ns())"
BLOCK_SIGNALS = "import signal; signal.pthread_sigmask(0, {signal.SIGURG, signal.SIGWINCH})"
WAIT = "print(flush=True); input()"


def leave(run, source=""):
    """The spool of a program that ran `source`, and was killed."""
    before = set(run.tmp.iterdir())
    run(f"{NO_INTERPRETER}{source}\n{KILL}", status=-signal.SIGKILL, PROFCORE="1")
    (spool,) = set(run.tmp.iterdir()) - before
    return spool


@pytest.fixture
def sweep(run, monkeypatch):
    """What a later run does, with no limit on its time. Returns what doctor then lists."""
    monkeypatch.setattr("profcore.spool.leftovers._PATIENCE_NS", 10**12)
    monkeypatch.setenv("TMPDIR", str(run.tmp))

    def call():
        remove_empty(str(run.tmp))
        return "\n".join(
            line for lines in descriptions() if str(run.tmp) in lines[2] for line in lines
        )

    return call


def test_a_later_run_removes_a_spool_without_samples(run):
    spool = leave(run)
    run.python("-c", "pass", PROFCORE="1")
    assert not spool.exists() and not any(run.tmp.iterdir())


def test_one_with_samples_stays_and_is_listed(run, sweep):
    spool = leave(run, f"profcore.start_profiling(); burn_a(0.05); {FLUSH}")
    without = leave(run, f"{BLOCK_SIGNALS}; profcore.start_profiling(); {FLUSH}")
    assert any(without.glob("spool/*.spool.1"))
    listed = sweep()
    assert list(run.tmp.iterdir()) == [spool] and "burn_a" in profcore.load(spool)
    assert re.match(r"  [\d.]+ [KM]iB, \d+ seconds? old: \w* .*program1.py\n", listed), listed
    assert f"profcore report {spool}\n" in listed and listed.endswith(f"rm -r {spool}")


@pytest.mark.parametrize("namespace", [False, True], ids=["here", "in another pid namespace"])
def test_a_living_process_without_a_collector_keeps_its_spool(run, sweep, namespace):
    prefix = unshare("--map-root-user", "--pid", "--fork") if namespace else ()
    script = run.write(f"{WAIT}\nwith profcore.profile(output='out.profcore'): burn_a(0.05)")
    program = run.start(*prefix, sys.executable, script, PROFCORE="1", stdin=subprocess.PIPE)
    program.stdout.readline()
    (spool,) = run.tmp.iterdir()
    assert sweep() == "" and any(spool.glob("spool/*.spool"))
    program.stdin.write("\n")
    program.finish()
    assert "burn_a" in profcore.load(run.cwd / "out.profcore")


def test_what_is_not_provably_an_empty_spool_of_this_user_is_left_alone(run, sweep, tmp_path):
    original = leave(run).rename(tmp_path / "original")
    (page,) = (path.relative_to(original) for path in original.glob("spool/*.spool"))

    def copy(name=None):
        name = name or f"profcore-1-{len(list(run.tmp.iterdir())):08x}"
        return shutil.copytree(original, run.tmp / name)

    def everything():
        return {*run.tmp.rglob("*"), *original.rglob("*")}

    copy("profcore-1-backup")
    copy().chmod(0o755)
    (copy() / "notes.txt").touch()
    (copy() / "spool/notes.txt").touch()
    (copy() / "spool/perf-1-1.data").touch()
    (copy() / "spool/link.log").symlink_to(original / page)
    (copy() / f"{page}.1").write_bytes(b"damage that may hide samples")
    (copy() / page).write_bytes(b"no page")
    (copy() / "spool/2-joining.spool").touch()
    shutil.rmtree(folder := copy() / "spool")
    folder.symlink_to(original / "spool")
    (run.tmp / "profcore-1-ffffffff").symlink_to(original)
    elsewhere = copy() / page
    elsewhere.write_bytes(
        elsewhere.read_bytes().replace(
            os.uname().nodename.encode(), b"?" * len(os.uname().nodename)
        )
    )
    if os.geteuid() == 0:
        os.chown(copy(), 1, 1)
    reader = os.open(copy(), os.O_RDONLY)
    run.callback(os.close, reader)
    fcntl.flock(reader, fcntl.LOCK_SH)

    kept, _ = everything(), copy()
    sweep()
    assert everything() == kept


def test_a_spool_of_the_first_version_is_listed_and_stays(run, sweep):
    spool = run.tmp / f"profcore-{1 << 23}-0123abcd"
    spool.mkdir(0o700)
    page = b"PCSPOOL1".ljust(296, b"\0") + b"\0host\0python old.py --password hunter2"
    (spool / "1-0123abcd.spool").write_bytes(page.ljust(4096, b"\0"))
    listed = sweep()
    assert "python old.py --password ***" in listed and "the version of profcore that" in listed
    assert any(spool.iterdir())
