"""The recording side's own path functions agree with those of `os.path`."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from profcore.options import real

STEPS = ("", ".", "..", "~", "~root", "~nobody-at-all", "folder", "up", "far", "broken", "none")
paths = st.lists(st.sampled_from(STEPS), max_size=5).map("/".join)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    top = tmp_path_factory.mktemp("tree")
    (top / "folder/folder").mkdir(parents=True)
    (top / "folder/up").symlink_to("..")
    (top / "far").symlink_to(top / "folder/folder")
    (top / "broken").symlink_to("none/../folder")
    (top / "loop").symlink_to("loop")
    return top


@given(paths, paths)
def test_paths_are_taken_apart_and_joined(first, second):
    assert real.split(first) == os.path.split(first)
    assert real.join(first, second) == os.path.join(first, second)
    assert real.expanduser(first) == os.path.expanduser(first)
    assert real.abspath(first) == os.path.abspath(first).replace("//", "/")


@given(paths)
def test_links_are_followed(tree, path):
    assert real.realpath(f"{tree}/{path}") == os.path.realpath(f"{tree}/{path}")


def test_a_loop_of_links_ends(tree):
    assert real.realpath(f"{tree}/loop/file") == f"{tree}/loop/file"


def test_a_preemption_between_two_clocks_does_not_move_the_epoch(monkeypatch):
    delays = [50_000_000]
    monkeypatch.setattr(real, "time_ns", lambda: 1_000_000_000)
    monkeypatch.setattr(real.time, "clock_gettime_ns", lambda _: 7 + (delays or [0]).pop())
    assert real.epoch_ns(real.time.CLOCK_MONOTONIC) == 1_000_000_000 - 7
