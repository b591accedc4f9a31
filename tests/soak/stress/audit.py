"""Compares what a round of faults has delivered with what its program did."""

import collections
import gzip
import math
import pickle
import re
from pathlib import Path

import profcore

RUN = "run.profcore"
_SLACK_NS, _SLACK = 20_000_000, 0.01
"""Weights are settled for half a second at a time, and not at the moment a clock was read."""
_LATE = {"write-failed", "process-cut-short"}
_FALSE_ALARMS = {"analysis-failed", "uncaptured-child"}
_KEPT = re.compile(r"profcore: .*The samples stay in (.*), which profcore.load\(\) reads\.")


class Audit:
    def __init__(self, round_):
        self._round = round_
        self.faults = [event["text"] for event in round_.events if event["event"] == "harm"]
        self.notices = collections.Counter()
        self.times = set()
        """Of all samples that were delivered."""
        self._expected_files = set()
        self._kept = set()
        self._failures = []
        self._workers = {}
        """The first and the last that each thread has told."""
        for event in (event for event in round_.events if "tid" in event):
            self._workers.setdefault((event["pid"], event["tid"]), [event, event])[1] = event
        self._read_stderr()
        self._check_deliveries()
        left = {*round_.tmp.iterdir(), *round_.out.iterdir()} - self._expected_files - self._kept
        self.faults += [f"{path} was left behind" for path in sorted(left)]

    def _read_stderr(self):
        for line in self._round.stderr().splitlines():
            if (kept := _KEPT.fullmatch(line)) and self._round.may_fail:
                self._failures.append(line)
                self._kept.update(map(Path, kept[1].split(" and ")))
            elif line != f"profcore: saved {self._round.out / RUN}":
                self.faults.append(f"stderr: {line}")

    def _when(self, event, block=None):
        events = (e for e in self._round.events if (e["event"], e.get("block")) == (event, block))
        return next((e["ns"] for e in events), math.inf)

    def _check_deliveries(self):
        opened = [event["block"] for event in self._round.events if event["event"] == "opened"]
        for number in opened:
            output, session = map(self._round.blocks[number].get, ("output", "session"))
            due_ns = self._when("closing", number)
            if output:
                self._check_file(Path(output), [number], due_ns)
            if session and self._when("closed", number) < math.inf:
                profile = pickle.loads(Path(session).read_bytes())
                self._check(f"session {number}", [profile], [number], due_ns)
        if self._round.gate:
            self._check_file(self._round.out / RUN, opened, self._when("exiting"))

    def _check_file(self, path, blocks, due_ns):
        self._expected_files.add(path)
        what = "the profile could not be saved" if path.name == RUN else str(path)
        said = [line for line in self._failures if what in line]
        if path.exists() and path.suffix == ".pprof":
            if b"nanoseconds" not in gzip.decompress(path.read_bytes()):
                self.faults.append(f"{path.name} is no pprof file")
        elif path.exists():
            self._check(path.name, [profcore.load(path)], blocks, due_ns)
        elif said:
            places = _KEPT.fullmatch(said[0])[1].split(" and ")
            self._check(f"what is kept of {path.name}", map(profcore.load, places), blocks, due_ns)
        else:
            self.faults.append(f"{path.name} is missing, and nothing says so")

    def _check(self, name, profiles, blocks, due_ns):
        """The profiles together must hold all of those blocks."""
        threads, codes = collections.defaultdict(dict), set()
        for profile in profiles:
            tables, twice = profile._tables, 0
            rows = collections.defaultdict(dict)
            owners = [rows[context.process.pid, context.tid] for context in tables.contexts]
            series = tables.samples
            for time_ns, weight_ns, _, context in zip(*series.columns, strict=True):
                twice += time_ns in owners[context]
                owners[context][time_ns] = weight_ns
            if twice:
                self.faults.append(f"{name} has {twice} samples twice")
            for thread, weights in rows.items():
                threads[thread] |= weights
            codes.update(diagnostic.code for diagnostic in profile.diagnostics)
        self.notices.update(codes)
        for code in codes & _FALSE_ALARMS - self._round.excuses:
            self.faults.append(f"{name} reports {code}")
        self.times.update(*threads.values())
        # Samples that come after the delivery cannot be in it, but it must say so.
        seen_by_ns = due_ns if codes & _LATE else math.inf
        for thread, (first, last) in self._workers.items():
            if first["block"] in blocks:
                found = self._check_thread(threads[thread], first, last, codes, seen_by_ns)
                where = f"{name}, block {first['block']}, thread {thread}"
                self.faults += [f"{where}: {fault}; {sorted(codes)}" for fault in found]

    def _unreported_ns(self, missed):
        """What `uncaptured-child` lets pass for the window's other children."""
        return sum(
            10_000_000 + 0.05 * last["cpu_ns"]
            for _, last in self._workers.values()
            if last.get("is_child") and last["block"] == missed["block"] and last is not missed
        )

    def _check_thread(self, weights, first, last, codes, seen_by_ns):
        round_ = self._round
        end_ns = last["ns"] if last.get("is_last") else math.inf
        if (
            lost := round_.witness.times(first["tid"], first["ns"], end_ns, seen_by_ns)
            - weights.keys()
        ):
            span = " to ".join(map(round_.age, (min(lost), max(lost))))
            yield f"{len(lost)} spooled samples are lost, from {span}"
        used_ns, until_ns = last.get("cpu_ns", 0), last["ns"] + round_.witness.epoch_ns
        weight_ns = sum(weight for time_ns, weight in weights.items() if time_ns <= until_ns)
        excuses = round_.excuses & codes - (set() if last.get("is_child") else {"uncaptured-child"})
        slack_ns = _SLACK_NS + _SLACK * used_ns
        if not weights and last.get("is_child") and "uncaptured-child" in round_.excuses:
            slack_ns += self._unreported_ns(last)
        if weight_ns > used_ns + slack_ns or (weight_ns < used_ns - slack_ns and not excuses):
            yield f"{weight_ns / 1e9:.3f} s where its clock has {used_ns / 1e9:.3f} s"
