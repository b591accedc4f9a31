import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

import profcore
from profcore.options.config import Request
from profcore.options.perf_flags import check_flags, parse_flags, split_words


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("-o x.data", "PROFCORE_PERF_DATA"),
        ("-ox.data", "PROFCORE_PERF_DATA"),
        ("--out=x.data", "PROFCORE_PERF_DATA"),
        ("--switch-output", "PROFCORE_PERF_DATA"),
        ("-p 1", "this process and its descendants"),
        ("-ga", "--all-cpus"),
        ("--all-cpus", "this process and its descendants"),
        ("--control fd:1,2", "control pipe"),
        ("-D 100", "control pipe"),
        ("-z", "uncompressed"),
        ("-k realtime", "monotonic clock"),
        ("--buildid-all", "slow to stop"),
        ("-e page-faults sleep 1", "a command to run"),
        ("-- ls", "a command to run"),
        ("-g dwarf", "a command to run"),
        ("-e", "needs a value"),
        ("-e 'page-faults", "cannot be split"),
        (["-e", "a\0b"], "NUL"),
        (["-F", 99], "list of strings"),
        (b"-g", "list of strings"),
    ],
)
def test_flags_that_would_break_the_management_are_refused_with_the_reason(flags, reason):
    with pytest.raises(profcore.ConfigError, match=reason):
        profcore.start_profiling(enabled=False, perf=True, perf_flags=flags)


def test_bad_flags_in_the_variable_give_a_warning_with_the_reason(monkeypatch):
    monkeypatch.setenv("PROFCORE_PERF_FLAGS", "-g --all-cpus")
    with pytest.warns(profcore.ProfcoreWarning, match="PROFCORE_PERF_FLAGS.*its descendants"):
        assert not Request(None, {}).settings().perf_flags


def test_a_string_is_split_as_a_shell_would_without_expanding_anything():
    assert check_flags("-e 'a b' --filter \"$(x) > 1\"") == ("-e", "a b", "--filter", "$(x) > 1")


def test_values_are_not_taken_for_options():
    assert parse_flags(["-e", "-a", "-gcpu", "--call-g", "dwarf", "--timestamp"]) == [
        ("event", "-a"),
        ("g", None),
        ("count", "pu"),
        ("call-graph", "dwarf"),
        ("timestamp", None),
    ]


@given(st.text("ab \t\n\\'\"#$"))
def test_words_are_split_as_shlex_splits_them(text):
    try:
        expected = shlex.split(text)
    except ValueError as error:
        with pytest.raises(profcore.ConfigError, match=str(error)):
            split_words(text)
    else:
        assert split_words(text) == expected
