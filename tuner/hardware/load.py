"""Reads how much processor time other programs take, and how much a server has read."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import psutil

# Linux counts a guest's time as user time too. Time stolen by a host is another's load.
_NOT_BUSY = ("idle", "iowait", "guest", "guest_nice")


@dataclass(frozen=True)
class Reading:
    """Running totals: only the difference between two readings means anything."""

    seconds: float  # on the monotonic clock, which may stand still through a suspend
    wall_seconds: float
    others_cpu_seconds: float
    servers_cpu_seconds: float  # of spectune's descendants


def read_load() -> Reading:
    living = 0.0
    with suppress(psutil.Error):
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                times = process.cpu_times()
                living += times.user + times.system + times.children_user + times.children_system
    own = os.times()
    servers = living + own.children_user + own.children_system
    busy = sum(
        value for kind, value in psutil.cpu_times()._asdict().items() if kind not in _NOT_BUSY
    )
    return Reading(time.monotonic(), time.time(), busy - servers - own.user - own.system, servers)


def cores() -> int:
    return psutil.cpu_count() or 1


def bytes_taken_in(pids: Iterable[int]) -> int:
    """Grows while these processes load a model, whether they map its file or read it."""
    total = 0
    for pid in pids:
        with suppress(psutil.Error, OSError, ValueError):
            process = psutil.Process(pid)
            total += process.memory_info().rss
            if hasattr(process, "io_counters"):  # not on macOS
                total += process.io_counters().read_bytes
    return total
