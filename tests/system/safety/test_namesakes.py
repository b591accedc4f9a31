"""The program's own modules have the names of those that profcore needs."""

import sys

import pytest

pytestmark = pytest.mark.core

NAMES = {*sys.stdlib_module_names, "attr", "attrs", "org", "elftools", "backports"}
NAMES -= {"distutils"}  # setuptools puts its own in the place of any.
NAMES -= {"__future__"}
USE_PROFILE = """
def use(profile):
    both = profcore.merge([profile, profile.filter(state="running")])
    changes = profcore.diff(profile, both)
    for suffix in "profcore html json speedscope.json pprof folded pstats txt".split():
        profile.save(f"out.{suffix}")
    changes.save("diff.html")
    assert profcore.read_info("out.profcore").windows == profile.windows
    assert profile.samples[0] and repr(profile) and profile._repr_html_() and profile.__reduce__()
    assert changes.report() and profile.total("burn_a") > profile.self_total("use")
    assert not profile.tasks().total()
    return profcore.load("out.profcore").report(group_by="thread")
"""
IMPORT_ALL = f"""
def import_all():
    '''Returns the names for which the program does not get its own module.'''
    names = [name for name in {NAMES} if name not in at_start]
    return [name for name in names if not hasattr(__import__(name), "IS_THE_PROGRAMS")]
"""


@pytest.fixture
def crowded(run, tmp_path):
    """Runs a script beside a namesake of every module. Each notes in `sys.ran` that it has run."""
    folder = tmp_path / "crowded"
    folder.mkdir()
    for name in NAMES:
        (folder / f"{name}.py").write_text(
            "import sys; sys.ran.append(__name__); IS_THE_PROGRAMS = True\n"
            "def _shutdown(): 'The interpreter calls that of `threading`.'"
        )
    listing = "import sys; print(*sys.modules, *sys.builtin_module_names)"
    frozen = "import _imp; print(*_imp._frozen_module_names())"
    at_start = set(run.python("-c", f"{listing}; {frozen}").stdout.split())
    head = f"import sys; sys.ran = []; at_start = {at_start}\n{USE_PROFILE}{IMPORT_ALL}"

    def start(source, **options):
        (folder / "app.py").write_text(run.write(source, prelude=head).read_text())
        return run.python(folder / "app.py", **options)

    return start


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_profile_is_used_beside_namesakes_that_are_imported(run, crowded, when):
    profile = run.record("burn_a(0.05)").profile
    profile.save(run.cwd / "in.profcore")
    result = crowded(f"""
        assert {when == "after"} or not import_all()
        ran = sys.ran[:]
        import profcore
        print(use(profcore.load("in.profcore")))
        assert sys.ran == ran, sys.ran[len(ran):]
        assert not import_all(), import_all()
        assert len(sys.ran) == len(set(sys.ran)) > 150
        """)
    assert (result.stdout, result.stderr) == (profile.report(group_by="thread") + "\n", "")


def test_other_threads_and_the_programs_own_code_get_its_modules_meanwhile(crowded):
    crowded("""
        import _thread, builtins
        from profcore.options.own_imports import own_imports

        def on_thread():
            seen.append(eval("__import__('copy')", {"__name__": "profcore"}))
            done.release()

        seen, done, before = [], _thread.allocate_lock(), builtins.__import__
        done.acquire()
        with own_imports():
            assert eval("__import__('copy')", {"__name__": "profcore"}).deepcopy
            _thread.start_new_thread(on_thread, ())
            done.acquire()
            import copy, token
        assert seen == [copy] and sys.ran == ["copy", "token"], sys.ran
        assert builtins.__import__ is before
        """)
