"""NVIDIA devices, through NVML."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import pynvml

from tuner.hardware.sensor import Identity, Memory, parse_pci_id

# An old driver raises NVMLLibraryMismatchError, which is not a subclass of NVMLError.
_ERRORS = (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError)


class NvmlSensor:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        pci = _ask(pynvml.nvmlDeviceGetPciInfo, handle)
        self.identity = Identity(
            source="nvml",
            pci_id=parse_pci_id(pci.busId) if pci else None,
            name=_ask(pynvml.nvmlDeviceGetName, handle),
            is_unified=_has_no_memory_of_its_own(handle),
        )

    def memory(self) -> Memory | None:
        # Of NVML's two versions of this call, the first counts the driver's reserve as used. So
        # only `free` is the same in both.
        read = pynvml.nvmlDeviceGetMemoryInfo
        info = _ask(read, self._handle, pynvml.nvmlMemory_v2) or _ask(read, self._handle)
        return Memory(info.total, info.free) if info and info.total else None

    def busy_percent(self) -> int | None:
        rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, self._handle)
        return rates.gpu if rates else None

    def processes(self, pids: Collection[int]) -> dict[int, int | None]:
        # A Vulkan server counts as graphics. One that is on both lists holds its memory once.
        held: dict[int, int | None] = {}
        for read in (
            pynvml.nvmlDeviceGetComputeRunningProcesses,
            pynvml.nvmlDeviceGetGraphicsRunningProcesses,
        ):
            for process in _ask(read, self._handle) or ():
                if process.pid in pids:
                    held[process.pid] = held.get(process.pid) or process.usedGpuMemory
        return held


def nvml_sensors() -> list[NvmlSensor]:
    _ask(pynvml.nvmlInit)
    indices = range(_ask(pynvml.nvmlDeviceGetCount) or 0)
    handles = [_ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in indices]
    return [NvmlSensor(handle) for handle in handles if handle and not _is_partitioned(handle)]


def _is_partitioned(handle: Any) -> bool:
    """Under MIG, the card's figures are not those of the slice that the server sees."""
    modes = _ask(pynvml.nvmlDeviceGetMigMode, handle)
    return bool(modes and modes[0])


def _has_no_memory_of_its_own(handle: Any) -> bool:
    try:
        return not pynvml.nvmlDeviceGetMemoryInfo(handle).total
    except _ERRORS as error:
        return bool(getattr(error, "value", None) == pynvml.NVML_ERROR_NOT_SUPPORTED)


def _ask(function: Callable[..., Any], *arguments: Any) -> Any:
    with suppress(*_ERRORS):
        return function(*arguments)
    return None
