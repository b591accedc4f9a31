"""What `profcore.start` adds to the start of Python 3.15 or later while the gate is closed.

python benchmarks/start_files.py PYTHON
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[1] / "profcore" / "integrations"
CASES = {
    "Without profcore": "",
    "With a `.start` file that calls a built-in function": "sys:getrecursionlimit",
    "With `profcore.start`": (SOURCES / "profcore.start").read_text(),
}


def cpu_ms(python):
    return sum(os.wait4(os.posix_spawn(python, [python, "-c", "pass"], {}), 0)[2][:2]) * 1e3


with tempfile.TemporaryDirectory() as folder:
    subprocess.run([sys.argv[1], "-m", "venv", "--without-pip", folder], check=True)
    (site,) = Path(folder).glob("lib/*/site-packages")
    shutil.copy(SOURCES / "start_entry.py", site / "_profcore_start.py")
    times = {case: [] for case in CASES}
    for _ in range(101):
        for case, entry in CASES.items():
            (site / "profcore.start").unlink(missing_ok=True)
            if entry:
                (site / "profcore.start").write_text(entry)
            times[case].append(cpu_ms(f"{folder}/bin/python"))
for case, values in times.items():
    print(f"| {case} | {statistics.median(values):.1f} ms |")
