"""The program that a round of faults is done to: `subject.py LIBRARY PLAN`.

It tells the round of each step in a line of JSON. After `pause`, it waits for the round's answer.
"""

import contextlib
import ctypes
import faulthandler
import json
import os
import pickle
import signal
import sys
import threading
import time
import warnings

import profcore

NOBODY = 65534
COUNT = 4_000_000
native, plan = ctypes.CDLL(sys.argv[1]), json.loads(sys.argv[2])
native.add_up_deep.restype = ctypes.c_long
signals = []


def tell(event, **fields):
    line = json.dumps({"event": event, "ns": time.monotonic_ns(), **fields})
    os.write(1, f"{line}\n".encode())


def pause(event, **fields):
    tell(event, waits=True, **fields)
    for name in sys.stdin.readline().split():
        CHANGES[name]()


def expect(what, found, wanted):
    if found != wanted:
        tell("harm", text=f"{what}: {found!r} instead of {wanted!r}")


def refuse_fork():
    expect("the filter", native.refuse_fork(), 0)
    plan["may_fork"] = False


def change_user():
    os.setgid(NOBODY)
    os.setuid(NOBODY)


CHANGES = {
    "refuse-fork": refuse_fork,
    "change-user": change_user,
    "adopt-orphans": lambda: expect("prctl", ctypes.CDLL(None).prctl(36, 1, 0, 0, 0), 0),
    "handle-sigterm": lambda: signal.signal(signal.SIGTERM, lambda *_: signals.append("TERM")),
}


def work(block, deadline, is_child):
    """Nearly all of its time is user time without the GIL, where samples cost least."""
    # These signals are the program's own, and would rightly interrupt its calls.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD, signal.SIGTERM])
    ids = {"block": block, "pid": os.getpid(), "tid": threading.get_native_id()}
    tell("began", **ids)
    while True:
        for depth in range(2):
            expect("a sum", native.add_up_deep(depth, COUNT), COUNT * (COUNT - 1) // 2)
        expect("EINTR", native.count_interruptions(1, 20_000), 0)
        is_last = time.monotonic() > deadline or "TERM" in signals
        tell("worked", cpu_ns=time.thread_time_ns(), is_child=is_child, is_last=is_last, **ids)
        if is_last:
            return


def work_in_threads(count, *arguments):
    threads = [threading.Thread(target=work, args=arguments) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def run_half(number, block):
    deadline, child = time.monotonic() + block["seconds"] / 2, None
    if block["forks"] and plan["may_fork"] and not (child := os.fork()):
        work_in_threads(1, number, deadline, True)
        os._exit(5)
    work_in_threads(1 if child else block["threads"], number, deadline, False)
    if child:
        pid, status = os.wait()
        expect("os.wait()", pid, child)
        if "TERM" not in signals:
            expect("the child's status", os.waitstatus_to_exitcode(status), 5)
    with contextlib.suppress(ChildProcessError):
        expect("a child", os.waitpid(-1, os.WNOHANG), None)
    return bool(child)


def run_block(number, block):
    """Returns how many children it has had."""
    options = {"output": block["output"]} if block["output"] else {}
    with contextlib.ExitStack() as stack:
        session = stack.enter_context(profcore.profile(enabled=True, **options))
        if not block["session"]:
            del session  # Its profile then need not come back to the program.
        pause("opened", block=number)
        children = run_half(number, block)
        pause("halfway", block=number)
        children += run_half(number, block)
        pause("closing", block=number)
    if block["session"]:
        with open(f"{block['session']}.new", "wb") as file:
            pickle.dump(session.profile, file)
        os.rename(file.name, block["session"])
    pause("closed", block=number)
    return children


def main():
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
    signal.signal(signal.SIGCHLD, lambda *_: signals.append("CHLD"))
    pause("started")
    children = 0
    for number, block in enumerate(plan["blocks"]):
        children += run_block(number, block)
        if "TERM" in signals:
            break
    expect("SIGCHLDs", signals.count("CHLD"), children)
    signal.signal(signal.SIGCHLD, lambda *_: tell("harm", text="a SIGCHLD at the exit"))
    pause("exiting")
    sys.exit(plan["status"])


if __name__ == "__main__":
    main()
