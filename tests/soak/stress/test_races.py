"""The ring and the collector under ThreadSanitizer."""

import os
from pathlib import Path

from helpers.compiling import FIXED_ADDRESSES, compile_program, rebuild, under_sanitizer
from helpers.machine import tool
from helpers.paths import NATIVE

HERE = Path(__file__).resolve().parent
SCALE = int(os.environ.get("TEST_RACE_SCALE", 1))


def test_the_ring_has_no_race(tmp_path):
    flags = ["-O1", "-g", "-fsanitize=thread", "-D_GNU_SOURCE", "-iquote", NATIVE]
    sources = [HERE / "ring.c", NATIVE / "capture/ring.c"]
    ring = compile_program(tmp_path / "ring", *sources, flags=flags, compiler="gcc")
    count = 10_000 * SCALE
    assert int(tool(*FIXED_ADDRESSES, ring, count)) == 4 * count


def test_the_collector_has_no_race(run, tmp_path):
    source = f"""
        def work():
            for _ in range(3):
                exec("def made(): burn(0.002)\\nmade()", dict(burn=burn))
                helper().c_outer(2)
                time.sleep(0.001)
        for turn in range({10 * SCALE}):
            options = dict(rate=(1000, 10_000)[turn % 2], mode=("cpu", "cpu", "wall")[turn % 3])
            with profcore.profile(enabled=True, **options) as session:
                threads = [threading.Thread(target=work) for _ in range(3)]
                for thread in threads: thread.start()
                with profcore.profile(enabled=True, **options):
                    work()
                for thread in threads: thread.join()
            if turn % 10 == 3:
                profcore.shutdown()
        hand_over(profile=session.profile)
        """
    result = run(
        source,
        prefix=under_sanitizer("tsan"),
        PYTHONPATH=rebuild(tmp_path, CC="gcc", CFLAGS="-O1 -g -fsanitize=thread -Wno-tsan"),
        # A suppression matches only while the earlier access's stack is in the history.
        TSAN_OPTIONS=f"history_size=7 suppressions={HERE / 'races.txt'}",
    )
    assert result.stderr == ""
    assert "made" in result.profile
