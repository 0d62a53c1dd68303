"""Finds the memory sensor of each device that llama-server lists."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tuner.core.machine import Gpu
from tuner.hardware.drm import drm_sensors
from tuner.hardware.host import UnifiedSensor
from tuner.hardware.nvml import nvml_sensors
from tuner.hardware.sensor import Sensor, parse_pci_id

# An APU's backend reports its small carve-out together with much of the RAM.
_APU_RATIO = 1.5
_SAME_SIZE = 0.05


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
