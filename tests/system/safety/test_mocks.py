"""What a program's tests fake or mock does not reach profcore, nor profcore them."""

import pytest
from helpers.running import NO_INTERPRETER

import profcore

WORK = """
def spin():
    for _ in range(1_500_000):
        pass

def record(name):
    import profcore
    with profcore.profile(enabled=True, output=f"{name}.profcore", perf=PERF) as session:
        spin()
    profcore.profile(enabled=True, output="{name}.profcore")(spin)()
    assert "spin" in session.profile.report() and session.profile._repr_html_()
    return session.profile
"""
MOCK_ALL = """
import builtins, contextlib, os, time
from unittest import mock

calls = []

@contextlib.contextmanager
def all_mocked():
    hooked = {"_exit", "execv", "execve", "unshare", "setns"}  # profcore wraps them, unseen.
    with contextlib.ExitStack() as stack:
        patches = [mock.patch.object(os, "environ", {"PROFCORE": "0"})]
        for owner in (os, os.path, time, builtins):
            for name in ["open"] if owner is builtins else set(dir(owner)) - hooked:
                if type(getattr(owner, name)) in (type(len), type(spin)):
                    note = lambda *args, name=name, **kwargs: calls.append(name) or 1 / 0
                    patches.append(mock.patch.object(owner, name, note))
        for patch in patches:
            stack.enter_context(patch)
        yield
"""


def assert_saved(run, *names):
    for name in (*names, "__main__.spin"):
        assert "spin" in profcore.load(run.cwd / f"{name}.profcore")


@pytest.mark.core
@pytest.mark.parametrize("perf", [False, True], ids=["alone", "with perf"])
def test_all_of_os_time_and_open_is_mocked_from_before_the_import(run, request, perf):
    if perf:
        request.getfixturevalue("with_perf")
    source = """
        with all_mocked():
            profile = record("block")
            import profcore
            profcore.shutdown()
        assert not calls, calls
        assert not [d for d in profile.diagnostics if d.code.startswith("perf-")]
        """
    run(source, prelude=f"PERF = {perf}\n{WORK}{MOCK_ALL}", PROFCORE_OUTPUT="run.profcore")
    assert_saved(run, "block")
    assert not any(run.tmp.iterdir())


@pytest.mark.parametrize("head", ["", NO_INTERPRETER], ids=["reader process", "in the program"])
def test_a_fake_file_system_in_which_profcore_is_first_imported(run, head):
    source = """
        import os, sys
        from pyfakefs.fake_filesystem_unittest import Patcher

        for name in ("first", "second"):
            with Patcher() as patcher:
                before = str(patcher.fs)
                profile = record(name)
                assert str(patcher.fs) == before
                profile.save("/fake.html")
                assert os.path.getsize("/fake.html") > 10_000
        assert "pyfakefs" not in str(sys.meta_path)
        import profcore
        profcore.merge([profile, record("real")]).save("merged.profcore")
        """
    result = run(source, prelude=f"{head}PERF = False\n{WORK}")
    assert result.stderr == ""
    assert_saved(run, "first", "second", "real", "merged")
    assert not any(run.tmp.iterdir())
