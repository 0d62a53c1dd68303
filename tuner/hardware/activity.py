"""Tells whether other programs keep the machine busy, and which llama-servers are running."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil
import pynvml

_BUSY_PERCENT = 40
_LOOKS, _LOOK_SECONDS = 5, 1
_EXIT_POLL_SECONDS = 0.2


def why_busy(*, has_gpu: bool) -> str | None:
    """One quiet second is enough, so that a passing burst does not count."""
    for _ in range(_LOOKS):
        percent, device = psutil.cpu_percent(_LOOK_SECONDS), "the processor"
        if has_gpu:
            percent, device = max((percent, device), (_gpu_percent(), "a GPU"))
        if percent < _BUSY_PERCENT:
            return None
    return f"Other programs keep {device} {percent:.0f}% busy."


def _gpu_percent() -> float:
    figures = [0]
    with suppress(pynvml.NVMLError, pynvml.NVMLLibraryMismatchError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            figures.append(pynvml.nvmlDeviceGetUtilizationRates(handle).gpu)
    for path in Path("/sys/class/drm").glob("card*/device/gpu_busy_percent"):
        with suppress(OSError, ValueError):
            figures.append(int(path.read_text()))
    return max(figures)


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


def _is_server(info: Mapping[str, object]) -> bool:
    name, words = os.path.splitext(str(info["name"]))[0], info["cmdline"]
    is_unified_program = name == "llama" and isinstance(words, list) and words[1:2] == ["serve"]
    return name == "llama-server" or is_unified_program
