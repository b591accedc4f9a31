"""What the viewer is given: JSON with packed columns, which `viewer/data.js` reads."""

from __future__ import annotations

from array import array
from collections.abc import Hashable, Sequence
from math import isqrt

from attrs import evolve

from profcore.formats.html.memory import memory_tracks
from profcore.formats.html.packing import Data, Packed, records, shown, shown_if_any
from profcore.formats.html.stacks import Sources, stacks_data
from profcore.model.context import GIL_HOLDER, telling_labels
from profcore.model.heap import heap_levels, without_heap
from profcore.model.recount import recounted
from profcore.model.series import Series, Unit
from profcore.model.tables import Tables, TablesBuilder
from profcore.model.trim import copy_series, trimmed
from profcore.model.values import Process
from profcore.views.idle import idle_threads, thread_of
from profcore.views.memory import peak_rss_text
from profcore.views.noise import DEVIATIONS, LONGEST_WAIT_STEP_NS, shared_blocks, variances_beside
from profcore.views.quality import Quality, file_faults, quality_of
from profcore.views.sums import Sums, sums_of
from profcore.views.text import plural, printable
from profcore.views.units import heading

_MESSAGES_OF_A_CODE = 5


def profile_data(tables: Tables) -> Data:
    heaps = heap_levels(tables)
    tables, sums, leaves = _without_unused(without_heap(tables))
    threads = _thread_indexes(tables)
    sleepers = idle_threads(tables, *sums)
    counted = tables
    if tables.mode == "mixed":  # The figures are those of the text report.
        counted = recounted(tables.counted())
        sums = sums_of(counted)
    quality, facts = quality_of(counted, sums), _facts(counted, sums)
    del sums  # Folding the stacks needs its memory.
    idle = [index for (process, tid, _), index in threads.items() if (process.id, tid) in sleepers]
    origin, end = _span(tables)
    series = [_series(tables.samples, origin) | {"idle": idle}]
    series += [_series(other, origin) for other in tables.series[1:] if other or other.is_event]
    return {
        "title": _title(tables),
        "facts": facts,
        "mode": tables.mode,
        "series": series,
        "extent": end - origin,
        "memory": memory_tracks(tables, heaps, _positions(tables, threads), origin),
        "quality": {
            "summary": _summary(quality),
            "warnings": len(quality.problems),
            "lines": [
                "These figures are for the whole profile, whatever the filters.",
                *_explanation(quality),
            ],
        },
        **stacks_data(tables, leaves, source=tables.sources),
        **_who_and_when(tables, threads, origin),
    }


def _without_unused(tables: Tables) -> tuple[Tables, Sums, set[int]]:
    """With their sums and leaves. A file that was loaded whole is spared a copy of its samples."""
    if len(tables.samples) > len(tables.node_frame):
        sums, others = sums_of(tables), tables.series[1:]
        leaves = set().union(*sums.by_stack.values(), *(series.stack for series in others))
        contexts = set(sums.by_context).union(*(series.context for series in others))
        if (
            len(contexts) == len(tables.contexts)
            and len(set(tables.node_frame)) == len(tables.frames) == len(set(tables.frames))
            and len(tables.nodes_under(leaves)) == len(tables.node_frame)
        ):
            return tables, sums, leaves
    tables = trimmed(tables)
    return tables, sums_of(tables), tables.leaves()


def comparison_data(before: Tables, after: Tables) -> Data:
    """Each has one series."""
    before, after, builder = trimmed(before), trimmed(after), TablesBuilder()
    (newer,), (older,) = copy_series(after, builder), copy_series(before, builder)
    both = evolve(builder.tables(), series=(newer, older))
    origin, _ = _span(both)
    shared = shared_blocks(before, after)
    # A hint about one profile's mode would mislead where only running time is compared.
    sides = {
        side: evolve(quality_of(tables), hints=())
        for side, tables in (("Before", before), ("After", after))
    }
    lines = [
        f"{side}: {line}"
        for side, quality in sides.items()
        for line in (_summary(quality), *_explanation(quality))
    ]
    warnings = sum(len(quality.problems) for quality in sides.values())
    return {
        "title": " → ".join(dict.fromkeys(map(_title, (before, after)))),
        "facts": ["Comparison", heading(after)],
        "mode": after.mode,
        "series": [_series(newer, origin) | _deviations(after, shared)],
        "baseline": _series(older, origin) | _deviations(before, shared),
        "noise": {"deviations": DEVIATIONS, "longestWaitStep": LONGEST_WAIT_STEP_NS},
        "quality": {
            "summary": " · ".join(
                f"{plural(quality.samples, 'sample')} {side.lower()}"
                for side, quality in sides.items()
            ),
            "warnings": warnings,
            "lines": lines,
        },
        **stacks_data(both, both.leaves(), source=_public(after), sourceBefore=_public(before)),
        **_who_and_when(both, _thread_indexes(both), origin),
    }


def _public(tables: Tables) -> Sources:
    """A comparison's file is not kept to its owner, so it holds no text that is."""
    return {f: texts for f, texts in tables.sources.items() if f not in tables.private_sources}


def _deviations(tables: Tables, shared: set[Hashable]) -> Data:
    """For other series, the page works them out from the weights."""
    if not tables.samples.extra:
        return {}
    each = (min(isqrt(variance), 2**62) for variance in variances_beside(tables, shared))
    return {"deviation": Packed(array("q", each)).data()}


def _span(tables: Tables) -> tuple[int, int]:
    """The start and end of the timeline."""
    times = [time for w in tables.windows for time in (w.start_ns, w.end_ns)]
    times += [time for track in tables.rss for time in (track.time_ns[0], track.time_ns[-1])]
    times += [time for s in tables.series if s for time in (s.time_ns[0] - 1, s.time_ns[-1])]
    if tables.samples and tables.samples.unit is Unit.SECONDS and not tables.windows:
        times.append(tables.samples.time_ns[0] - tables.samples.weight[0])
    return max(min(times, default=0), -(2**63)), max(times, default=0)


def _series(series: Series, origin: int) -> Data:
    return {
        "name": shown(series.name),
        "unit": series.unit,
        "idle": [],
        "time": Packed(series.time_ns, origin),
        "weight": Packed(series.weight),
        "stack": Packed(series.stack),
        "context": Packed(series.context),
    }


_Thread = tuple[Process, int, str]


def _thread_indexes(tables: Tables) -> dict[_Thread, int]:
    """In the order of the timeline."""
    threads = {(c.process, c.tid, c.thread_name) for c in tables.contexts}
    in_order = sorted(threads, key=lambda t: (t[0].id, t[1] != t[0].pid, t[1], t[2]))
    return {thread: index for index, thread in enumerate(in_order)}


def _processes(tables: Tables, threads: dict[_Thread, int]) -> dict[int, Process]:
    owners = [*tables.processes, *(t[0] for t in threads), *(w.process for w in tables.windows)]
    return {process.id: process for process in owners}


def _positions(tables: Tables, threads: dict[_Thread, int]) -> dict[int, int]:
    return {process_id: index for index, process_id in enumerate(_processes(tables, threads))}


def _who_and_when(tables: Tables, threads: dict[_Thread, int], origin: int) -> Data:
    processes, position = _processes(tables, threads), _positions(tables, threads)
    several_hosts = len({process.host for process in processes.values()}) > 1

    def process_row(process: Process) -> Sequence[object]:
        name = shown(process.worker or _command(process))
        where = f"{shown(process.host)}, " if several_hosts else ""
        parent = None if process.parent_id is None else position.get(process.parent_id)
        tag = f"{where}pid {process.pid}"
        return name, tag, process.pid, shown(process.host), shown_if_any(process.worker), parent

    def thread_row(process: Process, tid: int, name: str) -> Sequence[object]:
        where = f"{shown(process.host)}, " if several_hosts else ""
        where += f"pid {process.pid}, " if len(processes) > 1 else ""
        return shown(name), f"{where}tid {tid}", tid, position[process.id]

    rows = map(process_row, processes.values())
    labels = telling_labels(tables.contexts)
    contexts = (
        (
            threads[c.process, c.tid, c.thread_name],
            c.state,
            [shown_if_any(c.label(name)) for name in labels],
            list(map(str, c.task_scopes)),
            c.caller_tid,
        )
        for c in tables.contexts
    )
    windows = (
        (
            shown_if_any(w.name),
            position[w.process.id],
            w.mode,
            w.start_ns - origin,
            w.end_ns - origin,
            w.calls,
            w.end_ns - w.start_ns + w.folded_ns,
            w.children,
            w.tid,
            # As text, since a token may have more bits than a JavaScript number.
            None if w.task_scope is None else str(w.task_scope),
        )
        for w in tables.windows
    )
    return {
        "processes": records("name tag pid host worker parent", rows),
        "threads": records("name tag tid process", (thread_row(*thread) for thread in threads)),
        "labels": ["GIL holder" if name == GIL_HOLDER else shown(name) for name in labels],
        "contexts": records("thread state labels taskScopes callerTid", contexts),
        "windows": records(
            "name process mode start end calls elapsed children tid taskScope", windows
        ),
    }


def _command(process: Process) -> str:
    program, space, arguments = process.command.partition(" ")
    return program.rpartition("/")[2] + space + arguments


def _title(tables: Tables) -> str:
    names = {window.name for window in tables.windows}
    if len(names) == 1 and (name := names.pop()):
        return shown(name)
    processes = tables.processes or [context.process for context in tables.contexts]
    return shown(_command(processes[0])) if processes else "Profile"


def _facts(tables: Tables, sums: Sums) -> list[str]:
    contexts = [tables.contexts[index] for index in sums.by_context]
    processes = {context.process for context in contexts}
    counts = {
        "host": len({process.host for process in processes}),
        "process": len(processes),
        "thread": len(set(map(thread_of, contexts))),
    }
    is_mixed = tables.mode == "mixed" and not tables.samples.is_event
    return [
        "CPU and wall time" if is_mixed else heading(tables),
        *([f"{_seconds(tables.duration_ns)} elapsed"] if tables.windows else []),
        *(plural(count, noun) for noun, count in counts.items() if count > 1),
        *([f"peak RSS {peak}"] if (peak := peak_rss_text(tables)) else []),
        *file_faults(tables),
    ]


def _seconds(ns: int) -> str:
    return f"{ns / 1e9:,.2f} s" if ns >= 10**9 else f"{ns / 1e6:.4g} ms"


def _summary(quality: Quality) -> str:
    return " · ".join(quality.figures())


def _explanation(quality: Quality) -> list[str]:
    lines = []
    for problem in quality.problems:
        weight = f", {_seconds(problem.weight_ns)}" if problem.weight_ns else ""
        messages = [printable(message) for message in problem.messages[:_MESSAGES_OF_A_CODE]]
        if others := len(problem.messages) - len(messages):
            messages.append(f"And {others:,} more: see Profile.diagnostics.")
        lines.append(f"{shown(problem.code)} ({problem.count:,}{weight}): " + "\n".join(messages))
    return [*lines, *quality.hints]
