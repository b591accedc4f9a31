import errno
import os
import stat

import pytest
from helpers.made import Maker

from profcore.errors import ConfigError
from profcore.formats.atomic import write_file
from profcore.options.format_names import format_of
from profcore.profiles import load


@pytest.mark.parametrize(
    ("name", "format", "expected"),
    [
        ("A.PROFCORE", None, "profcore"),
        ("a.speedscope.json", None, "speedscope"),
        ("a.json.gz", None, "firefox"),
        ("a.txt", "Folded", "folded"),
        ("a", ".prof", "pstats"),
    ],
)
def test_the_format_comes_from_the_argument_or_the_longest_suffix(name, format, expected):
    assert format_of(name, format) == expected


def test_an_unknown_suffix_or_format_lists_the_known_ones(tmp_path):
    with pytest.raises(ConfigError, match=r"\.profcore, \.html"):
        Maker().profile().save(tmp_path / "a.svg")
    with pytest.raises(ConfigError, match="profcore, html"):
        Maker().profile().save(tmp_path / "a.txt", "svg")
    assert not list(tmp_path.iterdir())


def test_source_can_be_left_out(tmp_path):
    profile = Maker().add("f").profile(sources={"/src/app.py": {2: "secret()"}})
    for source in (True, False):
        profile.save(tmp_path / "a.profcore", source=source)
        assert ("secret()" in load(tmp_path / "a.profcore").report()) == source


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path):
    def until_full():
        yield b"new" * 100_000
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "out"
    path.write_bytes(b"old")
    with pytest.raises(OSError, match="No space") as caught:
        write_file(path, until_full())
    assert caught.value.filename == str(path)
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("exists", [True, False])
def test_a_symlink_stays_and_its_target_is_written(tmp_path, exists):
    if exists:
        (tmp_path / "target").write_bytes(b"old")
    (tmp_path / "link").symlink_to("target")
    write_file(tmp_path / "link", [b"new"])
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "target").read_bytes() == b"new"


def test_a_new_file_follows_the_umask_and_a_replaced_one_keeps_its_mode(tmp_path):
    path, plain = tmp_path / "out", tmp_path / "plain"
    plain.write_bytes(b"")
    write_file(path, [b"first"])
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    write_file(path, [b"second"])
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_named_pipe_is_written_into(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file(tmp_path / "pipe", [b"through"])
        assert reader.read() == b"through"


def test_redirected_stdout_keeps_what_comes_before_and_after(run, tmp_path):
    (run.cwd / "link").symlink_to("/proc/self/fd/1")
    code = (
        "from profcore.formats.atomic import write_file\n"
        "print('before'); write_file('link', [b'profile\\n']); print('after')"
    )
    with open(tmp_path / "log", "w") as log:
        run.python("-c", code, stdout=log)
    assert (tmp_path / "log").read_text().split() == ["before", "profile", "after"]
