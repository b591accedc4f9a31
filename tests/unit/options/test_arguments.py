"""What `profile` and `start_profiling` accept."""

import pytest

import profcore
from profcore.options.config import bytes_of


@pytest.mark.parametrize("call", [profcore.profile, profcore.start_profiling])
@pytest.mark.parametrize(
    ("options", "allowed"),
    [
        ({"rate": 0}, "1 to 10000"),
        ({"rate": 10_001}, "1 to 10000"),
        ({"rate": True}, "1 to 10000"),
        ({"rate": "100"}, "1 to 10000"),
        ({"mode": "gpu"}, "'cpu' or 'wall'"),
        ({"unwind": ["fp"]}, "'auto' or 'fp'"),
        ({"native": "no"}, "True or False"),
        ({"enabled": 1}, "True or False"),
        ({"probability": 1.5}, "0 to 1"),
        ({"memory": "yes"}, "True or False"),
        ({"memory_interval": 512}, "bytes from 1024"),
        ({"output": 3}, "a path"),
        ({"name": 3}, "a string"),
        ({"frequency": 3}, "rate"),
    ],
)
def test_a_bad_argument_raises_while_the_gate_is_closed(monkeypatch, call, options, allowed):
    monkeypatch.delenv("PROFCORE", raising=False)
    with pytest.raises(profcore.ConfigError, match=allowed) as caught:
        call(**options)
    assert isinstance(caught.value, ValueError)


def test_a_generator_function_cannot_be_decorated():
    with pytest.raises(profcore.ConfigError, match="generator"):
        profcore.profile()(lambda: (yield))


def test_a_decorator_without_parentheses_says_so():
    with pytest.raises(profcore.ConfigError, match="parentheses"):
        profcore.profile(print)


def test_static_and_class_methods_stay_what_they_are():
    class Holder:
        static = profcore.profile()(staticmethod(lambda: 1))
        of_class = profcore.profile()(classmethod(lambda cls: cls))

    assert (Holder().static(), Holder().of_class()) == (1, Holder)
    with pytest.raises(profcore.ConfigError, match="functions and methods"):
        profcore.profile()(Holder)


@pytest.mark.parametrize("text", ["65536", "64k", "64 KB", " 64KiB\n", "0.0625M", "65_536B"])
def test_a_size_is_read_as_people_type_it(text):
    assert bytes_of(text) == 65536


@pytest.mark.parametrize("text", ["", "k", "64 kg", "nan", "inf", "1e400", "64,5k"])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(ValueError):
        bytes_of(text)
