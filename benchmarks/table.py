"""The named measurements of a benchmark, and the rows that they print."""

MEASUREMENTS = {}


def measurement(function):
    MEASUREMENTS[function.__name__] = function
    return function


def show(label, figure):
    print(f"| {label} | {figure} |", flush=True)
