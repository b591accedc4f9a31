"""A child that is forked inside a window is still in it, and may outlive its owner: a daemon."""

from profcore.native import gil
from profcore.options import real
from profcore.record.window import Window
from profcore.spool import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any


def is_heritable(window: Window) -> bool:
    """Whether it covers children, and has a file to go to."""
    return window.settings.children and bool(window.flags & layout.FOR_RUN or window.group)


class Inheritance:
    """The collector records for these windows once their owner has gone."""

    def __init__(self, page: "Any") -> None:
        self._page = page
        self.windows: dict[Window, tuple[Window, int]] = {}
        """By the owner's: this process's copy, and how many generations lie between the two."""

    def take(self, own: "Iterable[Window]", inherited: "Inheritance") -> None:
        """From the parent, in a new child."""
        generations = {window: 1 for window in own if is_heritable(window)}
        generations |= {window: count + 1 for window, (_, count) in inherited.windows.items()}
        for original, count in generations.items():
            copy = Window(original.name, original.settings, None)
            copy.flags = original.flags & layout.FOR_RUN | layout.INHERITED
            copy.group, copy.rate, copy.start_ns = (
                original.group,
                original.rate,
                real.monotonic_ns(),
            )
            self.windows[original] = copy, count
            gil.stand(copy.key, layout.WINDOW, copy.pack(0, 0))
        self._publish()

    def leave(self, original: Window) -> None:
        if original in self.windows:
            copy, _ = self.windows.pop(original)
            gil.add_record(layout.WINDOW, copy.pack(real.monotonic_ns(), 0))
            gil.retire(copy.key)
            self._publish()

    def _publish(self) -> None:
        held = self.windows.values()
        self._page.heir_of_wall = any(copy.settings.mode == "wall" for copy, _ in held)
        self._page.heir_of_memory = any(copy.settings.memory for copy, _ in held)
        self._page.heir_of = min((count for _, count in held), default=0)
