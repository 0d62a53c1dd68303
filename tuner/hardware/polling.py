"""Calls a function at intervals, on a thread of its own."""

import threading
from collections.abc import Callable


class Poller:
    def __init__(self, poll: Callable[[], object], interval_seconds: float) -> None:
        self._poll, self._interval_seconds = poll, interval_seconds
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._repeat, daemon=True)

    def start(self) -> None:
        """The first call comes one interval from now."""
        self._thread.start()

    def stop(self) -> None:
        self._done.set()
        self._thread.join()

    def _repeat(self) -> None:
        while not self._done.wait(self._interval_seconds):
            self._poll()
