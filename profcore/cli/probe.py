"""The program that `profcore doctor` profiles: `python -c THIS_SOURCE WORKLOAD`.

It is passed as text, because frames from profcore's own files are left out of stacks.
"""

import os
import subprocess
import sys
import time
import zlib
from collections.abc import Callable

HELD_BYTES = 32 << 20
held: list[bytes] = []

_SECONDS = 0.15
_CHILD = f"""import time
def in_new_interpreter():
    end = time.thread_time() + {_SECONDS}
    while time.thread_time() < end:
        sum(range(2000))
in_new_interpreter()"""


def repeat(work: Callable[[], object]) -> None:
    end = time.thread_time() + _SECONDS
    while time.thread_time() < end:
        work()


def in_python() -> None:
    repeat(lambda: sum(range(2000)))


def in_library() -> None:
    data = os.urandom(1 << 16)
    repeat(lambda: zlib.compress(data))


def in_fork() -> None:
    in_python()


def compute() -> None:
    in_python()
    in_library()


def start_children() -> None:
    if not (pid := os.fork()):
        in_fork()
        os._exit(0)
    os.waitpid(pid, 0)
    subprocess.run([sys.executable, "-c", _CHILD], check=True)


def wait() -> None:
    time.sleep(_SECONDS)


def allocate() -> None:
    held.append(b"x" * HELD_BYTES)


def call_kernel() -> None:
    with open("/dev/zero", "rb", buffering=0) as zeros:
        repeat(lambda: zeros.read(1 << 20))


if __name__ == "__main__":
    import profcore

    with profcore.profile(enabled=True, output="probe.profcore"):
        globals()[sys.argv[1]]()
