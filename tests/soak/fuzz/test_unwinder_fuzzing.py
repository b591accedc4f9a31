from pathlib import Path

from helpers.machine import require


def test_unwinder_survives_its_findings_and_a_short_search(run):
    require("clang")
    result = run.command(Path(__file__).with_name("run"), "2", SEED="1")
    assert result.stderr.count("\nDone ") == 4
