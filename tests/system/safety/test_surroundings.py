"""Where much is missing, the program runs on and gets the best profile possible, with a reason."""

import os

import pytest
from helpers.machine import has_perf_events, succeeds, tool
from helpers.samples import assert_new_thread_burnt, names, samples_in, share
from helpers.tolerances import about

import profcore

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")


def messages(profile):
    return " ".join(diagnostic.message for diagnostic in profile.diagnostics)


def assert_whole(profile, name, seconds):
    assert profile.total_seconds(name) == about(seconds)
    assert share(samples_in(profile, name), lambda sample: sample.complete) > 0.95


def test_a_temporary_directory_that_is_full_for_a_while_costs_no_sample(run, after_mounting):
    result = run.record(
        """
        burn_a(0.1)
        with contextlib.suppress(OSError), open(os.environ["TMPDIR"] + "/ballast", "wb") as file:
            file.write(bytes(32 << 20))
        burn_b(0.2)
        os.unlink(file.name)
        """,
        setup="import contextlib",
        prefix=after_mounting('mount -t tmpfs -o size=16m none "$TMPDIR"'),
    )
    assert_whole(result.profile, "burn_a", 0.1)
    assert_whole(result.profile, "burn_b", 0.2)
    assert "No space left" not in messages(result.profile)


@as_root
def test_a_copy_on_write_disk_that_fills_raises_no_sigbus(run, after_mounting):
    image = run.folder / "disk.img"
    image.touch()
    os.truncate(image, 32 << 20)
    tool("mkfs.btrfs", "--mixed", image)
    prefix = after_mounting(f'mount -o loop "{image}" "$TMPDIR"')
    if not succeeds(*prefix, "true", env=run.environment()):
        pytest.skip("this machine cannot mount btrfs")
    result = run.record(
        """
        for number in range(6):
            with contextlib.suppress(OSError), open(f"{disk}/{number}", "wb", buffering=0) as file:
                while file.write(bytes(4096)):
                    pass
            libc.syncfs(os.open(disk, os.O_RDONLY))
            burn_a(0.03)
        """,
        setup="import contextlib, ctypes; libc, disk = ctypes.CDLL(None), os.environ['TMPDIR']",
        prefix=prefix,
    )
    assert result.profile.total_seconds("burn_a") == about(0.18, 6)


def test_a_read_only_temporary_directory_is_passed_over(run, after_mounting):
    result = run.record("burn_a(0.1)", prefix=after_mounting('mount -t tmpfs -r none "$TMPDIR"'))
    assert_whole(result.profile, "burn_a", 0.1)


def test_without_any_writable_directory_the_program_runs_and_is_warned(run, after_mounting):
    folders = '"$TMPDIR" /tmp /var/tmp /dev/shm'
    read_only = (
        f'for d in {folders}; do mount --rbind "$d" "$d"; mount -o remount,bind,ro "$d"; done'
    )
    result = run(
        """
        with profcore.profile(enabled=True) as session:
            burn(0.01)
        print(session.profile)
        """,
        prefix=after_mounting(f'{read_only}; cd "$TMPDIR"'),
    )
    assert result.stdout == "None\n"
    assert "cannot record: no directory can be written: set TMPDIR" in result.stderr


def record_a_removal(run, removal, setup=""):
    return run(
        f"""
        from shutil import rmtree
        {setup}
        with profcore.profile(enabled=True) as session:
            burn_a(0.1)
            {removal}
            burn_b(0.1)
        hand_over(profile=session.profile)
        """
    ).profile


def test_a_spool_directory_that_is_removed_unread_is_named_in_the_profile(run):
    profile = record_a_removal(run, "rmtree(os.environ['TMPDIR'], True)", "sys.frozen = True")
    assert str(run.tmp) in messages(profile)


def test_a_segment_that_is_removed_while_it_is_written_is_reported(run):
    removal = """segment = os.environ["PROFCORE_RUN"] + ".1"
            while not os.path.exists(segment): time.sleep(0.01)
            os.unlink(segment)"""
    profile = record_a_removal(run, removal, "sys.frozen = True")
    assert "set TMPDIR to a directory that nothing cleans" in messages(profile)


def test_a_spool_directory_that_is_removed_under_a_reader_costs_no_sample(run):
    removal = "session.snapshot().windows, reader_pid(), rmtree(os.environ['TMPDIR'], True)"
    profile = record_a_removal(run, removal)
    assert profile.total_seconds("burn_a") == about(0.1)
    assert profile.total_seconds("burn_b") == about(0.1)


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_removed_working_directory_leaves_the_run_somewhere_else(run, when):
    remove = "os.rmdir(os.getcwd())"
    result = run(
        f"""
        {remove if when == "before" else ""}
        with profcore.profile():
            {remove if when == "during" else ""}
            burn_a(0.1)
        """,
        PROFCORE=1,
    )
    (left,) = run.tmp.iterdir()
    assert str(left) in result.stderr
    assert_whole(profcore.load(left), "burn_a", 0.1)


@pytest.mark.parametrize("refusal", ["", "helper().forbid(b'perf_event_open', 1)"])
def test_without_proc_python_threads_and_libraries_are_found(run, after_mounting, refusal):
    result = run.record(
        """
        late = threading.Thread(target=burn_b, args=[0.2])
        late.start()
        begin.set()
        early.join()
        late.join()
        host().spin(100)
        """,
        setup=f"""
        {refusal}
        library, begin = helper(), threading.Event()
        early = threading.Thread(target=lambda: begin.wait() and library.c_outer(200))
        early.start()
        """,
        prefix=after_mounting("mount -t tmpfs none /proc"),
    )
    assert_whole(result.profile, "c_outer", 0.2)
    assert_whole(result.profile, "spin", 0.1)
    assert_new_thread_burnt(result.profile, "burn_b", 0.2)
    assert any("Py_" in name for name in names(samples_in(result.profile, "spin")[0]))
    assert "Mount /proc" in messages(result.profile)


def test_the_proc_of_another_pid_namespace_is_not_trusted(run, after_mounting):
    prefix = [*after_mounting("true"), "unshare", "--pid", "--fork"]
    assert_whole(run.record("burn_a(0.2)", prefix=prefix).profile, "burn_a", 0.2)


def test_low_limits_on_descriptors_and_locked_memory_leave_the_program_its_files(run):
    result = run.record(
        """
        with multiprocessing.get_context("fork").Pool(16) as pool:
            pool.map(burn_child, [0.02] * 16)
        del pool  # It holds two descriptors for each worker.
        gc.collect()
        everyone = threading.Barrier(301)
        threads = [threading.Thread(target=everyone.wait, daemon=True) for _ in range(300)]
        [thread.start() for thread in threads]
        last = threading.Thread(target=burn_a, args=[0.3])
        last.start()
        last.join()
        files = [open(os.devnull) for _ in range(40)]
        [file.close() for file in files]
        everyone.wait()
        [thread.join() for thread in threads]
        """,
        setup="""
        import gc, multiprocessing, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))
        """,
    )
    assert_new_thread_burnt(result.profile, "burn_a", 0.3)
    assert share(samples_in(result.profile, "burn_a"), lambda sample: sample.complete) > 0.95
    assert "burn_child" in result.profile
    assert ("RLIMIT_NOFILE" if has_perf_events() else "paranoid") in messages(result.profile)


def test_a_program_that_has_used_up_its_descriptors_gets_no_exception(run):
    result = run(
        """
        import contextlib, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        with profcore.profile(enabled=True, output="out.txt") as session:
            files = []
            with contextlib.suppress(OSError):
                while True:
                    files.append(os.dup(0))
            burn_a(0.1)
        for number in files:
            os.close(number)
        hand_over(profile=session.profile)
        """
    )
    assert result.stderr == "" and "burn_a" in (run.cwd / "out.txt").read_text()
    assert_whole(result.profile, "burn_a", 0.1)


def test_no_room_for_pending_signals_is_reported(run):
    result = run.record(
        "burn_a(0.2)",
        setup="import resource; resource.setrlimit(resource.RLIMIT_SIGPENDING, (0, 0))",
    )
    assert "RLIMIT_SIGPENDING" in messages(result.profile)
    if has_perf_events():
        assert_whole(result.profile, "burn_a", 0.2)


@pytest.mark.parametrize("spare_mib", [0, 3, 12, 64])
def test_a_tight_address_space_gives_a_profile_or_a_reason(run, spare_mib):
    result = run(
        f"""
        import resource
        with open("/proc/self/statm") as file:
            used = int(file.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + ({spare_mib} << 20), -1))
        with profcore.profile(enabled=True) as session:
            burn_a(0.1)
            resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        hand_over(profile=session.profile)
        """
    )
    if result.profile is None:
        assert spare_mib < 64
        assert "profcore cannot record" in result.stderr
    elif not result.profile.diagnostics or spare_mib == 64:
        assert_whole(result.profile, "burn_a", 0.1)


@as_root
@pytest.mark.parametrize("change", ["os.setuid(65534)", "os.chroot('.')"])
def test_a_change_of_user_or_root_in_a_window_costs_no_sample(run, change):
    result = run(
        f"""
        with profcore.profile(output="out.profcore") as session:
            assert "burn_b" not in session.snapshot()  # Later it may be unable to import.
            burn_a(0.1)
            {change}
            thread = threading.Thread(target=burn_b, args=[0.2])
            thread.start()
            thread.join()
        print("burn_b" in session.profile)
        """,
        PROFCORE="1",
        PROFCORE_OUTPUT="run.profcore",
    )
    assert (result.stdout, result.stderr) == ("True\n", f"profcore: saved {run.cwd}/run.profcore\n")
    for profile in map(profcore.load, (run.cwd / "out.profcore", run.cwd / "run.profcore")):
        assert_whole(profile, "burn_a", 0.1)
        assert_new_thread_burnt(profile, "burn_b", 0.2)
    assert not list(run.tmp.iterdir())


@as_root
def test_a_worker_that_drops_its_privileges_is_followed(run):
    result = run.record(
        """
        if not (child := os.fork()):
            os.setuid(65534)
            burn_a(0.2)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        """
    )
    assert result.stderr == ""
    assert_whole(result.profile, "burn_a", 0.2)
