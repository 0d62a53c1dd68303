"""Samples the resident memory of a process and its descendants."""

import itertools
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import psutil

_INTERVAL_SECONDS = 0.1
# Listing descendants reads every process on the machine, so it is done less often.
_SAMPLES_PER_LISTING = 10


class PeakRam:
    """While entered, keeps the highest total seen in `peak_bytes`; None until one is seen.

    `also_sample` gets the process ids at each sample, for other sensors to share the thread.
    """

    def __init__(self, pid: int, also_sample: Callable[[list[int]], None] | None = None) -> None:
        self._also_sample = also_sample
        self.peak_bytes: int | None = None
        self._pid = pid
        self._processes: list[psutil.Process] = []
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        self._sample(relist=True)

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self._processes]

    def look_again(self) -> None:
        """Take in the descendants that have appeared, without waiting for the next listing."""
        self._sample(relist=True)

    def _watch(self) -> None:
        for tick in itertools.count():
            self._sample(relist=tick % _SAMPLES_PER_LISTING == 0)
            if self._done.wait(_INTERVAL_SECONDS):
                return

    def _sample(self, *, relist: bool) -> None:
        if relist:
            with suppress(psutil.Error):
                root = psutil.Process(self._pid)
                self._processes = [root, *root.children(recursive=True)]
        total = 0
        for process in self._processes:
            with suppress(psutil.Error):
                total += process.memory_info().rss
        if total > (self.peak_bytes or 0):
            self.peak_bytes = total
        if self._also_sample:
            self._also_sample(self.pids)
