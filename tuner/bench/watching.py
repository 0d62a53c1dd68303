"""Watches the machine through one measurement, for pauses and for other programs' load."""

import threading
from collections.abc import Callable, Sequence
from typing import Self

from tuner.core.measurement import Sample
from tuner.hardware.load import Reading
from tuner.hardware.polling import Poller

_INTERVAL_SECONDS = 1
_PAUSE_SECONDS = 3  # between two readings, on either clock
# A server that shows less than this runs out of sight, as in a container, and would pass for load.
_LEAST_SERVER_CORES = 0.01


class Watch:
    """While entered, takes readings. `mark` it after each wave of replies."""

    def __init__(self, read: Callable[[], Reading]) -> None:
        self.was_paused = False
        self.samples_before_pause = 0
        self._read = read
        self._readings = [read()]
        self._first: Reading | None = None
        self._last: Reading | None = None
        self._lock = threading.Lock()
        self._poller = Poller(self._take_reading, _INTERVAL_SECONDS)

    def __enter__(self) -> Self:
        self._poller.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._poller.stop()
        self._take_reading()

    def mark(self, samples: Sequence[Sample]) -> None:
        self._last = self._take_reading()
        if not self.was_paused:
            self.samples_before_pause = len(samples)
        if self._first is None and samples:
            sent = self._last.seconds - max(sample.seconds for sample in samples)
            earlier = [reading for reading in self._readings if reading.seconds <= sent]
            self._first = earlier[-1] if earlier else self._readings[0]

    def other_load(self, *, to_the_end: bool) -> tuple[float, float]:
        """The cores that others took while requests were timed, and for how many seconds.

        Both are 0 where that cannot be told.
        """
        first, last = self._first, self._last
        if to_the_end:
            first, last = first or self._readings[0], self._readings[-1]
        if first is None or last is None:
            return 0, 0
        seconds = last.seconds - first.seconds
        if last.servers_cpu_seconds - first.servers_cpu_seconds <= _LEAST_SERVER_CORES * seconds:
            return 0, 0
        return cores_between(first, last), seconds

    def _take_reading(self) -> Reading:
        with self._lock:
            before, now = self._readings[-1], self._read()
            gap = max(now.seconds - before.seconds, now.wall_seconds - before.wall_seconds)
            self.was_paused |= gap > _PAUSE_SECONDS
            self._readings.append(now)
        return now


def cores_between(first: Reading, last: Reading) -> float:
    """How many cores other programs kept busy, on average."""
    seconds = last.seconds - first.seconds
    return max(last.others_cpu_seconds - first.others_cpu_seconds, 0) / seconds if seconds else 0
