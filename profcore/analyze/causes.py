"""Every reason for a loss in a profile, with its remedy. docs/troubleshooting.md says more."""

from __future__ import annotations

from typing import NamedTuple

from profcore.errors import reason
from profcore.model.values import Stage
from profcore.symbols.origins import Origin, origin_of


class Cause(NamedTuple):
    code: str
    stage: Stage
    message: str
    """`{library}` stands for the library at fault."""
    if_own: str = ""
    """A remedy that only one who builds the library can follow."""
    otherwise: str = ""

    def message_for(self, library: str | None) -> str:
        is_own = self.if_own and library and origin_of(library) is Origin.OWN
        remedy = self.if_own if is_own else self.otherwise
        return f"{self.message} {remedy}".rstrip().replace(
            "{library}", library or "anonymous memory"
        )

    def saying(self, **fields: object) -> Cause:
        return self._replace(message=self.message.format(**fields))


def capture(code: str, message: str) -> Cause:
    return Cause(code, Stage.CAPTURE, message)


def unwind(message: str, if_own: str = "", otherwise: str = "") -> Cause:
    return Cause("unwind-failed", Stage.UNWIND, message, if_own, otherwise)


_PUBLISHERS_TO_MEND = (
    "Only its publisher can change that. The Python frames are whole, and show where the time went."
)


ANALYSIS_FAILED = "analysis-failed"


def failed_analysis(directory: str, error: Exception) -> Cause:
    remedy = "with more memory" if isinstance(error, MemoryError) else "and report this as a bug"
    return capture(
        "analysis-failed",
        f"Samples could not be analysed: {reason(error)}. Read {directory} with "
        f"profcore.load(), {remedy}.",
    )


SP_OUTSIDE = capture(
    "sp-outside-stack",
    "The thread ran on a stack that is not its own (a coroutine library's, a signal stack or a "
    "debugger's), so only the leaf and the Python frames were kept. For the native callers, run "
    "that code on an ordinary thread.",
)
TRUNCATED = capture(
    "stack-truncated",
    "The stack was deeper than 1 MiB or 16,384 Python frames, so its outermost frames are "
    "missing. Profile a shallower case, or use native=False if the Python frames are enough.",
)
PYTHON_UNREADABLE = capture(
    "python-frames-unreadable",
    "The interpreter's frames could not be followed, so only native ones were kept. If that is "
    "true of every sample, rebuild profcore with this very interpreter or, if the program loads "
    "libpython 3.15 or later by dlopen, name that library in LD_PRELOAD. Otherwise a library "
    "replaces the evaluator or switches stacks there.",
)
STATE_UNREADABLE = capture(
    "thread-not-sampled",
    "/proc/self/task/*/syscall could not be read, so waiting threads have Python frames alone "
    "and waiting for the GIL is not told apart. Mount /proc, and keep the process dumpable "
    "(it is not after a change of user).",
)
TASKS_NOT_FOLLOWED = capture(
    "python-frames-unreadable",
    "This interpreter's asyncio is not built as profcore expects, so samples have no task and "
    "tasks() is empty. Rebuild profcore with this very interpreter, or upgrade it.",
)
DAMAGED = capture(
    "samples-lost",
    "Records of the spool were damaged, and what they held is missing. Check the disk, or set "
    "TMPDIR to another one.",
)
RING_FULL = capture(
    "samples-lost",
    "The collector fell behind, so samples were dropped and their time went to the thread's next "
    "one. Lower the rate, or leave a processor free.",
)
THROTTLED = capture(
    "rate-reduced",
    "Sampling would have taken more than a quarter of the thread's time, so samples were skipped "
    "and their time went to the next one. Lower the rate.",
)
NO_EVENT = capture(
    "rate-reduced",
    "{cause}, so threads were sampled at the kernel's tick, commonly 250 Hz. Totals are still "
    "true, but a loop in step with the tick can skew shares. {remedy}",
)
RATE_LIMIT = capture(
    "rate-reduced",
    "kernel.perf_event_max_sample_rate, which the kernel may lower by itself, keeps the rate below "
    "the one asked for. Raise that limit, or lower the rate.",
)
_FROM_OUTSIDE = (
    "Threads were sampled from profcore's own, which sees neither native frames nor whom a "
    "library's threads work for, misses the shortest calls and takes up to a twelfth of a core."
)
NO_SAFE_SIGNAL = capture(
    "frames-unknown",
    "{cause}, and no timer could stand in: under gVisor, and before Linux 5.9 (5.16 on Arm), its "
    f"signal breaks system calls. {_FROM_OUTSIDE} {{remedy}} If the program retries every call "
    "that fails with EINTR or comes short, PROFCORE_SIGNALS=all uses the timer.",
)
SIGNALS_OFF = capture(
    "frames-unknown", f"PROFCORE_SIGNALS=none forbids signals. {_FROM_OUTSIDE} Unset it."
)
NO_SIGNAL = capture(
    "frames-unknown",
    f"The program replaced profcore's handlers of both SIGURG and SIGWINCH. {_FROM_OUTSIDE} "
    "Install those handlers before the first window.",
)
NO_KERNEL_TICKS = capture(
    "frames-unknown",
    "No signal was sent in the kernel, so kernel time was placed only on Python lines that had "
    "much of it, and the rest is charged to the thread's other samples. If the program retries "
    "every call that fails with EINTR or comes short, PROFCORE_SIGNALS=all places all of it.",
)
NO_NATIVE = capture(
    "frames-unknown",
    "Time that no signal showed was placed from outside the thread, so it has Python frames alone. "
    "On aarch64 that is all time in the kernel, and perf=True shows more of it. Elsewhere the "
    "kernel's ticks miss time on an overloaded machine and in a loop that runs in step with them. "
    "Leave a processor free, or change the loop's pace a little.",
)
STALE_COPY = capture(
    "frames-unknown",
    "A very deep stack changed where its copy took it to be the same, so a few samples have Python "
    "frames alone. Nothing needs doing: the thread's next samples were checked in full.",
)
SHORT_CALLS = capture(
    "frames-unknown",
    "Some calls returned while their frames were read from outside the thread, so only their "
    "callers are known. Allow perf events to see them.",
)
_NO_CALLER = "Threads of libraries worked, and their time is under no Python line."
CALLERS_NEED_NATIVE = capture(
    "caller-unknown", f"{_NO_CALLER} To find their callers, record with native=True."
)
CALLERS_REFUSED = capture(
    "caller-unknown",
    f"{_NO_CALLER} Finding their callers needs process_vm_readv: allow that in the seccomp "
    "profile, and give those threads no filter of their own.",
)
NO_TIMER = capture(
    "thread-not-sampled",
    "A timer was refused ({reason}), so some time has no native frames, or is charged to the "
    "thread's other samples. Raise RLIMIT_SIGPENDING (ulimit -i), or allow timer_create.",
)
NO_PROC = capture(
    "thread-not-sampled",
    "/proc is missing or another pid namespace's, so threads that C code had started could not "
    "be found. Mount /proc.",
)
BLOCKED = capture(
    "thread-not-sampled",
    "A thread used CPU time while it blocked profcore's signal. If the thread is yours, leave "
    "SIGURG unblocked there.",
)
FOUND_LATE = capture(
    "thread-not-sampled",
    "A thread used CPU time before its sampling could begin. Reuse threads, or leave a processor "
    "free for profcore's collector.",
)
TOO_SHORT = capture(
    "thread-not-sampled",
    "Threads ended before their first sample. Raise the rate, or reuse threads.",
)
STARTUP = capture(
    "thread-not-sampled",
    "A new interpreter is sampled only once it has loaded profcore; the time before that is "
    "shown as [interpreter start-up]. To see into it, use perf=True.",
)
TEARDOWN = capture(
    "thread-not-sampled",
    "Child processes used CPU time after their exit handlers, to free their interpreter. None of "
    "the program's work is missing; os._exit skips that.",
)
CUT_SHORT = capture(
    "process-cut-short",
    "The process was killed or crashed, so its last 10 to 40 ms are missing. To keep them, let "
    "it exit by itself: close() and join() a pool instead of terminating it.",
)
FROZEN = capture(
    "process-cut-short",
    "The process did not hand in its latest samples within a second. It may be stopped or "
    "starved: let it run before the profile is read.",
)
UNCAPTURED = capture(
    "uncaptured-child",
    "Child processes used {seconds:.2f} s of CPU time that nothing captured: they are not Python, "
    "lack profcore or its PROFCORE_RUN variable, or started before they could join. Install "
    "profcore for their interpreter, set PROFCORE=1 before the program starts, or use perf=True "
    "for programs that are not Python.",
)
LABELS_FOLDED = capture(
    "labels-folded",
    "A sample keeps 16 labels, 64 bytes of a name and 256 of a value. Later labels were left out, "
    "and longer text ends in an ellipsis. Use fewer or shorter ones.",
)
VALUES_FOLDED = capture(
    "labels-folded",
    "The label {name} took over {limit:,} values in an hour, so the servers got the others as "
    "[other]. Files keep them all. Give labels values that repeat.",
)
NAMES_LEFT_OUT = capture(
    "labels-folded",
    "Labels took over {limit} names in an hour, so the others were left out of what the servers "
    "got. Files keep them all. Put what varies into a label's value.",
)
NOT_PUSHED = capture(
    "push-failed",
    "Earlier profiles did not reach {server}: {reason}. The files have them all.",
)
NOT_SAVED = capture("write-failed", "Earlier intervals have no file: {reason}.")
OPTIONS_IGNORED = capture(
    "options-ignored",
    "A window asked for another rate, native, unwind or signals than the one that was already "
    "open, which records at {rate} Hz. Give overlapping windows the same options.",
)
WRITE_FAILED = capture(
    "write-failed",
    "The spool could not be written ({reason}). The samples since then are missing: up to 4 MB of "
    "them wait in memory until there is room. Free some space, or set TMPDIR to another disk.",
)
DROPPED = capture(
    "write-failed",
    "The spool could not be written ({reason}), and samples beyond the 4 MB that wait in memory "
    "were dropped. Free some space, or set TMPDIR to another disk.",
)
NO_COLLECTOR = capture(
    "thread-not-sampled",
    "The process entered namespaces in which profcore cannot go on (after CLONE_NEWPID, no thread "
    "can start), so sampling ended there. Start recording in the child that it forks next.",
)
SPOOL_LIMIT = capture(
    "samples-lost",
    "The process's spool reached its limit, and its oldest samples were deleted. Raise "
    "PROFCORE_SPOOL_LIMIT_MB, or lower the rate.",
)
DELIVERED = capture(
    "samples-lost",
    "The earlier samples had left the spool for a file. Read them there: it is the run's file or "
    "the window's output, with .partial after its name if it was never finished.",
)
VANISHED = capture(
    "samples-lost",
    "A part of the spool was deleted just before it was read, at its limit or by another program. "
    "Raise PROFCORE_SPOOL_LIMIT_MB, or set TMPDIR to a directory that nothing cleans.",
)
PARTIAL_LOST = capture(
    "samples-lost",
    "The reader process was replaced, and the new one could not go on with {path}, which was "
    "removed or is another user's. It has the earlier samples: if it is there, merge the two.",
)
NO_RULE = unwind(
    "Code in {library} has neither unwind tables nor frame pointers that lead to its caller, so "
    "native callers are missing.",
    "Build it with -fasynchronous-unwind-tables.",
    _PUBLISHERS_TO_MEND,
)
NO_FRAME_POINTER = unwind(
    'unwind="fp" follows frame pointers, which {library} does not keep there, so native callers '
    'are missing. Use the default, unwind="auto".',
    "Or build it with -fno-omit-frame-pointer.",
)
REGISTER = unwind(
    "A frame in {library} needs a register that the kernel does not show for a waiting thread, "
    "so its native callers are missing. The Python frames are whole; CPU mode has the rest."
)
BAD_STEP = unwind(
    "The unwind rule of a frame in {library} led nowhere, so native callers are missing.",
    "Give its assembly correct .cfi directives.",
    _PUBLISHERS_TO_MEND,
)
HEAP_INCOMPLETE = "heap-incomplete"
_FALSE_LEAKS = "Some blocks may show as live though they were freed."
BLOCKS_LOST = capture(
    HEAP_INCOMPLETE,
    "Samples of the heap found no room, as the collector was held up or the disk was full, so all "
    "amounts are too low. Raise memory_interval, or make room in TMPDIR.",
)
FREES_LOST = capture(
    HEAP_INCOMPLETE,
    f"Frees found no room, as the collector was held up. {_FALSE_LEAKS} Raise memory_interval.",
)
FREES_GONE = capture(
    HEAP_INCOMPLETE,
    f"A part of the spool was deleted or damaged, with the frees in it. {_FALSE_LEAKS} The other "
    "diagnostics give the cause.",
)
FREES_UNSEEN = capture(
    HEAP_INCOMPLETE,
    "Blocks were freed past the hooks, as through an address of `free` that was looked up earlier. "
    f"They count until their addresses were used again. {_FALSE_LEAKS} Start recording before the "
    "program looks it up, as with profcore run --memory.",
)
HELD_FORGOTTEN = capture(
    HEAP_INCOMPLETE,
    "The reader was replaced, so `live` and `peak` lack the blocks from before that. Read a span "
    "of time that begins later, or start the program again.",
)
HELD_TWICE = capture(
    HEAP_INCOMPLETE,
    "The time of day was stepped, so the blocks that were live then count twice in a span of time "
    "that reaches across the step. Read a span on one side of it.",
)
HOOK_REMOVED = capture(
    "heap-hook-removed",
    "Another tool replaced the hooks on the allocators, as tracemalloc.stop() does if it was "
    f"started first. {_FALSE_LEAKS} Start and stop that tool inside the window, or outside it.",
)
PYTHON_UNHOOKED = capture(
    "allocator-not-covered",
    "Another tool, such as tracemalloc, has hooks on Python's allocators, which then cannot be "
    "changed from outside. So small objects are missing from the heap. Stop that tool, or open the "
    "window in this process. The event `resident` has them.",
)
LIBRARY_UNHOOKED = capture(
    "allocator-not-covered",
    "{library} has an allocator of its own, or another tool's hooks, so its blocks are missing "
    "from the heap. The event `resident` shows where its memory grew.",
)
LIBRARY_GONE = Cause(
    "library-changed",
    Stage.SYMBOLS,
    "{library} was unloaded and removed or replaced before its first sample was read, so its "
    "frames are offsets in the file. Leave it in place a moment longer.",
)
GENERATED_CODE = Cause(
    "no-symbols",
    Stage.SYMBOLS,
    "Code ran that belongs to no known library. If a JIT compiler made it, have that write "
    "/tmp/perf-PID.map.",
)
JIT_LINE = Cause(
    "line-unknown",
    Stage.SYMBOLS,
    "CPython's JIT was running the function, and keeps no track of its line, so the time counts "
    "for the function alone. profcore finds most such lines on 3.14 and 3.15, from native frames "
    "and the interpreter's symbols. For all lines, run with PYTHON_JIT=0.",
)
