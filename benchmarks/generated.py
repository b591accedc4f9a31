"""Stacks through generated code: pip install --group dev torch; python benchmarks/generated.py

`cpython` needs an interpreter with the JIT, and PYTHON_JIT=1.
"""

import argparse
import ast
import difflib
import fractions
import time
from pathlib import Path

from table import measurement, parse, show

import profcore

SECONDS = 3


def samples_of(work):
    work()
    with profcore.profile(enabled=True) as session:
        end = time.process_time() + SECONDS
        while time.process_time() < end:
            work()
    return session.profile.samples


def show_share(label, samples, holds):
    show(label, f"{sum(map(bool, map(holds, samples))) / len(samples):.1%} of {len(samples):,}")


def line_of(sample):
    return next((frame.line for frame in sample.stack[::-1] if frame.kind == "python"), 0)


def arithmetic(a=1.0, b=0.5, c=0.25):
    for i in range(100_000):
        k = abs(i)
        d = a * b + c * a - b * c + a * a - b * b + c * c + a * b + c * a - b * c + a * a - b * b
    return k, d


@measurement
def cpython():
    text = Path(difflib.__file__).read_text()

    def library_code():
        difflib.SequenceMatcher(None, text[:15_000], text[500:16_000]).ratio()
        sum(fractions.Fraction(1, i % 50 + 1) for i in range(40_000))
        ast.unparse(ast.parse(text))

    samples = samples_of(library_code)
    show_share("difflib, fractions and ast: whole", samples, lambda sample: sample.complete)
    show_share("difflib, fractions and ast: with a line", samples, line_of)
    samples, first = samples_of(arithmetic), arithmetic.__code__.co_firstlineno
    for label, line in (("the cheap line", first + 2), ("the costly line", first + 3)):
        show_share(f"arithmetic: {label}", samples, lambda sample, at=line: line_of(sample) == at)


@measurement
def numba():
    import numba
    import numpy

    @numba.njit
    def waves(values):
        return numpy.sin(values).sum() + numpy.sort(values)[0]

    @numba.njit(parallel=True)
    def rows(table):
        total = 0.0
        for i in numba.prange(len(table)):
            total += waves(table[i])
        return total

    table = numpy.random.default_rng(1).random((64, 20_000))
    samples = samples_of(lambda: rows(table))
    show_share("numba: whole", samples, lambda sample: sample.complete)
    show_share(
        "numba: without [unknown code]",
        samples,
        lambda sample: all(frame.name != "[unknown code]" for frame in sample.stack),
    )


@measurement
def pytorch():
    import torch
    from torch import nn

    convolutions = nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.MaxPool2d(2)
    model = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(32 * 30 * 30, 256))
    images = torch.rand(16, 3, 64, 64)
    samples = samples_of(lambda: model(images).sum().backward())
    show_share("PyTorch: whole", samples, lambda sample: sample.complete)


if __name__ == "__main__":
    for each in parse(argparse.ArgumentParser(description=__doc__), __name__)[1]:
        each()
