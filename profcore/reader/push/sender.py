"""A bounded queue of requests for one server, and the thread that sends them in order."""

from __future__ import annotations

import random
import threading
import time
from collections import deque
from collections.abc import Callable

from profcore.reader.push.client import Failure

_MOST_REQUESTS, _MOST_BYTES = 180, 16 << 20
_FIRST_PAUSE, _LONGEST_PAUSE = 1, 60
_BYTES_A_SECOND = 4_000_000
"""Of requests before their compression, which is Pyroscope's limit."""


class Sender:
    def __init__(self, post: Callable[[bytes], Failure | None]) -> None:
        self._post = post
        self._changed = threading.Condition()
        self._queue: deque[tuple[bytes, int]] = deque()
        """Each with its size before compression. The first may be on its way."""
        self._dropped = self._attempts_failed = 0
        self._reason = ""
        self._is_ending = self._has_ended = False
        self._posting_since: float | None = None
        threading.Thread(target=self._run, daemon=True).start()

    def put(self, body: bytes, raw_size: int) -> None:
        with self._changed:
            queue = self._queue
            queue.append((body, raw_size))
            oldest = int(self._posting_since is not None)
            while len(queue) > oldest + 1 and (
                len(queue) > _MOST_REQUESTS or sum(len(b) for b, _ in queue) > _MOST_BYTES
            ):
                del queue[oldest]
                self._dropped += 1
                self._reason = self._reason or "it answers too slowly"
            self._changed.notify_all()

    def take_state(self) -> tuple[int, int, str]:
        """How many were dropped since the last call, how many wait, and the last failure."""
        with self._changed:
            dropped, self._dropped = self._dropped, 0
            reason, self._reason = self._reason, self._reason if self._queue else ""
            return dropped, len(self._queue), reason

    def hurry(self) -> None:
        """There is no pause from now on."""
        with self._changed:
            self._is_ending, self._attempts_failed = True, 0
            self._changed.notify_all()

    def finish(self, deadline: float) -> None:
        """After `hurry`. Drops what is left at the deadline, or at the next failure."""
        with self._changed:
            # A server that has kept a request waiting for long will not answer now.
            waited = time.monotonic() - (self._posting_since or time.monotonic())
            left = deadline - time.monotonic() - waited
            self._changed.wait_for(lambda: self._attempts_failed or not self._queue, max(left, 0))
            if self._queue:
                self._reason = self._reason or "it did not answer in time"
            self._dropped += len(self._queue)
            self._queue.clear()
            self._has_ended = True
            self._changed.notify_all()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._has_ended)
                if self._has_ended:
                    return
                (body, raw_size), self._posting_since = self._queue[0], time.monotonic()
            try:
                failure = self._post(body)
            except Exception as error:  # Its text might hold a secret.
                failure = Failure(f"the request failed with {type(error).__name__}")
            with self._changed:
                if self._has_ended:
                    return
                pause = self._settle(failure) or raw_size / _BYTES_A_SECOND
                self._changed.notify_all()
                if self._is_ending and self._attempts_failed:
                    return
                self._changed.wait_for(lambda: self._is_ending, pause)

    def _settle(self, failure: Failure | None) -> float:
        """Returns how long to wait before the same request is tried again, or 0."""
        self._posting_since = None
        if failure:
            self._reason = failure.reason
        if not (failure and failure.may_retry):
            self._queue.popleft()
            self._dropped += bool(failure)
            self._attempts_failed = 0
            return 0
        pause = min(_FIRST_PAUSE * 2.0 ** min(self._attempts_failed, 10), _LONGEST_PAUSE)
        self._attempts_failed += 1
        return max(failure.wait, pause * random.uniform(0.5, 1))
