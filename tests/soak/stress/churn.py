"""One round of the stress command: `churn.py FOLDER SEED SECONDS`. Prints its counts as JSON."""

import collections
import ctypes
import faulthandler
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings

import profcore

RATE = 10_000
GROWTH_MAX_MB = 96
FOLDER = sys.argv[1]
LIBRARIES = [os.path.join(FOLDER, f"libchurn{i}.so").encode() for i in range(4)]

native = ctypes.CDLL(LIBRARIES[0].decode())
for name in ("add_up", "add_up_deep", "add_up_in_thread", "add_up_in_library"):
    getattr(native, name).restype = ctypes.c_long
recording = threading.Event()
# Forking during a dlopen breaks the child's loader, with or without a profiler.
loader_lock = threading.Lock()


def expect(found, wanted):
    if found != wanted:
        raise AssertionError(f"changed result: {found!r} instead of {wanted!r}")


def triangle(count):
    return count * (count - 1) // 2


def add_up(count):
    total = 0
    for i in range(count):
        total += i
    return total


def start_threads(rng):
    count, sums = rng.randrange(20_000), []
    thread = threading.Thread(target=lambda: sums.append(add_up(count)), name=f"t{count}")
    thread.start()
    thread.join()
    expect(sums, [triangle(count)])
    expect(native.add_up_in_thread(count * 50), triangle(count * 50))


def fork(rng):
    ending = rng.choice(["exit", "exit", "exec", "kill"])
    with loader_lock:
        pid = os.fork()
    if not pid:
        try:
            start_threads(rng)
            if ending == "exec":
                os.execv("/bin/sh", ["sh", "-c", "exit 7"])
            if ending == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            os._exit(5)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    expect(status, {"exit": 5, "exec": 7, "kill": -signal.SIGKILL}[ending])
    time.sleep(rng.uniform(0, 0.4))


def execute(rng):
    count = rng.randrange(100_000)
    command = ["/bin/echo", str(triangle(count))]
    if rng.random() < 0.1:
        command = [sys.executable, "-c", f"print(sum(range({count})))"]
    expect(int(subprocess.check_output(command)), triangle(count))
    time.sleep(rng.uniform(0, 0.4))


def load_libraries(rng):
    count = rng.randrange(3_000_000)
    with loader_lock:
        expect(native.add_up_in_library(rng.choice(LIBRARIES[1:]), count), triangle(count))
    time.sleep(0.005)


def make_code(rng):
    for _ in range(10):
        count, scope = rng.randrange(5000), {}
        source = "\n" * (count % 50) + f"def f{count}(): return sum(i for i in range({count}))"
        exec(compile(source, f"<made {count}>", "exec"), scope)
        expect(scope.pop(f"f{count}")(), triangle(count))


def descend(depth):
    return depth and descend(depth - 1) + 1


def descend_through_c(depth):
    return sum(map(descend_through_c, [depth - 1])) + 1 if depth else 0


def delegate(depth):
    try:
        yield from delegate(depth - 1) if depth else range(100)
    except KeyError:
        yield -1


def recurse(rng):
    depth = rng.randrange(1, 120)
    expect(descend(depth * 30), depth * 30)
    expect(descend_through_c(depth), depth)
    expect(sum(delegate(depth)), triangle(100))
    generator = delegate(depth)
    expect((next(generator), generator.throw(KeyError())), (0, -1))
    expect(native.add_up_deep(depth, depth * 20_000), triangle(depth * 20_000))


def throw(rng):
    depth = rng.randrange(1, 30)
    expect(native.count_destructors(depth, 100), depth * 100)


def block(rng):
    expect(f"{native.count_interruptions(10, rng.randrange(100_000))} EINTR", "0 EINTR")


def allocate(rng):
    size, seed = 1 << rng.randrange(4, 20), rng.randrange(1 << 30)
    grown = bytearray()
    for number in range(20):
        grown += bytes([number]) * size
    expect(sum(grown[::size]), triangle(20))
    expect(native.count_spoilt_blocks(seed, size), 0)


def open_windows(rng):
    count = rng.randrange(20_000)
    options = {"mode": "wall" if rng.random() < 0.05 else "cpu", "memory": rng.random() < 0.05}
    # Between the long windows the recorder must come to rest now and then.
    with profcore.profile("short", enabled=recording.is_set(), rate=RATE, **options):
        expect(add_up(count), triangle(count))
    time.sleep(rng.uniform(0, 0.02))


JOBS = [start_threads, fork, execute, load_libraries, make_code, recurse, throw, block]
JOBS += [allocate, open_windows]


def churn(seed, seconds, done, faults):
    """Runs all jobs at once, and returns the sessions of the long windows around them."""
    deadline = time.monotonic() + seconds

    def repeat(job):
        rng = random.Random(f"{seed} {job.__name__}")
        try:
            while True:
                job(rng)
                done[job.__name__] += 1
                if time.monotonic() > deadline:
                    return
        except BaseException:
            faults.append(traceback.format_exc())

    workers = [threading.Thread(target=repeat, args=[job], name=job.__name__) for job in JOBS]
    for worker in workers:
        worker.start()
    rng, sessions = random.Random(seed), []
    while any(worker.is_alive() for worker in workers):
        memory = {"memory": len(sessions) % 2 == 0, "memory_interval": 1 << rng.randrange(15, 21)}
        with profcore.profile("long", enabled=True, rate=RATE, **memory) as session:
            recording.set()
            time.sleep(rng.uniform(0, min(seconds, 8)))
            recording.clear()
        sessions.append(session)
        time.sleep(rng.choice([0, 0.1]))
    return sessions


def resident_mb():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def holdings():
    with open("/proc/self/timers" if os.path.exists("/proc/self/timers") else os.devnull) as file:
        timers = file.read().count("ID:")
    with open("/proc/self/maps") as file:
        events = file.read().count("perf_event")
    descriptors, threads = (len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task"))
    return {"descriptors": descriptors, "threads": threads, "timers": timers, "events": events}


def find_leaks(before):
    deadline = time.monotonic() + 10  # The kernel lists a joined thread a moment longer.
    while holdings() != before and time.monotonic() < deadline:
        time.sleep(0.01)
    if holdings() != before:
        yield f"leak: {before} became {holdings()}"
    try:
        yield f"a child is left: {os.waitpid(-1, os.WNOHANG)}"
    except ChildProcessError:
        return


def main(seed, seconds):
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
    sys.setrecursionlimit(10_000)
    sys.setswitchinterval(0.001)
    threading.stack_size(8 << 20)
    done, faults, before = collections.Counter(), [], holdings()

    sessions = churn(f"{seed} warm-up", seconds * 0.1, done, faults)
    warm_mb = resident_mb()
    sessions += churn(seed, seconds * 0.9, done, faults)
    growth_mb = resident_mb() - warm_mb
    if growth_mb > GROWTH_MAX_MB:
        faults.append(f"memory grew by {growth_mb:.0f} MB")

    profiles = [session.profile for session in sessions]
    samples = sum(len(profile.samples) for profile in profiles)
    notices = collections.Counter()
    for profile in profiles:
        for diagnostic in profile.diagnostics:
            notices[diagnostic.code] += diagnostic.count
    events = (profile.event("allocated") for profile in profiles if profile.events)
    done["sampled blocks"] = sum(len(event.samples) for event in events)
    profcore.shutdown()
    faults += find_leaks(before)
    counts = {"samples": samples, "growth_mb": round(growth_mb), "done": done, "notices": notices}
    print(json.dumps(counts | {"faults": faults}))


if __name__ == "__main__":
    main(sys.argv[2], float(sys.argv[3]))
