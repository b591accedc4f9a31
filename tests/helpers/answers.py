"""Prints what a profcore makes of the file named, through its public interface alone.

`unit/reading/data/version1_*.json` is its output under profcore 0.1.0, which recorded those files.
"""

import hashlib
import json
import re
import sys

import profcore

FRAME = "kind name named file line library first_line interpreter"
SAMPLE = "time_ns weight_ns pid tid thread_name state complete task"
FIGURES = r"^ *([\d,.]+) .*?([\d.]+%)"
RECORDS = {
    "processes": "id pid parent_pid host command parent_id worker",
    "libraries": "path build_id pids",
    "windows": "name mode start_ns end_ns children tid task_scope calls folded_ns",
    "diagnostics": "code stage count message library weight_ns",
}


def fields(record, names):
    return [getattr(record, name) for name in names.split()]


def digest(profile):
    rows = [(fields(s, SAMPLE), [fields(f, FRAME) for f in s.stack]) for s in profile.samples]
    return [len(rows), hashlib.sha256(json.dumps(rows).encode()).hexdigest()]


def _call_tree(report):
    """Its first figures, without the words around them."""
    return re.findall(FIGURES, report, re.M)[:5]


def answers(profile):
    names = sorted({f.name for s in profile.samples for f in s.stack if f.kind == "python"})
    found = {
        "mode": profile.mode,
        "duration": profile.duration_seconds,
        "total": profile.total_seconds(),
        "samples": digest(profile),
        "tasks": digest(profile.tasks()),
        "events": {name: _call_tree(profile.report(event=name)) for name in profile.events},
        "report": _call_tree(profile.report()),
        "functions": {n: [profile.total_seconds(n), profile.self_seconds(n)] for n in names},
        "by window": [digest(profile.filter(window=w)) for w in profile.windows],
        "by process": [digest(profile.filter(process=p)) for p in profile.processes],
        **{
            key: [fields(r, names) for r in getattr(profile, key)] for key, names in RECORDS.items()
        },
    }
    return json.loads(json.dumps(found))


if __name__ == "__main__":
    print(json.dumps(answers(profcore.load(sys.argv[1]))))
