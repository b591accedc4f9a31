"""The records of a spool file. `_native/spool/spool.h` explains those that the collector writes."""

from struct import Struct

MAGIC = 0x52C0F0A5
HEADER = Struct("<4I")

SAMPLES, NODES, FRAMES, CODE, MODULE, THREAD, NOTICE, TASK, BYTECODE = range(1, 10)
WINDOW, THREAD_NAME, METADATA, TASK_SCOPE = range(16, 20)

SAMPLE = Struct("<3q2Q2I3H2x")
"""time_ns, cpu_ns, amount, detail, task, node, thread, kind, lost, throttled"""
EVENT, KERNEL, TIMER, TIMER_KERNEL, WAITING, GIL, BEGIN, END, MISSED, AWAIT, STEP = range(11)
SCOPE_BITS = 24
SCOPE_MASK = (1 << SCOPE_BITS) - 1

NODE = Struct("<3I")
FRAME = Struct("<2I2Q")
PYTHON_FRAME, NATIVE_FRAME, NOTE_FRAME = range(3)
(
    SP_OUTSIDE,
    TRUNCATED,
    NO_RULE,
    REGISTER,
    BAD_STEP,
    PYTHON_UNREADABLE,
    GARBAGE_COLLECTION,
    RUNNABLE,
    NO_PYTHON,
    STATE_UNREADABLE,
    NO_FRAME_POINTER,
) = range(11)

CODE_HEAD = Struct("<4I")
BYTECODE_HEAD = Struct("<Q2I")
MODULE_HEAD = Struct("<I2H32s3q")
INTERPRETER, OURS, HAS_COPY, LOST = 1, 2, 4, 8
THREAD_HEAD = Struct("<2Iq")
NOTICE_BODY = Struct("<4q")
NO_EVENT, NO_TIMER, NO_SIGNAL, UNSEEN_CPU, NO_PROC, DROPPED, OWN_CPU = range(7)
ERRNO_BITS = 16
"""Of a notice's value. Above them stands a count, or one of the next."""
UNTRIED, FILTER, SHARED_TABLE = 1, 2, 3

WINDOW_HEAD = Struct("<11q")
"""The fields of `file.SpooledWindow`, then its name. An open window has the end 0."""
NAMED, WALL, CHILDREN, FOR_RUN, OPTIONS_IGNORED, SOURCE = 1, 2, 4, 8, 16, 32

THREAD_NAME_HEAD = Struct("<2q?")
"""time_ns, tid, whether the thread is ending; then its name."""

TASK_HEAD = Struct("<Q")
TASK_SCOPE_BODY = Struct("<2I")
"""The token of a scope, and that of the one in which it was opened."""
