"""Finds the memory sensor of each device that llama-server lists, and who else is using them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tuner.core.errors import DeviceBusy
from tuner.core.machine import Gpu
from tuner.core.units import size
from tuner.hardware.drm import drm_sensors
from tuner.hardware.host import UnifiedSensor
from tuner.hardware.load import other_servers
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


def bind_sensors(
    gpus: Sequence[Gpu], pci_ids: Mapping[str, str]
) -> tuple[tuple[Gpu, ...], dict[str, Sensor]]:
    """The devices as their sensors see them, and those sensors. Refuses one that a server holds."""
    sensors, others = match_sensors(gpus, pci_ids, find_sensors() if gpus else []), other_servers()
    for name, sensor in sensors.items():
        _refuse_if_held(name, sensor, others)
    return tuple(as_sensed(gpu, sensors.get(gpu.name)) for gpu in gpus), sensors


def notes_on_company(gpus: Sequence[Gpu]) -> list[str]:
    notes = [
        f"Other programs hold {size(held)} of {gpu.name}. The answer leaves them that much."
        for gpu in gpus
        if (held := gpu.total_bytes - gpu.free_bytes) > gpu.reserve_bytes and not gpu.is_unified
    ]
    if servers := other_servers():
        notes.append(
            f"Another llama-server is running (process {', '.join(map(str, servers))}). If it is "
            "busy or on the same GPU, it will skew the answer: see --before and --after."
        )
    return notes


def _refuse_if_held(gpu: str, sensor: Sensor, servers: Mapping[int, str]) -> None:
    for pid, held in sensor.processes(servers.keys()).items():
        part = f"{size(held)} of " if held else ""
        raise DeviceBusy(
            f"Your {servers[pid]} (process {pid}) holds {part}{gpu}, "
            "so no measurement would be right. Stop it, or let spectune stop and restart it with "
            "--before CMD and --after CMD."
        )
