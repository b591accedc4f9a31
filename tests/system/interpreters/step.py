"""`step.py LIBRARY`: compares the stack at each instruction with what a trace function sees."""

import ctypes
import gc
import itertools
import json
import runpy
import sys
from pathlib import Path

stepper = ctypes.PyDLL(sys.argv[1])
stepper.step_through.argtypes = [ctypes.py_object]
stepper.step_through.restype = ctypes.py_object
IDS_MAX = 65536
parents, codes, lines, seen = (
    (ctypes.c_uint32 * IDS_MAX).in_dll(stepper, name)
    for name in ("node_parent", "node_code", "node_line", "seen")
)
code_names = (ctypes.c_char * 64 * IDS_MAX).in_dll(stepper, "code_names")
kept_alive = []


def counter(name):
    return ctypes.c_uint32.in_dll(stepper, name).value


def fresh_workload():
    kept_alive.append(runpy.run_path(str(Path(__file__).with_name("shapes.py"))))
    return kept_alive[-1]["everything"]


def path_of(frames):
    """Root, line of its call, callee, line of its call, ... and the leaf."""
    return tuple(itertools.chain.from_iterable(frames))[:-1]


def true_history(workload):
    """Every stack that the workload passes through, in order."""
    history, base = [()], sys._getframe()

    def move_to(path):
        while history[-1] != path[: len(history[-1])]:
            history.append(history[-1][:-2])
        while history[-1] != path:
            history.append(path[: len(history[-1]) + 2 if history[-1] else 1])

    def trace(frame, event, argument):
        frames = []
        while frame is not base:
            frames.insert(0, (frame.f_code.co_qualname, frame.f_lineno))
            frame = frame.f_back
        if event in ("call", "return"):
            move_to(path_of(frames[:-1]))
        if event != "return":
            move_to(path_of(frames))
        return trace

    sys.settrace(trace)
    workload()
    sys.settrace(None)
    return history


def frames_of(node):
    frames = []
    while node:
        frames.insert(0, (code_names[codes[node]].value.decode(), lines[node]))
        node = parents[node]
    return frames


def compare(workload, history):
    stepper.step_through(workload)
    stacks = [frames_of(node) for node in seen[: counter("seen_count")]]
    base, position, impossible, met = stacks[0], 0, [], set()
    assert [name for name, _ in base] == ["<module>", "main", "compare"], base
    for stack in stacks:
        path = path_of(stack[len(base) :])
        # Looking only a little ahead makes a stale stack fail, though it was or will be true.
        ahead = history[position : position + 3]
        if stack[: len(base)] == base and path in ahead:
            position += ahead.index(path)
            met.add(path)
        else:
            impossible.append(f"{stack} after {history[position]}")
    return {
        "steps": counter("steps"),
        "torn": counter("torn_steps"),
        "impossible": impossible,
        "missed": sorted(map(repr, set(history) - met)),
    }


def main():
    gc.disable()
    history = true_history(fresh_workload())
    workload = fresh_workload()
    cold = compare(workload, history)
    for _ in range(200):
        workload()
    print(json.dumps({"cold": cold, "specialised": compare(workload, history)}))


main()
