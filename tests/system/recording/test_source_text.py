"""A profile holds a line's text only if that text ran, and only the lines that it needs."""

import os
import zipfile

import pytest

import profcore

JOB = """\
TOKEN = "beside the function"
import time
@(lambda function: function)
def crunch(seconds, step=1):  # its def line
    key = "beside the hot line"
    total, end = 0, time.thread_time() + seconds
    while time.thread_time() < end:
        for i in range(9000): total += -i * 3 if i not in {"a", 2.5} else 10**30  # the hot line
    return total
"""
HOT, DEF = 8, 4
LINES = JOB.split("\n")
CODE = LINES[HOT - 1].partition("  #")[0]
RECORD = """
    sys.path.insert(0, {folder!r})
    import job
    {change}
    with profcore.profile(enabled=True) as session:
        job.crunch(0.1)
    hand_over(profile=session.profile)
    """
WRITE = "open(job.__file__, 'w').write({!r})"


def texts(profile, name="job.py"):
    found = [lines for file, lines in profile._tables.sources.items() if file.endswith(name)]
    return found[0] if found else {}


def record(run, change="", folder="", **arguments):
    return run(RECORD.format(folder=str(run.cwd / folder), change=change), **arguments).profile


@pytest.fixture
def job(run):
    (run.cwd / "job.py").write_text(JOB)
    return run.cwd / "job.py"


@pytest.mark.core
@pytest.mark.parametrize("flags", [[], ["-OO"]])
@pytest.mark.parametrize("change", ["", "sys.settrace(trace := lambda *_: trace)"])
def test_only_sampled_lines_and_their_def_lines_are_kept(run, job, flags, change):
    profile = record(run, change, flags=flags)
    sampled = {f.line for s in profile.samples for f in s.stack if f.file == str(job) and f.line}
    assert texts(profile) == {number: LINES[number - 1] for number in {DEF, HOT, *sampled}}


@pytest.mark.core
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import time\n", "import time\nimport never\n"),
        ("i * 3", "i + 3"),
        ("i * 3", "i * 4"),
        ("-i", "~i"),
        ("10**30", "10**31"),
        ("2.5", "3.5"),
        ('"a"', '"b"'),
        ("range", "never"),
        ("return total", "return ("),
    ],
)
def test_an_edit_takes_the_text_of_the_code_that_it_changes(run, job, old, new):
    change = WRITE.format(JOB.replace(old, new)) + "; os.utime(job.__file__, (0, 0))"
    assert texts(record(run, change)) == {}


@pytest.mark.core
def test_an_edit_elsewhere_leaves_what_the_code_proves(run, job):
    edited = JOB.replace("step=1", "step=2").replace("the hot line\n", "never ran\n")
    found = texts(record(run, WRITE.format(edited)))
    assert (found[HOT], DEF in found) == (CODE, False)


def test_an_edit_elsewhere_leaves_what_optimized_code_proves(run, job):
    job.write_text(checked := JOB.replace('key = "beside the hot line"', "assert seconds"))
    found = texts(record(run, WRITE.format(checked + "# new\n"), flags=["-O"]))
    assert found.get(HOT) == CODE


def test_a_stale_cached_module_shows_none_of_the_newer_text(run, job):
    record(run, PYTHONDONTWRITEBYTECODE="")
    status = job.stat()
    job.write_text(JOB.replace("i * 3", "i + 3"))
    os.utime(job, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert texts(record(run)) == {}


@pytest.mark.parametrize(("new", "shown"), [("i + 3", None), ("i * 3", CODE)])
def test_a_link_may_be_pointed_at_an_older_release(run, new, shown):
    for release, text in ("a", JOB), ("b", JOB.replace("i * 3", new).replace("# the", "# a")):
        (run.cwd / release).mkdir()
        (run.cwd / release / "job.py").write_text(text)
    (run.cwd / "current").symlink_to("a")
    change = "os.symlink('b', 'next'); os.replace('next', 'current')"
    assert texts(record(run, change, folder="current")).get(HOT) == shown


def test_two_versions_of_a_line_in_one_profile_show_neither(run, job):
    result = run(f"""
        import importlib
        sys.path.insert(0, "")
        import job
        with profcore.profile(enabled=True) as both:
            job.crunch(0.05)
            {WRITE.format(JOB.replace("i * 3", "i * 33"))}
            importlib.reload(job)
            with profcore.profile(enabled=True) as newer:
                job.crunch(0.05)
        hand_over(both=both.profile, newer=newer.profile)
        """)
    assert texts(result.newer)[HOT] == CODE.replace("i * 3", "i * 33")
    assert HOT not in texts(result.both)
    assert HOT not in texts(profcore.merge([result.newer, result.both]))


def test_code_that_borrows_the_name_of_a_file_gets_none_of_its_text(run, job):
    change = f"exec(compile({JOB.replace('i * 3', 'i // 3')!r}, job.__file__, 'exec'), vars(job))"
    assert texts(record(run, change)) == {}


def test_a_module_from_a_zip_archive_has_its_text(run):
    with zipfile.ZipFile(run.cwd / "app.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner/job.py", JOB)
    assert texts(record(run, folder="app.zip/inner"))[HOT] == LINES[HOT - 1]


@pytest.mark.core
def test_checking_a_text_repeats_none_of_its_warnings(run, job):
    job.write_text(JOB + 'PATTERN = "\\d"\nSAME = PATTERN is 1\n')
    source = RECORD.format(folder="", change="import warnings; warnings.simplefilter('error')")
    result = run(source, flags=["-Wignore"])
    assert (texts(result.profile)[HOT], result.stderr) == (LINES[HOT - 1], "")


def test_a_line_that_pytest_has_rewritten_has_its_text(run):
    (run.cwd / "test_job.py").write_text(
        "import work\ndef test():\n    assert not work.burn(0.1)\n"
    )
    arguments = ["-q", "-p", "no:cacheprovider", "--profcore-output=out.profcore"]
    run(f"import pytest; sys.exit(pytest.main({arguments}))")
    profile = profcore.load(run.cwd / "out.profcore")
    assert texts(profile, "test_job.py") == {2: "def test():", 3: "    assert not work.burn(0.1)"}


def test_a_filtered_profile_is_saved_without_the_lines_of_the_rest(run, tmp_path):
    source = """
        with profcore.profile("public"): burn_a(0.05)
        with profcore.profile("other"): burn_b(0.05)  # a secret
        """
    run(source, PROFCORE="1", PROFCORE_OUTPUT="out.profcore")
    profile = profcore.load(run.cwd / "out.profcore")
    for window, is_there in ("other", True), ("public", False):
        profile.filter(window=window).save(tmp_path / "part.html")
        assert ("a secret" in (tmp_path / "part.html").read_text()) == is_there


@pytest.mark.parametrize(("mode", "expected"), [(0o644, 0o664), (0o640, 0o600)])
def test_a_file_with_private_text_is_private_and_so_are_its_copies(run, job, mode, expected):
    job.chmod(mode)
    (run.cwd / "old.txt").touch()
    (run.cwd / "old.txt").chmod(0o664)
    source = """
        os.umask(0o002)
        sys.path.insert(0, "")
        import job
        with profcore.profile(output="own.profcore"):
            job.crunch(0.05)
        profile = profcore.merge([profcore.load("own.profcore")])
        for name in "copy.html", "copy.profcore", "old.txt", "no-text.folded":
            profile.save(name)
        profile.save("no-text.html", source=False)
        """
    run(source, PROFCORE="1")
    modes = {p.name: p.stat().st_mode & 0o777 for p in run.cwd.iterdir() if p.suffix not in ".py"}
    assert len(modes) == 7
    assert modes == {name: 0o664 if "no-text" in name else expected for name in modes}
