"""Tells whether other programs are at work on the processor or on a GPU."""

from contextlib import suppress
from pathlib import Path

import psutil
import pynvml

_BUSY_PERCENT = 40
_LOOKS, _LOOK_SECONDS = 5, 1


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
