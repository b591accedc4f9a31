"""The recipe of docs/clusters.md for other engines."""

import os
import sys

from helpers.machine import require, unshare
from helpers.tolerances import about

import profcore

RAISE_LOOPBACK = """
import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, UP_AND_RUNNING = 0x8914, 0x41
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH14x", b"lo", UP_AND_RUNNING))
os.execv(sys.argv[1], sys.argv[1:])
"""


def loopback_only():
    """mpirun listens on every interface, whatever it is told. Here there is only one."""
    return [*unshare("--map-root-user", "--net"), sys.executable, "-c", RAISE_LOOPBACK]


def test_each_rank_writes_a_file_and_merge_joins_them(run):
    job = run.write('burn_a(0.1 * (1 + int(os.environ["OMPI_COMM_WORLD_RANK"])))')
    recipe = ["-x", "PROFCORE=all", "-x", "PROFCORE_OUTPUT=rank-{host}-{pid}.profcore"]
    mpirun = [require("mpirun"), "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    # Without this, its survey of the hardware looks for X servers.
    run.variables["HWLOC_COMPONENTS"] = "-gl"
    run.command(*loopback_only(), *mpirun, "-n", "3", *recipe, sys.executable, job)
    files = sorted(run.cwd.glob(f"rank-{os.uname().nodename}-*.profcore"))
    assert len(files) == 3

    run.python("-m", "profcore", "merge", *files, "-o", "j.profcore")
    profile = profcore.load(run.cwd / "j.profcore")
    seconds = sorted(profile.filter(process=p).total_seconds("burn_a") for p in profile.processes)
    assert seconds == [about(0.1), about(0.2), about(0.3)]
