"""The ring and the collector under ThreadSanitizer."""

import os
import subprocess
from pathlib import Path

from helpers.compiling import rebuild
from helpers.machine import missing, require
from helpers.paths import NATIVE

HERE = Path(__file__).resolve().parent
SCALE = int(os.environ.get("TEST_RACE_SCALE", 1))
# Older sanitizers cannot cope with the randomised addresses of newer kernels.
FIXED_ADDRESSES = ["setarch", "-R"]


def test_the_ring_has_no_race(tmp_path):
    flags = ["-O1", "-g", "-fsanitize=thread", "-D_GNU_SOURCE", "-iquote", NATIVE]
    sources = [HERE / "ring.c", NATIVE / "capture/ring.c"]
    subprocess.run([require("gcc"), *flags, *sources, "-o", tmp_path / "ring"], check=True)
    count = 10_000 * SCALE
    output = subprocess.check_output([*FIXED_ADDRESSES, tmp_path / "ring", str(count)])
    assert int(output) == 4 * count


def test_the_collector_has_no_race(run, tmp_path):
    runtime = subprocess.check_output([require("gcc"), "-print-file-name=libtsan.so"], text=True)
    if not os.path.isabs(runtime):
        missing("libtsan is not installed")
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
        prefix=[*FIXED_ADDRESSES, "env", f"LD_PRELOAD={runtime.strip()}"],
        PYTHONPATH=rebuild(tmp_path, CC="gcc", CFLAGS="-O1 -g -fsanitize=thread -Wno-tsan"),
        # A suppression matches only while the earlier access's stack is in the history.
        TSAN_OPTIONS=f"history_size=7 suppressions={HERE / 'races.txt'}",
    )
    assert result.stderr == ""
    assert "made" in result.profile
