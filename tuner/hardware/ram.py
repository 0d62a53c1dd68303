"""Samples the resident memory of a server's processes."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import psutil

from tuner.hardware.load import count_as_ours
from tuner.hardware.polling import Poller

INTERVAL_SECONDS = 0.25
# Listing descendants reads every process on the machine, so it is done less often, and seldom
# once the server is up.
_SAMPLES_PER_LISTING, _SAMPLES_PER_SETTLED_LISTING = 4, 40


class PeakRam:
    """While entered, keeps the highest total seen in `peak_bytes`; None until one is seen.

    `also_sample` gets the process ids at each sample, for other sensors to share the thread.
    """

    def __init__(
        self,
        find: Callable[[], list[psutil.Process]],
        also_sample: Callable[[list[int]], None] | None = None,
        interval_seconds: float = INTERVAL_SECONDS,
    ) -> None:
        self._also_sample = also_sample
        self.peak_bytes: int | None = None
        self._find = find
        self._processes: list[psutil.Process] = []
        self._ticks, self._samples_per_listing = itertools.count(1), _SAMPLES_PER_LISTING
        self._poller = Poller(self._tick, interval_seconds)

    def __enter__(self) -> Self:
        self._sample(relist=True)
        self._poller.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._poller.stop()
        self._sample(relist=True)

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self._processes]

    def settle(self) -> None:
        """Call this once the server is up. It lists the descendants now, and seldom afterwards."""
        self._samples_per_listing = _SAMPLES_PER_SETTLED_LISTING
        self._sample(relist=True)

    def _tick(self) -> None:
        self._sample(relist=next(self._ticks) % self._samples_per_listing == 0)

    def _sample(self, *, relist: bool) -> None:
        if relist:
            self._processes = self._find()
        count_as_ours(self._processes)
        total = 0
        for process in self._processes:
            with suppress(psutil.Error):
                total += process.memory_info().rss
        if total > (self.peak_bytes or 0):
            self.peak_bytes = total
        if self._also_sample:
            self._also_sample(self.pids)
