"""The losses that only perf's part of a profile can have, with their remedies."""

from profcore.analyze.causes import Cause, capture, unwind
from profcore.model.values import Stage

KERNEL_HIDDEN = capture(
    "kernel-hidden",
    "perf may not look into the kernel, so kernel frames, counts inside the kernel and the kernel "
    "time of other programs are missing. kernel.perf_event_paranoid is {paranoia}: set it to 1, or "
    "run with CAP_PERFMON and CAP_SYSLOG.",
)
KERNEL_NAMES_HIDDEN = capture(
    "kernel-hidden",
    "/proc/kallsyms shows this user no addresses, or the machine has restarted since the "
    "recording, so kernel frames have no names. Set kernel.kptr_restrict to 0, or run with "
    "CAP_SYSLOG.",
)
DAMAGED = capture(
    "perf-died",
    "perf's data file {fault}, so some or all of its samples are missing. See that the disk of "
    "TMPDIR has room, and that nothing else changes profcore's directory there.",
)
LOST = capture(
    "samples-lost",
    "perf's buffers overflowed, so some of its samples are missing. Enlarge them or lower its rate "
    "with perf_flags, such as '-m 4M' or '-F 250'.",
)
THREAD_MISSED = capture(
    "thread-not-sampled",
    "perf missed a thread that was born while it attached, or a child of such a thread. Its time "
    "is in the profile, but without kernel frames or counters. Open the window before or after "
    "starting threads, or start perf early with perf_keep=True.",
)
NO_FRAME_POINTERS = unwind(
    "perf followed frame pointers, which {library} does not keep there, so callers are missing. "
    "Use perf_flags='--call-graph dwarf'.",
    "Or build it with -fno-omit-frame-pointer.",
)
NO_RULE = unwind(
    "The stack that perf copied could not be unwound past {library}. Leave that in place "
    "until the profile has been read.",
    "Build it with unwind tables.",
)
NO_UNWINDER = unwind(
    "A spool directory is read without native code, so perf's user stacks have only their leaf. "
    "For their callers, run `perf report -i` on the .data file in that directory.",
)
TRUNCATED = capture(
    "stack-truncated",
    "The stack was deeper than the part that perf copied, so its outermost frames are missing. "
    "Copy more with perf_flags='--call-graph dwarf,65528'.",
)
KERNEL_UNKNOWN = Cause(
    "frames-unknown",
    Stage.UNWIND,
    "[kernel frames unknown] stands for time in the kernel whose frames are not proved to be its "
    "caller's: perf saw too little of them, or several lines make an equal call in quick turns. "
    "Run that code for longer, or by itself.",
)
CALLER_UNKNOWN = Cause(
    "caller-unknown",
    Stage.UNWIND,
    "perf sees no Python frames, and too few samples show who made some of a counter's events, "
    "which stand under [caller unknown]. Run that code for longer, or give it a window of its own.",
)
