"""Records at 10 kHz, in seeded rounds, until it has enough samples.

In a round of churn.py, threads, processes, libraries, code, blocks and windows come and go. In one
of survive.py, a fault of faults.py is done to a program. Exits with 1 after a crash, a hang, an
EINTR, a zombie, a changed result, a leak, a lost sample, a stray file, or unexpected output on
stderr.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from faults import FAULTS, Unavailable, require_namespaces

HERE = Path(__file__).resolve().parent
KINDS = ["churn", *FAULTS]


def build_libraries(folder):
    first = folder / "libchurn0.so"
    compiler = os.environ.get("CXX", "c++")
    flags = ["-shared", "-fPIC", "-O2", "-pthread"]
    sources = [HERE / "churn.cpp", HERE / "refuse_fork.cpp"]
    subprocess.run([compiler, *flags, "-o", first, *sources, "-ldl"], check=True)
    for number in (1, 2, 3):
        shutil.copy(first, folder / f"libchurn{number}.so")


def describe_hang(process):
    os.killpg(process.pid, signal.SIGUSR1)  # Each process prints its stacks.
    time.sleep(2)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    return f"hang\n{process.communicate()[1]}"


def command_for(kind, *arguments):
    if kind == "churn":
        return [sys.executable, HERE / "churn.py", *arguments]
    command = [sys.executable, HERE / "survive.py", *arguments, kind]
    if namespaces := [option for name in kind.split("+") for option in FAULTS[name][1]]:
        require_namespaces(namespaces)
        return ["unshare", *namespaces, *command]
    return command


def run_round(kind, folder, seed, seconds, patience):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PROFCORE")}
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        process = subprocess.Popen(
            command_for(kind, folder, str(seed), str(seconds)),
            cwd=scratch,
            env=environment | {"TMPDIR": scratch},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="backslashreplace",
            process_group=0,
        )
        try:
            stdout, stderr = process.communicate(timeout=seconds + patience)
        except subprocess.TimeoutExpired:
            return {"samples": 0, "faults": [describe_hang(process)]}
        except BaseException:
            os.killpg(process.pid, signal.SIGTERM)
            process.wait()
            raise
        if process.returncode or stderr:
            return {"samples": 0, "faults": [f"status {process.returncode}\n{stderr}"]}
        result = json.loads(stdout)
        if "skipped" in result:
            raise Unavailable(result["skipped"])
        if kind == "churn":
            result["faults"] += [f"{name} was left behind" for name in os.listdir(scratch)]
        if not result["samples"]:
            result["faults"].append("nothing was sampled")
        return result


def checked_kind(kind):
    if kind != "churn" and not FAULTS.keys() >= set(kind.split("+")):
        raise argparse.ArgumentTypeError(f"there is no {kind!r}: see --help")
    return kind


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=10_000_000, help="when to stop")
    parser.add_argument("--seed", type=int, default=1, help="of the first round; then counts up")
    parser.add_argument("--seconds", type=float, default=30, help="the length of a round")
    parser.add_argument("--patience", type=float, default=120, help="extra seconds before a hang")
    parser.add_argument("--keep-going", action="store_true", help="go on after a fault")
    parser.add_argument(
        "--only",
        nargs="+",
        type=checked_kind,
        default=KINDS,
        metavar="KIND",
        help=f"of {', '.join(KINDS)}; or faults that are joined by +",
    )
    parser.add_argument("--once", action="store_true", help="stop after one round of each kind")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))

    samples, faults, seed = 0, 0, options.seed
    kinds = list(options.only)
    with tempfile.TemporaryDirectory(prefix="stress-") as folder:
        build_libraries(Path(folder))
        while kinds and samples < options.samples and (options.keep_going or not faults):
            kind = kinds[0 if options.once else (seed - 1) % len(kinds)]
            try:
                result = run_round(kind, folder, seed, options.seconds, options.patience)
            except Unavailable as error:
                print(f"{kind} is skipped: {error}")
                kinds.remove(kind)
                continue
            found = result.pop("faults")
            samples, faults = samples + result["samples"], faults + len(found)
            print(f"seed {seed}, {kind}: {json.dumps(result)}", *found, sep="\n")
            print(f"so far: {samples:,} samples, {faults} faults", flush=True)
            seed += 1
            if options.once:
                kinds.remove(kind)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
