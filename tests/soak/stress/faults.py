"""What can be done to a round. Each function prepares one fault, by the round's seed."""

import contextlib
import errno
import os
import signal
import subprocess
import sys
from fcntl import DN_ATTRIB, DN_CREATE, DN_DELETE, DN_MODIFY, DN_RENAME
from pathlib import Path

import profcore

FAULTS = {}
"""By name: the function, and the options of `unshare` that the round must run under."""
_MOUNTS = ("--mount",)
_NEW_PIDS = ("--pid", "--fork", "--kill-child", "--mount-proc")
_KILLS_IN_A_STEP = 4
"""A program gives up on a request over which too many readers die."""


class Unavailable(Exception):
    """This machine, or this user, cannot have the fault."""


def fault(unshare=()):
    def register(function):
        FAULTS[function.__name__.replace("_", "-")] = function, unshare
        return function

    return register


def require_namespaces(options):
    with contextlib.suppress(FileNotFoundError):
        if not subprocess.run(["unshare", *options, "true"], capture_output=True).returncode:
            return
    raise Unavailable(f"`unshare {' '.join(options)}` is refused: run it as root")


def _mount(*words):
    subprocess.run(["mount", *words], check=True)


def _kill_reader_at(round_, choices):
    """At the next of one kind of change in the spool's or the output's folder."""
    where, change = round_.rng.choice(choices)
    round_.kill_reader_on(round_.out if where == "out" else round_.spool(), change)


@fault()
def kill_starting_reader(round_):
    """The first, and each that replaces one."""
    seen, kills = set(), iter(())

    def begin():
        nonlocal kills
        kills = iter(range(round_.rng.randrange(1, _KILLS_IN_A_STEP)))
        if seen:
            round_.kill_readers()

    def watch():
        for pid in set(round_.readers()) - seen:
            seen.add(pid)
            if next(kills, None) is not None:
                round_.after(round_.rng.uniform(0, 0.3) * (len(seen) > 1), round_.kill_readers)
        round_.after(0.02, watch)

    round_.on(["started", "halfway", "closing"], begin)
    watch()


@fault()
def kill_appending_reader(round_):
    round_.blocks[0]["output"] = round_.output(0)
    changes = [("out", DN_MODIFY), ("out", DN_MODIFY | DN_CREATE), ("spool", DN_RENAME)]

    def arm():
        if round_.events and round_.events[-1]["event"] == "worked":
            _kill_reader_at(round_, changes)
        round_.after(round_.rng.uniform(1, 4), arm)

    round_.on(["opened"], lambda: round_.kill_reader_on(round_.out, DN_MODIFY))
    round_.after(1, arm)


_DELIVERY = [
    *(("out", change) for change in (DN_CREATE, DN_MODIFY, DN_ATTRIB, DN_RENAME)),
    *(("spool", change) for change in (DN_CREATE, DN_RENAME, DN_DELETE)),
]


@fault()
def kill_answering_reader(round_):
    def arm():
        _kill_reader_at(round_, _DELIVERY)
        round_.after(round_.rng.uniform(0, 0.3) ** 2, round_.kill_readers)

    round_.on(["closing"], arm)


@fault()
def kill_reader_at_exit(round_):
    round_.gate = round_.gate or "1"

    def arm():
        _kill_reader_at(round_, _DELIVERY)
        round_.kill_reader_on(round_.spool(), DN_DELETE)

    round_.on(["exiting"], arm)


@fault()
def kill_reader_often(round_):
    left = _KILLS_IN_A_STEP

    def refill():
        nonlocal left
        left = _KILLS_IN_A_STEP

    def strike():
        nonlocal left
        left -= left and round_.kill_readers()
        round_.after(round_.rng.uniform(0, 0.1 * round_.seconds), strike)

    round_.on(["opened", "halfway", "closed"], refill)
    round_.on(["halfway"], round_.kill_readers)
    round_.after(0, strike)


def _end_late(round_, number, send):
    """In the last block, so that the round has had its samples, or in the delivery after it."""
    round_.blocks[0]["output"] = round_.output(0)  # With no file to go to, a spool is kept.
    round_.excuses.add("process-cut-short")
    step, last = round_.rng.choice(["halfway", "halfway", "closing"]), len(round_.blocks) - 1
    longest = round_.blocks[last]["seconds"] / 2 if step == "halfway" else 0.05
    delay = round_.rng.uniform(0, longest)

    def strike():
        if not round_.strikes[number.name]:
            round_.strikes[number.name] += 1
            send()

    round_.status = -number
    round_.on([step], lambda: round_.after(delay, strike), block=last)
    round_.on(["exiting"], strike)


@fault()
def kill_program(round_):
    """A child that it has then goes on, and its work is due too."""
    _end_late(round_, signal.SIGKILL, lambda: os.kill(round_.process.pid, signal.SIGKILL))


@fault()
def terminate_group(round_):
    """And the reader, as an orchestrator does."""

    def send():
        round_.signal_readers(signal.SIGTERM)
        os.killpg(round_.process.pid, signal.SIGTERM)

    status = round_.status
    _end_late(round_, signal.SIGTERM, send)
    if round_.rng.random() < 0.5:
        round_.status = status
        round_.excuses.remove("process-cut-short")
        round_.on(["started"], lambda: round_.tell("handle-sigterm"))


def _fill(round_, folders):
    """From one seeded step to a later one, or to the end, and so on."""
    for folder in folders:
        _mount("-t", "tmpfs", "-o", "size=128m", "tmpfs", folder)
        round_.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
    fillers = []

    def fill():
        round_.strikes["full"] += 1
        for folder in folders:
            fillers.append(descriptor := os.open(folder, os.O_TMPFILE | os.O_WRONLY))
            piece, size = 1 << 26, 0
            while piece >= 4096:
                try:
                    os.posix_fallocate(descriptor, size, piece)
                    size += piece
                except OSError as error:
                    assert error.errno == errno.ENOSPC
                    piece //= 4

    def free():
        while fillers:
            os.close(fillers.pop())

    def step():
        if fillers and round_.rng.random() < 0.7:
            free()
        elif not fillers and (not round_.strikes["full"] or round_.rng.random() < 0.2):
            fill()

    round_.may_fail = True
    round_.callback(free)
    round_.on(["halfway", "closing", "closed"], step)


@fault(_MOUNTS)
def fill_spool_disk(round_):
    round_.excuses |= {"write-failed", "uncaptured-child"}
    _fill(round_, [round_.tmp])


@fault(_MOUNTS)
def fill_output_disk(round_):
    round_.blocks[0]["output"] = round_.output(0)
    _fill(round_, [round_.out])


@fault(_MOUNTS)
def fill_both_disks(round_):
    round_.excuses |= {"write-failed", "uncaptured-child"}
    _fill(round_, [round_.tmp, round_.out])


def _change_once(round_, step, block, change):
    def strike():
        round_.strikes[change] += 1
        round_.tell(change)

    round_.on([step], strike, block=block)


@fault()
def refuse_fork(round_):
    """From the start, or later with the loss of the reader, which then cannot be replaced."""
    if round_.rng.random() < 0.3:
        round_.gate = round_.gate and "1"
        _change_once(round_, "started", None, "refuse-fork")
        for block in round_.blocks:  # Without a probe there are no perf events, and few samples.
            block["seconds"] = min(block["seconds"], 0.5)
    else:
        block = round_.rng.randrange(len(round_.blocks))
        _change_once(round_, "halfway", block, "refuse-fork")
        round_.on(["closing"], round_.kill_readers, block=block)


def _disturb_reader(round_):
    """Its end, and its successor's start, must not show in a program that inherits orphans."""
    round_.on(["halfway"], lambda: round_.rng.random() < 0.5 and round_.kill_readers())


@fault()
def be_pid_1(round_):
    require_namespaces(_NEW_PIDS)
    round_.prefix = ["unshare", *_NEW_PIDS]
    round_.strikes["PID 1"] += 1
    _disturb_reader(round_)


@fault()
def be_subreaper(round_):
    round_.gate = round_.gate and "1"  # With `all`, the reader starts before the program does.
    _change_once(round_, "started", None, "adopt-orphans")
    _disturb_reader(round_)


def _show_to_all(folders):
    """They may lie in root's home. In the round's mount namespace, nothing else shows there."""
    descriptors = {folder: os.open(folder, os.O_PATH) for folder in sorted(folders)}
    for folder, descriptor in descriptors.items():
        for parent in reversed(folder.parents):
            if parent.exists() and not parent.stat().st_mode & 0o001:
                _mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", parent)
        if not folder.exists():
            folder.mkdir(parents=True)
            _mount("--no-canonicalize", "--bind", f"/proc/{os.getpid()}/fd/{descriptor}", folder)
        os.close(descriptor)


@fault(_MOUNTS)
def change_user(round_):
    if os.geteuid():
        raise Unavailable("only root can change its user")
    project = Path(profcore.__file__).parent.parent
    needed = sys.base_prefix, sys.prefix, project, Path(__file__).parent, round_.libraries
    round_.libraries.chmod(0o755)
    _show_to_all({Path(folder).resolve() for folder in needed})
    for folder in (round_.folder, round_.out):
        folder.chmod(0o777)
    round_.excuses.add("uncaptured-child")
    _change_once(round_, "halfway", round_.rng.randrange(len(round_.blocks)), "change-user")
