"""Only the workers load this C library. It keeps its names after they and the file are gone.

Run it with `PROFCORE=1 python examples/worker_library.py`. It needs a C compiler.
"""

import ctypes
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import profcore

STEP = 500_000


def count_in_c(library, start):
    return ctypes.CDLL(library).count_primes(ctypes.c_long(start), ctypes.c_long(start + STEP))


def main():
    with tempfile.TemporaryDirectory() as folder:
        library, source = f"{folder}/libprimes.so", Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-shared", "-fPIC", "-O2", "-o", library, source], check=True)
        with profcore.profile("primes") as session, ProcessPoolExecutor(2) as pool:
            print(sum(pool.map(count_in_c, [library] * 6, range(0, 6 * STEP, STEP))), "primes")
    if session.profile:
        print(session.profile.report())
        for loaded in session.profile.libraries:
            if loaded.path == library:
                print(f"{loaded.path} was loaded by the processes {loaded.pids}")


if __name__ == "__main__":
    main()
