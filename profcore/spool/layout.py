"""The layout of a spool. `_native/spool/layout.h` explains what the collector writes."""

from profcore.options.private_modules import private_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from struct import Struct as Struct
else:
    Struct = private_module("_struct").Struct
StructError: type[Exception] = private_module("_struct").error
"""What these structs raise, in the place of `struct.error`."""

C_FIELDS: dict[str, dict[str, str]] = {}
"""For each struct of that header, the formats of its fields. A test compares the two."""


def _from_c(struct: str, *lines: str) -> Struct:
    """Each line is a format, and the names of the fields that have it."""
    fields = C_FIELDS[struct] = {n: kind for kind, *names in map(str.split, lines) for n in names}
    return Struct("<" + "".join(fields.values()))


PAGE = _from_c(
    "pc_page",
    "8s magic",
    "q ending role rate native frame_pointers_only signals spool_limit memory_interval",
    "q flush_request_ns",
    "128s channels",
    "q process_id wants_reader forked_ns bequeathed_ns heir_of heir_of_wall heir_of_memory",
    "q continuous visited_ns visitor_rate visitor_native visitor_frame_pointers_only",
    "q visitor_memory_interval dump_asked_ns dumped_ns gil_holder",
    "q collector_tid recording flushed_ns written_ns write_errno write_failed_ns",
    "q segment reach_ns dropped dropped_since_ns dropped_until_ns",
    "q inherited_ns adopts_orphans has_keeper readers_started reader_errno",
    "q saving_cpu_ns saved_cpu_ns exit_cpu_ns last_sample_ns processes",
    "q reader_pid keeper_pid reader_rounds reader_flush_ns",
    "I doorbell reader_bell asked answered request_size answer_size",
    "3536s identity",
    "4096x request",
    "24576x answer",
)

MAGIC = 0x52C0F0A5
HEADER = _from_c("pc_record_header", "I magic kind size checksum")

SAMPLES, NODES, FRAMES, CODE, MODULE, THREAD, NOTICE, TASK, BYTECODE = range(1, 10)
OPENING, CLOSING, EVICTIONS, TASK_SCOPE, LABELS, ROUTE, BLOCKS, FREES = range(10, 18)
WINDOW, THREAD_NAME, METADATA = range(32, 35)

OPENING_BODY = _from_c("pc_spooled_opening", "q time_ns time_of_day_ns repeated_size")
CLOSING_BODY = Struct("<q")
EVICTION = _from_c("pc_spooled_eviction", "q since_ns until_ns count segment")

THREAD_KEYS, METADATA_KEYS = 1 << 32, 2 << 32
"""Where the keys of standing records begin. Those of windows are 1 << 62 and above."""

SAMPLE = _from_c(
    "pc_spooled_sample",
    *("q time_ns cpu_ns amount", "Q detail task", "I node thread", "H kind lost throttled"),
    "2x padding",
)
USER, KERNEL, TIMER, TIMER_KERNEL, LOOK, EXTRA_LOOK, WAITING, GIL = range(8)
BEGIN, END, MISSED, AWAIT, STEP, CLOCK, CALLER, CALL_SITE, WORKER = range(8, 17)
DUMP_RUNNING, DUMP_WAITING, DUMP_GIL, DUMP_TASK = range(17, 21)
PYTHON_ONLY, NO_READV = 1, 2
SCOPE_BITS = 24
SCOPE_MASK = (1 << SCOPE_BITS) - 1

BLOCK = _from_c(
    "pc_spooled_block",
    *("q time_ns first_ns weight size", "Q task", "I node thread tid", "H kind thinning"),
)
NEW, SHRUNK, TOUCHED = range(3)
FREE = _from_c("pc_spooled_free", "q time_ns first_ns")

NODE = _from_c("pc_spooled_node", "I id parent frame")
FRAME = _from_c("pc_spooled_frame", "I id kind", "Q owner value")
PYTHON_FRAME, NATIVE_FRAME, NOTE_FRAME, LABELS_FRAME = range(4)
SP_OUTSIDE, TRUNCATED, NO_RULE, REGISTER, BAD_STEP, PYTHON_UNREADABLE = range(6)
GARBAGE_COLLECTION, RUNNABLE, NO_PYTHON, STATE_UNREADABLE, NO_FRAME_POINTER = range(6, 11)
SHORT_CALLS, NO_NATIVE, STALE_COPY, NOT_SAMPLED, JIT_LINE = range(11, 16)

CODE_HEAD = _from_c("pc_spooled_code", "I id first_line name_size is_coroutine")
BYTECODE_HEAD = _from_c("pc_spooled_bytecode", "Q digest", "I code is_rewritten")
MODULE_HEAD = _from_c(
    "pc_spooled_module",
    "I id",
    "H flags build_id_size",
    "32s build_id",
    "q inode size mtime_ns descriptor",
)
INTERPRETER, OURS, LOST, FUNCTION = 1, 2, 4, 8
THREAD_HEAD = _from_c("pc_spooled_thread", "I serial tid", "q since_ns")
NOTICE_BODY = _from_c("pc_spooled_notice", "q since_ns time_ns notice value")
NO_EVENT, NO_TIMER, NO_SIGNAL, UNSEEN_CPU, NO_PROC, DROPPED, OWN_CPU = range(7)
SIGNAL_FREE, NO_KERNEL_TICKS, RATE_LIMIT, RSS, BLOCKS_LOST, FREES_LOST = range(7, 13)
FREES_UNSEEN, HOOK_REMOVED, PYTHON_UNHOOKED, LIBRARY_UNHOOKED = range(13, 17)
TOLD_AHEAD = PYTHON_UNHOOKED, LIBRARY_UNHOOKED
ERRNO_BITS = 16
"""Of a notice's value. Above them stands a count, or one of the next."""
UNTRIED, FILTER, SHARED_TABLE, THROTTLING = range(1, 5)

WINDOW_HEAD = Struct("<11q")
"""The fields of `file.SpooledWindow`, then its name. An open window has the end 0."""
NAMED, WALL, CHILDREN, FOR_RUN, OPTIONS_IGNORED, SOURCE, INHERITED = 1, 2, 4, 8, 16, 32, 64
MEMORY = 256
PART = 128
"""It is no window, but keeps the samples of a part of an open one."""

THREAD_NAME_HEAD = Struct("<2q?")
"""time_ns, tid, whether the thread is ending; then its name."""

TASK_HEAD = Struct("<Q")
TASK_SCOPE_BODY = _from_c("pc_spooled_scope", "I token outer")
LABELS_HEAD = _from_c("pc_spooled_labels", "I id is_folded", "Q request")
ROUTE_HEAD = Struct("<Q")
