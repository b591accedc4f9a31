"""Begins a continuous recording: one window, whose order has the reader deliver each interval."""

from profcore.errors import ProfcoreError
from profcore.options import config, continuous, real, servers
from profcore.record import reader_command
from profcore.record.host import opentelemetry
from profcore.record.recorder import OpenWindow, Recorder
from profcore.spool import page

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any


def is_covered(recorder: Recorder) -> bool:
    """Whether one goes on already, of this process or of an ancestor."""
    return page.records_continuously(recorder.page) or any(
        map(page.records_continuously, recorder.spool.living_ancestors())
    )


def order(arguments: "Mapping[str, Any]", window: OpenWindow) -> bool:
    """For `process.open_window`."""
    recorder = window.recorder
    with recorder.lock:
        if is_covered(recorder):
            return False
        directory, plan = continuous.decide(arguments)
        recorder.page.continuous = page.OWNER
    if any(server["has_secrets"] for server in plan["servers"]):
        try:
            recorder.results.mailbox.share_secrets()
        except ProfcoreError as error:
            config.warn_once(f"the servers' credentials did not reach the reader: {error}")
    if not reader_command.is_possible():
        config.warn_once(
            "no reader process can start here, so the intervals are saved only at exit, and "
            "none is pushed"
        )
    opentelemetry.marks_spans = any(s["kind"] == servers.PYROSCOPE for s in plan["servers"])
    epochs = [(0, real.epoch_ns(real.time.CLOCK_MONOTONIC))]
    window.group = recorder.order_output(directory, plan=plan, epochs=epochs)
    recorder.continuous_group = window.group
    return True
