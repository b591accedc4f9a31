"""Windows that open and close at awkward moments, and very often."""

import pytest
from helpers.samples import codes
from helpers.tolerances import about

import profcore

RESOURCES = """
def resources():
    '''The collector has a descriptor table of its own, so every thread's is counted.'''
    tasks = os.listdir("/proc/self/task")
    descriptors = sum(len(os.listdir(f"/proc/self/task/{task}/fd")) for task in tasks)
    with open("/proc/self/maps") as maps:
        events = maps.read().count("perf_event")
    timers = 0
    if os.path.exists("/proc/self/timers"):
        with open("/proc/self/timers") as file:
            timers = file.read().count("ID:")
    return dict(threads=len(tasks), descriptors=descriptors, events=events, timers=timers)
"""

AT_EACH_POINT = """
import itertools
def at_each_point(action, step, stride=1):
    '''Repeats `step`, with `action` run at each point in turn where a signal handler can run.'''
    for target in itertools.count(0, stride):
        points = itertools.count()
        def hook(frame, event, argument):
            if event in ("call", "c_return") and next(points) == target:
                action()
        try:
            sys.setprofile(hook)
            step()
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        yield
        if next(points) <= target:
            return
def interrupt():
    raise KeyboardInterrupt
def nest():
    with profcore.profile(enabled=True):
        pass
"""


def test_two_thousand_windows_leave_as_much_behind_as_one(run):
    result = run(
        RESOURCES
        + """
import gc, re, signal
library, working, stopped = host(), True, threading.Event()
def work():
    while working:
        library.spin(1)
        time.sleep(0.02)
def work_with_signals_blocked():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    work()
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
def cycle(count):
    for number in range(count):
        # Another rate has every timer made anew.
        assert profcore.start_profiling(enabled=True, rate=10_000 - number // 20 % 2)
        assert profcore.stop_profiling() is not None
def once_idle():
    for _ in range(500):
        time.sleep(0.1)
        if not (now := resources())["timers"] and now["events"] <= 1:  # One wakes the collector.
            break
    time.sleep(0.1)
    # The ring's pages are left out: their number is fixed, and chance decides how many are used.
    with open("/proc/self/smaps") as file:
        areas = re.findall(r"^Anonymous: +(\\d+).*?^VmFlags:(.*?)$", file.read(), re.M | re.S)
    memory = sum(int(kib) for kib, flags in areas if " dc" not in flags) << 10
    return resources(), memory, len(gc.get_objects())
threads = [threading.Thread(target=f) for f in [work] * 8 + [work_with_signals_blocked]]
[thread.start() for thread in threads]
cycle(1)
first = once_idle()
cycle(2000)
hand_over(first=first, last=once_idle())
working = False
[thread.join() for thread in threads]
"""
    )
    assert result.last[0] == result.first[0]
    assert (
        result.last[1] - result.first[1] < 8 << 20
    )  # The tables of known stacks fill, up to a cap.
    assert result.last[2] - result.first[2] < 500


@pytest.mark.parametrize("attempt", range(3))
def test_the_interpreter_exits_with_a_window_open_and_daemon_threads_at_work(run, attempt):
    result = run(
        """
        def descend(depth):
            return descend(depth - 1) if depth else exec("sum(range(100))")
        def work(number):
            while True:
                with profcore.profile(enabled=number == 0, rate=10_000):
                    descend(50)
                time.sleep(0.002)
        profcore.start_profiling(enabled=True, rate=10_000, output="open.profcore")
        for number in range(8):
            threading.Thread(target=work, args=[number], daemon=True).start()
        time.sleep(0.1)
        """
    )
    assert result.stderr == ""
    assert "descend" in profcore.load(run.cwd / "open.profcore")
    assert not list(run.tmp.iterdir())


SPINNING = """
    def descend(depth):
        return descend(depth - 1) if depth else exec("sum(range(100))")
    def work():
        while True:
            descend(50)
    @profcore.profile(output="calls.txt")
    def decorated():
        burn_a(0.05)
    decorated()
    profcore.start_profiling(output="open.profcore")
    for _ in range({threads}):
        threading.Thread(target=work, daemon=True).start()
    time.sleep(0.2)
    sys.addaudithook(lambda event, args: event == "import" and args[0] == "attrs" and print("here"))
    """


@pytest.mark.core
@pytest.mark.parametrize("setup", ["", "import signal; signal.signal(17, signal.SIG_IGN)"])
def test_exit_does_not_queue_for_the_gil_behind_spinning_daemon_threads(run, setup):
    result = run(f"\n    {setup}{SPINNING.format(threads=8)}", PROFCORE="1")
    path = run.cwd / f"profcore-program1-{result.pid}.profcore"
    assert (result.stdout, result.stderr) == ("", f"profcore: saved {path}\n")
    assert "descend" in profcore.load(path) and "descend" in profcore.load(
        run.cwd / "open.profcore"
    )
    assert "burn_a" in (run.cwd / "calls.txt").read_text()
    assert not list(run.tmp.iterdir())


def test_an_output_that_leads_to_stderr_is_written_there_beside_spinning_threads(run):
    (run.cwd / "calls.txt").symlink_to("/dev/stderr")
    assert "burn_a" in run(SPINNING.format(threads=1), PROFCORE="1").stderr


@pytest.mark.parametrize("outlived", [False, True])
def test_a_child_forked_from_a_thread_ends_with_its_last_thread(run, outlived):
    result = run.record(
        "thread = threading.Thread(target=fork); thread.start(); thread.join()",
        setup=f"""
        import ctypes
        def fork():
            if child := os.fork():
                killer = threading.Timer(30, os.kill, (child, 9))
                killer.start()
                hand_over(status=os.waitpid(child, 0)[1])
                return killer.cancel()
            ctypes.CDLL(None).printf(b"buffered by C")
            if {outlived}:
                threading.Thread(target=burn_child, args=[0.3]).start()
            else:
                burn_child(0.3)
        """,
        PYTHONUNBUFFERED="",
    )
    assert (result.status, result.stdout) == (0, "buffered by C")
    assert result.profile.total_seconds("burn_child") > 0.15
    assert "process-cut-short" not in codes(result.profile)


@pytest.mark.parametrize("action", ["interrupt", "nest", "profcore.shutdown"])
def test_a_signal_handler_may_run_at_any_point_of_a_windows_life(run, action):
    result = run(
        RESOURCES
        + AT_EACH_POINT
        + f"""
def whole_life():
    nest()
    nest()
    profcore.shutdown()
sys.frozen = True  # A reader for each of a thousand lives would take minutes.
before, exits = resources(), os._exit
whole_life()
points = 0
for _ in at_each_point({action}, whole_life):
    points += 1
    with profcore.profile(enabled=True) as session:
        assert profcore.is_profiling(), points
    del session
    profcore.shutdown()
    assert not profcore.is_profiling()
del sys.frozen
with profcore.profile(enabled=True) as session:
    burn_a(0.1)
hand_over(profile=session.profile, points=points)
profcore.shutdown()
time.sleep(0.1)
hand_over(threads=resources()["threads"], restored=os._exit is exits)
""",
    )
    assert result.points > 200
    assert (result.stderr, result.threads, result.restored) == ("", 1, True)
    assert result.profile.total_seconds("burn_a") == about(0.1)


@pytest.mark.parametrize("action", ["interrupt", "ask"])
def test_a_signal_handler_may_run_at_any_point_of_a_request(run, action):
    result = run(
        AT_EACH_POINT
        + f"""
def ask():
    assert profcore.snapshot().windows[0].name in ("outer", "inner")
def save():
    with profcore.profile("inner", enabled=True, output="out.profcore"):
        pass
profcore.start_profiling("outer", enabled=True, native=False, source=False)
ask()
points = 0
for _ in at_each_point({action}, save, stride=13):
    points += 1
    while profcore.snapshot().windows[0].name == "inner":  # as with any context manager
        sys.modules["profcore.record.process"].newest_window().close()
hand_over(points=points)
""",
    )
    assert (result.points > 30, result.stderr) == (True, "")
    assert [window.name for window in profcore.load(run.cwd / "out.profcore").windows] == ["inner"]
    assert [path.name for path in (*run.cwd.glob("[!.]*"), *run.tmp.iterdir())] == ["out.profcore"]


def test_an_interrupted_window_never_leaves_the_timers_running_unseen(run):
    result = run(
        AT_EACH_POINT
        + """
from profcore.record import process
def leaving():
    # How many points an opening has depends on the clock, so these count from the block's end.
    hook = sys.getprofile()
    sys.setprofile(None)
    with profcore.profile(enabled=True):
        sys.setprofile(hook)
def note_and_interrupt():
    places.append(sys._getframe(2).f_code.co_name)
    interrupt()
nest()
places, left_open = [], []
for step in nest, leaving:
    for _ in at_each_point(note_and_interrupt, step):
        if profcore.is_profiling():
            left_open.append((step.__name__, places[-1]))
            process.newest_window().close()
        assert not any(channel.open for channel in process._recorder.page.channels)
hand_over(left_open=left_open, points=len(places))
"""
    )
    assert result.points > 40
    # As with any context manager, the very entry of __exit__ cannot be guarded.
    assert {place for _, place in result.left_open} == {"__exit__"}
    assert result.left_open.count(("leaving", "__exit__")) == 1
