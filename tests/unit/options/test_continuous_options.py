"""Intervals, URLs and times, as people type them."""

from datetime import UTC, datetime, timedelta

import pytest

import profcore
from profcore.options import servers
from profcore.options.durations import seconds_of
from profcore.options.times import TimeFilter

END = datetime(2027, 1, 31, 0, 30, tzinfo=UTC)


def ns(moment):
    return int(moment.timestamp()) * 10**9


@pytest.mark.parametrize("text", ["90", " 90 S", "1.5m", "1m30s", "1 min 30 sec", "90000ms"])
def test_a_length_of_time(text):
    assert seconds_of(text) == 90


@pytest.mark.parametrize("value", ["", "m", "-5m", "0", "1 30", "5 moons", "nan", "9" * 99, True])
def test_what_is_no_length_of_time(value):
    assert seconds_of(value) is None


@pytest.mark.parametrize(
    "since",
    [
        "40m",
        "40 min ago",
        "23:50Z",
        "0:50+01:00",
        "2027-01-30 23:50 utc",
        "2027-01-30T23:50:00+0000",
        "1801353000",
        1801353000.0,
        1801353000 * 10**9,
        timedelta(minutes=40),
        END - timedelta(minutes=40),
    ],
)
def test_a_moment(since):
    assert TimeFilter(since).span(ns(END))[0] == ns(END - timedelta(minutes=40))


def test_last_counts_back_from_until():
    span = TimeFilter(until="10m", last="5m").span(ns(END))
    assert span == (ns(END - timedelta(minutes=15)), ns(END - timedelta(minutes=10)))


@pytest.mark.parametrize(
    "times", [{"since": "noon"}, {"until": "25:00"}, {"last": "-1"}, {"since": "1m", "last": "1m"}]
)
def test_a_bad_time_is_named(times):
    with pytest.raises(profcore.ConfigError, match=next(iter(times))):
        TimeFilter(**times).span(ns(END))


@pytest.mark.parametrize(
    ("text", "url", "login"),
    [
        (" HTTP://host.example:4040/ \r", "http://host.example:4040", ""),
        ('"https://[::1]/a/push.v1.PusherService/Push"', "https://[::1]/a", ""),
        ("https://123:a/b@c=@host.example", "https://host.example", "123:a/b@c="),
    ],
)
def test_a_url(text, url, login):
    assert servers.split_url(servers.PYROSCOPE, text) == (url, login)


@pytest.mark.parametrize(
    "arguments",
    [
        {"otlp_url": "me:hunter2@host.example"},
        {"otlp_url": "ftp://me:hunter2@host.example"},
        {"otlp_url": "http://me:hunter2@host.example:99999"},
        {"pyroscope_url": "http://host.example/?token=hunter2"},
        {"pyroscope_url": "http://"},
        {"interval": 0},
        {"interval": "2h"},
        {"service": " "},
        {"perf": True},
        {"scope": "task"},
    ],
    ids=str,
)
def test_a_bad_argument_raises_even_with_the_gate_closed(arguments):
    with pytest.raises(profcore.ConfigError, match=next(iter(arguments))) as caught:
        profcore.start_continuous(enabled=False, **arguments)
    assert "hunter2" not in str(caught.value)
