"""The ways in which the interpreter pushes and pops a frame. Each line makes at most one call."""

import contextlib
import functools


def leaf(value=1):
    return value


def other_leaf(value=2, *rest, **named):
    a = b = c = value
    return a + b + c


def middle():
    leaf()
    other_leaf(1, 2, key=3)


def calls():
    middle()
    other_leaf()
    other_leaf(*[1], key=2)
    middle()


def closure():
    cell = 1

    def inner():
        return cell

    inner()


def through_c(depth=2):
    if depth:
        functools.partial(through_c, depth - 1)()
    functools.partial(leaf)()
    functools.partial(middle)()


class Thing:
    def __init__(self):
        leaf()

    def __getitem__(self, index):
        return index

    @property
    def size(self):
        return leaf()

    def method(self):
        return 1


def objects():
    thing = Thing()
    thing[0]
    thing.method()
    return thing.size


def count():
    yield leaf()
    yield 2


def delegate():
    try:
        yield from count()
    except KeyError:
        yield 3


def generators():
    generator = count()
    for _ in generator:
        leaf()
    generator = delegate()
    for _ in generator:
        other_leaf()
    generator = delegate()
    list(generator)


def throwing():
    generator = delegate()
    next(generator)
    generator.throw(KeyError)
    generator.close()


class Pause:
    def __await__(self):
        yield


async def inner_coroutine():
    await Pause()


async def outer_coroutine():
    await inner_coroutine()


def coroutines():
    coroutine = outer_coroutine()
    coroutine.send(None)
    next(coroutine.__await__(), None)


def fail(depth):
    raise KeyError if not depth else fail(depth - 1)


def exceptions():
    with contextlib.suppress(KeyError):
        fail(2)


def large():
    leaf()


def large_generator():
    yield leaf()


# Such a frame gets a chunk of the data stack for itself, which is unmapped when it is popped.
for function in (large, large_generator):
    function.__code__ = function.__code__.replace(co_stacksize=5000)


def chunks():
    large()
    functools.partial(large)()
    generator = large_generator()
    list(generator)
    generator = functools.partial(large_generator)()
    list(generator)


def everything():
    calls()
    closure()
    through_c()
    objects()
    generators()
    throwing()
    coroutines()
    exceptions()
    chunks()
