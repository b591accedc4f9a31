"""`profcore doctor`."""

import os
import re
import signal

from helpers.running import NO_INTERPRETER


def verdicts(text):
    return {
        name.strip(): word
        for word, name in re.findall(r"^  (yes|no ) {2}(.{14})", text, re.MULTILINE)
    }


def test_it_finds_what_works_and_what_killed_runs_left(run):
    source = "profcore.start_profiling(); burn_a(0.3); os.kill(os.getpid(), 9)"
    run(NO_INTERPRETER + source, PROFCORE="1", status=-signal.SIGKILL)
    (spool,) = run.tmp.iterdir()
    done = run.profcore("doctor", PROFCORE_RATE="fast")
    found = verdicts(done.stdout)
    for capability in ("recording", "unwinding", "children", "wall time", "heap", "resident set"):
        assert found.pop(capability) == "yes", done.stdout
    assert found.pop("waiting stacks") == "yes", done.stdout
    assert done.stdout.splitlines()[0].endswith(os.confstr("CS_GNU_LIBC_VERSION"))
    assert set(found) == {"rate", "names", "perf", "kernel stacks"}
    assert "PROFCORE_RATE='fast' is ignored" in done.stderr
    assert f"profcore report {spool}" in done.stdout
    assert list(run.tmp.iterdir()) == [spool] and not any(run.cwd.iterdir())


def test_missing_perf_gets_its_remedy(run):
    text = run.profcore("doctor", PATH=run.cwd).stdout
    assert re.search(r"no +perf .*linux-perf.*no +kernel stacks", text, re.DOTALL), text


def test_it_obeys_a_closed_gate(run):
    assert "PROFCORE=0 forbids" in run.profcore("doctor", PROFCORE="0", status=1).stdout
