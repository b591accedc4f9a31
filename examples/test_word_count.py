"""Profiling tests.

pytest examples/test_word_count.py --profcore-output tests.html   # every test
PROFCORE=1 pytest examples/test_word_count.py                     # the last two
pytest examples/test_word_count.py                                # none
"""

import re
import time
from collections import Counter

import pytest

TEXT = "the quick brown fox jumps over the lazy dog " * 100_000


def tokenize(text):
    return re.findall(r"\w+", text)


def count_words(text):
    return Counter(tokenize(text))


def download():
    time.sleep(0.2)
    return "a slow reply"


def test_long_text():
    assert count_words(TEXT)["the"] == 200_000


@pytest.mark.profcore(mode="wall")
def test_downloaded_text():
    assert count_words(download())["slow"] == 1


def test_tokenizing_is_the_main_cost(profcore_session):
    assert len(count_words(TEXT)) == 8
    if profile := profcore_session.snapshot():  # None while profiling is off
        assert profile.total_seconds("tokenize") > profile.total_seconds("Counter.update") / 2
