"""A label that profcore has never heard of works wherever its own do."""

import pickle

import pytest
from helpers.made import Maker, window

import profcore
from profcore import ConfigError


def labelled():
    maker = Maker().add("list", 200, task="Task-1", labels={"route": "/a", "user": "é\n"})
    return maker.add("pay", 500, labels={"route": "/b"}).add("boot", 300).profile()


def test_samples_have_the_labels_that_no_field_gives():
    first, _, last = labelled().samples
    assert (first.task, first.labels) == ("Task-1", {"route": "/a", "user": "é\n"})
    assert last.labels == {}
    assert len({first, pickle.loads(pickle.dumps(first))}) == 1


def test_labels_survive_saving_and_merging(tmp_path):
    profcore.merge([labelled(), labelled()]).save(tmp_path / "p.profcore")
    profile = profcore.load(tmp_path / "p.profcore")
    assert profile.filter(labels={"route": "/a", "user": "é\n"}).total() == 0.4
    assert profile.filter(labels={"route": "/b", "user": "é\n"}).total() == 0


@pytest.mark.parametrize("labels", ["route=/a", {"route": 1}, {1: "/a"}])
def test_labels_must_be_text(labels):
    with pytest.raises(ConfigError, match="mapping of text to text"):
        labelled().filter(labels=labels)


def test_the_report_has_a_table_for_each_label_and_groups_by_any():
    report = " ".join(labelled().report(group_by="route").split())
    assert "Call tree by route 0.500 50.0% /b 0.500 50.0% └─ pay" in report
    assert "0.300 30.0% [no route]" in report
    assert "By route 0.500 50.0% /b 0.200 20.0% /a By user 0.200 20.0% é\\n" in report
    with pytest.raises(ConfigError, match="route, user, not 'rout'"):
        labelled().report(group_by="rout")


def test_a_label_that_only_repeats_the_task_gets_no_table():
    maker = Maker().add("f", task="sum", labels={"step": "sum"})
    assert "By step" not in maker.profile().report()
    assert "By step" in maker.add("f", task="Task-1", labels={"step": "sum"}).profile().report()


@pytest.mark.parametrize("labels", [{"state": "gil"}, {"gil_holder": "hog (T)"}])
def test_a_label_that_selects_waiting_counts_it_in_a_mixed_profile(labels):
    maker = Maker().add("f", 5).add("f", 7, state="gil", gil_holder="hog (T)")
    profile = maker.profile(windows=(window(0, 5), window(5, 12, mode="wall")))
    assert profile.filter(labels=labels).total() == 0.007
