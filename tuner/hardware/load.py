"""What other programs are doing: their load on the processor and GPUs, and their llama-servers."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil

from tuner import system
from tuner.hardware.sensor import Sensor

# Linux counts a guest's time as user time too. Time stolen by a host is another's load.
_NOT_BUSY = ("idle", "iowait", "guest", "guest_nice")
_BUSY_PERCENT, _IDLE_PERCENT = 40, 10
_LOOKS, _LOOK_SECONDS = 5, 1
_EXIT_POLL_SECONDS = 0.2
_DESCENDS: dict[psutil.Process, bool] = {}
_NOTED_SECONDS: dict[psutil.Process, float] = {}


@dataclass(frozen=True)
class Reading:
    """Running totals: only the difference between two readings means anything."""

    seconds: float  # on the monotonic clock, which may stand still through a suspend
    wall_seconds: float
    others_cpu_seconds: float
    servers_cpu_seconds: float  # of the servers that spectune started


def count_as_ours(processes: Iterable[psutil.Process]) -> None:
    """Records these processes' CPU time, so that it does not count as other programs' load.

    That is needed only where the system will not add their time to spectune's when they end: for a
    container's processes, and on Windows for all.
    """
    for process in processes:
        with suppress(psutil.Error):
            if process not in _DESCENDS:
                _DESCENDS[process] = system.COLLECTS_TIMES and psutil.Process() in process.parents()
            if not _DESCENDS[process]:
                _NOTED_SECONDS[process] = sum(process.cpu_times()[:2])


def read_load() -> Reading:
    count_as_ours(filter(psutil.Process.is_running, [*_NOTED_SECONDS]))
    living = sum([*_NOTED_SECONDS.values()])
    with suppress(psutil.Error):
        for process in set(psutil.Process().children(recursive=True)) - set(_NOTED_SECONDS):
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
    """The processes' resident memory plus the bytes that they have read.

    This grows while they load a model, whether they map its file or read it.
    """
    total = 0
    for pid in pids:
        with suppress(psutil.Error, OSError, ValueError):
            process = psutil.Process(pid)
            total += process.memory_info().rss
            if hasattr(process, "io_counters"):  # not on macOS
                total += process.io_counters().read_bytes
    return total


def why_busy(cards: Sequence[Sensor] = ()) -> str | None:
    """Says what other programs keep busy, or returns None if one of five seconds is quiet.

    So a passing burst does not count.
    """
    for _ in range(_LOOKS):
        readings = [(psutil.cpu_percent(_LOOK_SECONDS), "the processor")]
        percent, device = max(readings + [(card.busy_percent() or 0, "a GPU") for card in cards])
        if percent < _BUSY_PERCENT:
            return None
    return f"Other programs keep {device} {percent:.0f}% busy."


def other_servers(wait_seconds: float = 0) -> dict[int, str]:
    """The llama-servers now running, by process id, after any wait for them to end."""
    deadline = time.monotonic() + wait_seconds
    while True:
        found = {
            process.pid: process.info["name"]
            for process in psutil.process_iter(["name", "cmdline", "status"])
            if process.info["status"] != psutil.STATUS_ZOMBIE and _is_server(process.info)
        }
        if not found or time.monotonic() >= deadline:
            return found
        time.sleep(_EXIT_POLL_SECONDS)


def is_idle(pid: int) -> bool:
    """Judges by the server's CPU use, since it keeps a core busy while it works, even on a GPU."""
    with suppress(psutil.Error):
        return psutil.Process(pid).cpu_percent(_LOOK_SECONDS) < _IDLE_PERCENT
    return True


def resident_bytes(pid: int) -> int:
    with suppress(psutil.Error):
        return psutil.Process(pid).memory_info().rss
    return 0


def _is_server(info: Mapping[str, object]) -> bool:
    name, words = os.path.splitext(str(info["name"]))[0], info["cmdline"]
    is_unified_program = name == "llama" and isinstance(words, list) and words[1:2] == ["serve"]
    return name.startswith("llama-server") or is_unified_program
