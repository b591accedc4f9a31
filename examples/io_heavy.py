"""A program that spends its time in the kernel and in shell tools, which `perf=True` shows.

Kernel frames need root or `kernel.perf_event_paranoid` 1. Without perf the example still runs,
and the report's footer says what is missing.
"""

import mmap
import os
import subprocess
import tempfile

import profcore

MIB = 1 << 20


def write_archive(path):
    with open(path, "wb", buffering=0) as archive:
        for _ in range(16):
            archive.write(os.urandom(MIB))


def reread(path):
    buffer = bytearray(MIB)
    for _ in range(60):
        with open(path, "rb", buffering=0) as archive:
            while archive.readinto(buffer):
                pass


def touch_fresh_memory():
    with mmap.mmap(-1, 128 * MIB) as memory:
        for offset in range(0, len(memory), mmap.PAGESIZE):
            memory[offset] = 1


def checksum_with_tools(path):
    with open(path, "rb") as archive:
        subprocess.run("gzip -1 | sha256sum", shell=True, stdin=archive, capture_output=True)


def main():
    with tempfile.TemporaryDirectory() as directory:
        path = os.path.join(directory, "archive")
        with profcore.profile(enabled=True, perf=True, perf_flags="-e page-faults") as session:
            write_archive(path)
            reread(path)
            touch_fresh_memory()
            checksum_with_tools(path)
    if session.profile:
        print(session.profile.report())
        for event in session.profile.events:
            print(session.profile.event(event).report())


if __name__ == "__main__":
    main()
