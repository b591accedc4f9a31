"""`profcore ps`: the processes that the other commands can look into."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from profcore.cli.terminal import wants_color
from profcore.cli.visit.targets import Target, every_target
from profcore.formats.report.style import Style
from profcore.reader.orders import Order, Plan, Server, read_posted
from profcore.spool import page
from profcore.spool.directory import ORDER
from profcore.views.text import printable


def _state(target: Target, parent_state: str | None) -> str:
    if target.directory.is_visited(target.name, page.SAMPLES):
        return "attached"
    if not target.page.recording:
        return "ready"
    is_covered = page.records_continuously(target.page) or parent_state == "continuous"
    return "continuous" if is_covered else "recording"


def _destinations(target: Target) -> Iterator[str]:
    """Those of its continuous recording, and what has not got there."""
    for name in target.directory.names(ORDER) if page.records_continuously(target.page) else ():
        with suppress(TypeError):  # It is no order, or not yet a whole one.
            posted: Any = read_posted(target.directory, name)
            order = Order(**posted[0])
            if order.plan and (order.owner == target.name or order.is_sequel):
                plan = Plan(**order.plan)
                places = [order.path, *(Server(**server).name for server in plan.servers)]
                every = f"every {plan.interval_ns / 1e9:g} s"
                yield f"{plan.service}, {every}, to {' and '.join(filter(None, places))}"
                yield from order.describe_losses()


def ps(flags: Namespace) -> None:
    targets = {target.name: target for target in every_target()}
    style = Style(wants_color())
    if not targets:
        print("No process has its gate open. Start one with PROFCORE=1 or PROFCORE=continuous.")
        return

    def show(target: Target, depth: int, parent_state: str | None) -> None:
        state, indent = _state(target, parent_state), "  " * depth
        print(f"{target.pid:>7}  {state:<10}  {indent}{printable(target.page.command, 200)}")
        for line in _destinations(target) if parent_state != "continuous" else ():
            print(style.paint(f"{'':23}{indent}{printable(line)}", "dim"))
        for child in targets.values():
            if child.page.parent == target.name:
                show(child, depth + 1, state)

    print(style.paint(f"{'PID':>7}  {'STATE':<10}  COMMAND", "bold"))
    for target in targets.values():
        if target.page.parent not in targets:
            show(target, 0, None)
