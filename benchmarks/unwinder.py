"""Times the unwinder alone: a cached frame, and the first sight of a library.

Arguments name the libraries. The default is this interpreter.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NATIVE, HARNESS = ROOT / "profcore" / "_native", ROOT / "tests" / "programs" / "unwinder"


def main():
    shared = re.search(r"/\S*/libpython\S*", Path("/proc/self/maps").read_text())
    sources = [*NATIVE.glob("elf/*.c"), *NATIVE.glob("unwind/**/*.c")]
    sources += [HARNESS / "process.c", HARNESS / "subject.c", Path(__file__).with_suffix(".c")]
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch) / "unwinder"
        flags = ["-O2", "-D_GNU_SOURCE", "-iquote", NATIVE, "-iquote", HARNESS]
        subprocess.run(["cc", *flags, *sources, "-o", program], check=True)
        libraries = sys.argv[1:] or [shared[0] if shared else sys.executable]
        subprocess.run([program, *libraries], check=True)


if __name__ == "__main__":
    main()
