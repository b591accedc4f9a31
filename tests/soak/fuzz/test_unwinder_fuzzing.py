import os
import subprocess
from pathlib import Path

from helpers.machine import require


def test_unwinder_survives_its_findings_and_a_short_search():
    require("clang")
    result = subprocess.run(
        [Path(__file__).with_name("run"), "2"],
        env={**os.environ, "SEED": "1"},
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert result.returncode == 0, result.stderr[-5000:]
    assert result.stderr.count("\nDone ") == 4
