"""Dask clusters on loopback, and the tasks and probes that tests send to them."""

import asyncio
import contextlib
import ctypes
import json
import os
import subprocess
import sys
import threading
import time

import distributed.worker
import psutil
from distributed import Client, LocalCluster
from processes import PATIENCE, stat_fields, wait_until
from work import burn

os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"
os.environ["DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL"] = "500ms"


def local_cluster(**arguments):
    return LocalCluster(
        host="127.0.0.1",
        protocol="tcp",
        # Without a dashboard there is still an HTTP server, by default on every interface.
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        **{"threads_per_worker": 1, **arguments},
    )


def block(client, **options):
    import profcore.dask  # Some of those that import this module lack it.

    return profcore.dask.profile(client, **{"enabled": True, "timeout": PATIENCE, **options})


def grind(seconds):
    burn(seconds)


def grind_in_a_task(seconds, name):
    async def work():
        grind(seconds)

    async def main():
        await asyncio.create_task(work(), name=name)

    asyncio.run(main())


def compress(seconds):
    """Spends its time in zlib."""
    import zlib

    data, end = os.urandom(1 << 16), time.thread_time() + seconds
    while time.thread_time() < end:
        zlib.compress(data)


def grind_when_told(seconds, path):
    with open(f"{path}.waiting", "w"):
        pass
    wait_until(lambda: os.path.exists(path))
    burn(seconds)


def call_library(path, milliseconds):
    ctypes.CDLL(path).outer(milliseconds)


def on(client, worker, function, *arguments, prefix=None):
    key = f"{prefix or function.__name__}-{os.urandom(16).hex()}"
    return client.submit(function, *arguments, key=key, workers=[worker])


PF_EXITING = 4


def traces(dask_worker):
    """Whatever of profcore's is in this process. Dask passes a scheduler under that name too."""
    server = dask_worker
    found = [*server.plugins, *server.handlers, *(thread.name for thread in threading.enumerate())]
    if isinstance(server, distributed.Scheduler):
        found += [*server.worker_plugins, *server._broker._topics]
    for tid in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{tid}/comm") as file:
            # A thread is joined before the kernel is done with it.
            if (fields := stat_fields(tid)) and not int(fields[6]) & PF_EXITING:
                found.append(file.read().strip())
    found += [n for n in os.listdir(os.environ["TMPDIR"]) if f"-{os.getpid()}-" in n]
    found += ["profcore's patch"] * hasattr(distributed.worker._run_task, "__wrapped__")
    return [name for name in found if "profcore" in name]


def all_traces(client):
    on_workers = [name for names in client.run(traces).values() for name in names]
    return on_workers + client.run_on_scheduler(traces)


def listening_hosts():
    """Of this process and its descendants."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [socket for process in family for socket in process.net_connections()]
    return {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN}


class CommandLineCluster(contextlib.ExitStack):
    """`dask scheduler` and `dask worker`, each with an interpreter command of its own."""

    def _start(self, python, variables, *arguments):
        process = subprocess.Popen(
            [
                *(python or [sys.executable]),
                *("-m", "dask", *arguments, "--host", "127.0.0.1"),
                *("--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
            ],
            env=os.environ | variables,
        )
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def scheduler(self, python=None, **variables):
        self._start(python, variables, "scheduler", "--port", "0", "--scheduler-file", "s.json")

    def worker(self, name, python=None, **variables):
        flags = "--name", name, "--nthreads", "1", "--no-nanny", "--scheduler-file", "s.json"
        return self._start(python, variables, "worker", *flags)

    def client(self):
        wait_until(lambda: os.path.exists("s.json") and os.path.getsize("s.json"))
        with open("s.json") as file:
            return self.enter_context(Client(json.load(file)["address"], timeout=PATIENCE))
