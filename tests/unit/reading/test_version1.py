"""What profcore 0.1.0 recorded opens whole, with the answers that 0.1.0 gave."""

import json
import pickle
import re
from pathlib import Path

import pytest
from helpers.answers import FIGURES, answers
from helpers.files import content, header
from helpers.made import everything

from profcore.profiles import load, read_info

DATA = Path(__file__).parent / "data"


@pytest.mark.parametrize("form", ["cpu", "wall", "mixed", "perf"])
def test_a_recording_gives_the_same_answers_and_so_does_its_copy_in_version_2(form, tmp_path):
    path = DATA / f"version1_{form}.profcore"
    assert path.read_bytes().startswith(header(1))
    profile = load(path)
    found, released = answers(profile), json.loads(path.with_suffix(".json").read_text())
    # A report's rows have another order, and the first no longer has the children's time.
    for event, rows in {None: released.pop("report"), **released.pop("events")}.items():
        figures = re.findall(FIGURES, profile.report(event=event, libraries=True), re.M)
        assert set(map(tuple, rows[1:])) <= set(figures)
    assert found.keys() - released.keys() == {"report", "events"}
    assert found.items() >= released.items()
    assert read_info(path).windows == profile.windows
    assert "sum(range(2000))" in profile.report()
    profile.save(tmp_path / "copy.profcore")
    assert content(load(tmp_path / "copy.profcore")._tables) == content(profile._tables)


def test_every_field_is_read():
    assert content(load(DATA / "version1.profcore")._tables) == content(everything())


def test_a_pickle_still_opens():
    profile = pickle.loads((DATA / "version1.pickle").read_bytes())
    assert content(profile._tables) == content(everything())
