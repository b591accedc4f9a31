"""What `profile` and `start_profiling` accept."""

import pytest

import profcore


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
