"""perf is started, paused, ended and reaped, whatever the host does."""

import os
import signal
import subprocess
import sys

import pytest
from programs.processes import has_ended, wait_until

import profcore

TOOL = 'subprocess.run("head -c 20000000 /dev/zero | sha256sum >/dev/null", shell=True)'


def troubles(profile):
    return {d.code: d.message for d in profile.diagnostics if d.code.startswith("perf-")}


def saw_tool(profile):
    return any(sample.process.command == "sha256sum" for sample in profile.samples)


def test_stop_leaves_no_child_descriptor_or_file_behind(run):
    (run.cwd / "perf.data").write_text("mine")
    (run.cwd / "perf.data.old").write_text("mine too")
    run.variables["HOME"] = str(run.cwd)
    profile = run(f"""
        before = descriptors()
        start()
        assert len(children()) == 1
        {TOOL}
        profile = profcore.stop_profiling()
        assert children() == []
        hand_over(profile=profile)
        profcore.shutdown()
        assert descriptors() == before
    """).profile
    assert saw_tool(profile) and not troubles(profile)
    assert (run.cwd / "perf.data").read_text() == "mine"
    assert (run.cwd / "perf.data.old").read_text() == "mine too"
    assert not (run.cwd / ".debug").exists()
    assert not list(run.tmp.iterdir())


def test_overlapping_windows_share_one_perf(run):
    inner = run(f"""
        with window() as outer:
            with window(perf_flags="-e page-faults") as inner:
                assert len(children()) == 1
                {TOOL}
            hand_over(inner=inner.profile)
            assert len(children()) == 1
        assert children() == []
    """).inner
    assert saw_tool(inner)
    assert any(
        d.code == "options-ignored" and "page-faults" in d.message for d in inner.diagnostics
    )


def test_a_kept_perf_serves_later_windows_until_the_flags_change(run, pausing):
    profile = run(f"""
        start(perf_keep=True)
        profcore.stop_profiling()
        first, before = children(), descriptors()
        assert len(first) == 1
        for _ in range(30):
            with window(perf_keep=True):
                pass
        start(perf_keep=True)
        {TOOL}
        stop()
        assert (children(), descriptors()) == (first, before)
        with window(perf_keep=True, perf_flags="-e page-faults"):
            assert len(children()) == 1 and children() != first
        profcore.shutdown()
        assert children() == []
    """).profile
    assert saw_tool(profile) and not troubles(profile)


@pytest.mark.parametrize("keep", [False, True])
def test_the_windows_of_a_run_add_up_without_the_gaps(run, keep):
    script = f"""
        def hash_with(tool):
            subprocess.run(f"head -c 30000000 /dev/zero | {{tool}} >/dev/null", shell=True)
        with window(perf_keep={keep}):
            hash_with("sha256sum")
        hash_with("md5sum")
        with window(perf_keep={keep}):
            hash_with("sha1sum")
    """
    run.python(run.write(script), PROFCORE="1", PROFCORE_OUTPUT="run.profcore")
    commands = {
        sample.process.command for sample in profcore.load(run.cwd / "run.profcore").samples
    }
    assert {"sha256sum", "sha1sum"} <= commands and "md5sum" not in commands


def test_a_child_born_during_a_pause_has_its_names_later(run):
    profile = run("""
        with window(perf_keep=True):
            pass
        with subprocess.Popen("md5sum", stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as tool:
            tool.stdin.write(bytes(1 << 20))
            start(perf_keep=True)
            tool.stdin.write(bytes(40 << 20))
        stop()
    """).profile
    leaves = [s.stack[-1] for s in profile.samples if s.process.command == "md5sum"]
    hashers = ("/md5sum", "/libcrypto.so.3")  # Debian 13's md5sum leaves the work to the second.
    assert any(leaf.library and leaf.library.endswith(hashers) for leaf in leaves)
    host_process, tool = profile.processes
    assert tool.parent_pid == host_process.pid


@pytest.mark.parametrize(
    "setup",
    [
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
        "signal.signal(signal.SIGCHLD, reap_all)",
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])",
        "signal.signal(signal.SIGPIPE, signal.SIG_DFL); os.close(0)",
    ],
)
def test_the_hosts_signal_handling_is_no_obstacle_and_stays_as_it_was(run, setup):
    profile = run(f"""
        def reap_all(*_):
            try:
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
            except ChildProcessError:
                pass
        {setup}
        handler = signal.getsignal(signal.SIGCHLD)
        start()
        {TOOL}
        stop()
        assert children() == [] and signal.getsignal(signal.SIGCHLD) == handler
    """).profile
    assert saw_tool(profile) and not troubles(profile)


def test_asyncio_subprocesses_keep_their_status(run):
    profile = run("""
        import asyncio
        async def main():
            start()
            command = "head -c 20000000 /dev/zero | sha256sum >/dev/null; exit 7"
            assert await (await asyncio.create_subprocess_shell(command)).wait() == 7
            stop()
        asyncio.run(main())
        assert children() == []
    """).profile
    assert saw_tool(profile) and not troubles(profile)


def test_perf_outlives_the_thread_that_started_it(run):
    profile = run(f"""
        starter = threading.Thread(target=start)
        starter.start()
        starter.join()
        {TOOL}
        stop()
        assert children() == []
    """).profile
    assert saw_tool(profile) and not troubles(profile)


def test_ctrl_c_does_not_end_perf(run):
    script = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        start()
        try:
            print(flush=True)
            time.sleep(100)
        except KeyboardInterrupt:
            {TOOL}
        stop()
    """
    process = run.start(sys.executable, run.write(script))
    process.stdout.readline()
    os.killpg(process.pid, signal.SIGINT)
    profile = process.finish().profile
    assert saw_tool(profile) and not troubles(profile)


def test_a_forked_child_leaves_its_parents_perf_alone(run):
    profile = run(f"""
        start()
        if (pid := os.fork()) == 0:
            profcore.stop_profiling()
            profcore.shutdown()
            sys.exit()
        assert os.waitpid(pid, 0)[1] == 0
        {TOOL}
        stop()
    """).profile
    assert saw_tool(profile) and not troubles(profile)


def test_perf_does_not_hold_the_hosts_pipes_open(run):
    run("""
        read_end, write_end = os.pipe()
        os.dup2(write_end, 100)
        os.close(write_end)
        os.set_blocking(read_end, False)
        with window():
            os.close(100)
            assert os.read(read_end, 1) == b""
    """)


def test_files_that_take_the_numbers_of_perfs_descriptors_are_not_touched(run, pausing):
    profile = run("""
        start(perf_keep=True)
        burn(0.1)
        os.closerange(3, 100)
        files = [open(f"file{n}", "wb", buffering=0) for n in range(30)]
        stop()
        profcore.shutdown()
        assert children() == []
        assert all(os.fstat(file.fileno()).st_size == 0 for file in files)
    """).profile
    assert "burn" in profile and "descriptors" in troubles(profile)["perf-died"]


@pytest.mark.parametrize(
    "ending",
    [
        "pass",
        "raise RuntimeError",
        "os._exit(3)",
        "os.kill(os.getpid(), signal.SIGKILL)",
        "os.execv('/bin/sh', ['sh', '-c', f'! test -e /proc/{perf} || echo left >&2'])",
    ],
)
def test_perf_ends_with_its_host_even_while_a_forked_child_lives_on(run, ending):
    script = f"""
        start(perf_keep=True)
        (perf,) = children()
        if os.fork() == 0:
            os.close(2)
            sys.stdin.read()
            os._exit(0)
        print(perf, flush=True)
        {ending}
    """
    process = run.start(sys.executable, run.write(script), stdin=subprocess.PIPE)
    perf = int(process.stdout.readline())
    process.wait()
    wait_until(lambda: has_ended(perf))
    assert "left" not in process.finish(process.returncode).stderr


def test_perf_comes_back_after_an_exec_that_failed(run):
    (run.cwd / "text").write_text("not a program")
    profile = run(f"""
        start()
        try:
            os.execv("text", ["text"])
        except PermissionError:
            {TOOL}
        stop()
        assert children() == []
    """).profile
    assert saw_tool(profile) and not troubles(profile)


def test_the_directory_of_a_killed_host_has_perfs_samples(run):
    script = f"""
        start()
        {TOOL}
        burn(0.05)
        print(*children(), flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    perf = int(run.python(run.write(script), status=-signal.SIGKILL).stdout)
    wait_until(lambda: has_ended(perf))
    (directory,) = run.tmp.iterdir()
    assert saw_tool(profcore.load(directory))
