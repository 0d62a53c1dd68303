"""Ties llama-server's devices to sensors, and reads what a launch takes of each."""

import math
import os
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import psutil

from tuner.core.machine import Gpu, GpuUse
from tuner.hardware.drm import drm_sensors
from tuner.hardware.host import UnifiedSensor
from tuner.hardware.nvml import nvml_sensors
from tuner.hardware.sensor import Sensor, parse_pci_id
from tuner.llama.buffers import MemoryLog

# An APU's backend reports its small carve-out together with much of the RAM.
_APU_RATIO = 1.5
_SAME_SIZE = 0.05
_EXIT_POLL_SECONDS = 0.2


def find_sensors() -> list[Sensor]:
    return [*nvml_sensors(), *drm_sensors()]


def match_sensors(
    gpus: Sequence[Gpu], pci_ids: Mapping[str, str], sensors: Sequence[Sensor]
) -> dict[str, Sensor]:
    """By PCI id, else by a name or size that only one sensor has. Their indices disagree."""
    matched: dict[str, Sensor] = {}
    for gpu in gpus:
        if pci_id := parse_pci_id(pci_ids.get(gpu.name, "")):
            found = [sensor for sensor in sensors if sensor.identity.pci_id == pci_id]
        else:
            found = [sensor for sensor in sensors if _looks_like(gpu, sensor)]
        sensor = found[0] if len(found) == 1 else None
        if gpu.is_unified or (sensor and _shares_ram(gpu, sensor)):
            sensor = UnifiedSensor()
        if sensor:
            matched[gpu.name] = sensor
    return matched


def _looks_like(gpu: Gpu, sensor: Sensor) -> bool:
    memory = sensor.memory()
    is_as_large = memory and math.isclose(memory.total_bytes, gpu.total_bytes, rel_tol=_SAME_SIZE)
    return sensor.identity.name == gpu.description or bool(is_as_large)


def _shares_ram(gpu: Gpu, sensor: Sensor) -> bool:
    memory = sensor.memory()
    is_apu = memory is not None and gpu.total_bytes > _APU_RATIO * memory.total_bytes
    return sensor.identity.is_unified or is_apu


def as_sensed(gpu: Gpu, sensor: Sensor | None) -> Gpu:
    """The device with its sensor's figures, which count what the server's own miss."""
    if sensor is None or (memory := sensor.memory()) is None:
        return gpu
    source = sensor.identity.source
    if sensor.identity.is_unified:
        free = min(gpu.free_bytes, memory.free_bytes)
        return replace(gpu, free_bytes=free, source=source, is_unified=True)
    return replace(gpu, total_bytes=memory.total_bytes, free_bytes=memory.free_bytes, source=source)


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


class GpuWatch:
    """One launch's use of each device. Make it before the launch, and `sample` throughout."""

    def __init__(self, gpus: Sequence[Gpu], sensors: Mapping[str, Sensor]) -> None:
        self._gpus = gpus
        self._sensors = {name: s for name, s in sensors.items() if not s.identity.is_unified}
        self._free_before = {
            name: memory.free_bytes for name, s in self._sensors.items() if (memory := s.memory())
        }
        self._by_process: dict[str, int] = {}
        self._by_change: dict[str, int] = {}

    def sample(self, pids: Collection[int]) -> None:
        for name, sensor in self._sensors.items():
            if held := sum(filter(None, sensor.processes(pids).values())):
                self._by_process[name] = max(held, self._by_process.get(name, 0))
            elif name in self._free_before and (memory := sensor.memory()):
                change = self._free_before[name] - memory.free_bytes
                self._by_change[name] = max(change, self._by_change.get(name, 0))

    def uses(self, log: MemoryLog) -> tuple[GpuUse, ...]:
        """Empty unless every device has a figure."""
        uses = []
        for gpu in self._gpus:
            name, figures = gpu.name, []
            if name in self._by_process:
                figures.append((self._by_process[name], f"{self._source(name)}-process"))
            elif self._by_change.get(name):
                figures.append((self._by_change[name], f"{self._source(name)}-device"))
            if log.models:
                figures.append((log.bytes_on(name), "server-log"))
            if not figures:
                return ()
            # The log is the larger where memory has spilled, which a sensor does not see.
            peak, source = max(figures)
            weights = log.models[0].bytes_on(name, "model") if log.models else None
            free = (
                self._free_before.get(name) if name in self._sensors else log.free_bytes.get(name)
            )
            uses.append(GpuUse(name, peak, source, weights, free))
        return tuple(uses)

    def _source(self, name: str) -> str:
        return self._sensors[name].identity.source
