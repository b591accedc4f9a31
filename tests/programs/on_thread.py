"""Runs a program on a thread other than the main one, with no Python frame beneath its own."""

import _thread
import os
import sys
import threading  # noqa: F401  It takes the thread that imports it for the main one.
import traceback


def fail(unraisable):
    traceback.print_exception(unraisable.exc_value)
    os._exit(1)


if __name__ == "__main__":
    del sys.argv[0]
    __file__, sys.unraisablehook = sys.argv[0], fail
    with open(__file__, encoding="utf-8") as file:
        program = compile(f"{file.read()}\nprogram_ended.release()", __file__, "exec")
    program_ended = _thread.allocate_lock()
    program_ended.acquire()
    _thread.start_new_thread(exec, (program, globals()))
    program_ended.acquire()
