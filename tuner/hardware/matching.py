"""Finds the memory sensor of each GPU that llama-server lists, and who else is using the GPUs.

A sensor reads a device's memory from its driver (NVML or DRM), independently of llama-server.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tuner.core.errors import DeviceBusy
from tuner.core.machine import Gpu
from tuner.core.units import MIB, size
from tuner.hardware.drm import drm_sensors
from tuner.hardware.host import UnifiedSensor
from tuner.hardware.load import is_idle, other_servers, resident_bytes
from tuner.hardware.nvml import nvml_sensors
from tuner.hardware.sensor import Sensor, parse_pci_id

# An APU's backend reports its small carve-out together with much of the RAM.
_APU_RATIO = 1.5
_SAME_SIZE = 0.05
_USUAL_DRIVER_BYTES, _MOST_DRIVER_BYTES = 400 * MIB, 1536 * MIB
# A server that holds at most this share of a GPU is small, like an embedding model or a reranker.
_SMALL_SERVER = 0.15


def find_sensors() -> list[Sensor]:
    return [*nvml_sensors(), *drm_sensors()]


def sensed_cards(visible: str | None) -> list[Gpu]:
    """NVIDIA's cards as a CUDA server would list them, with the driver's usual overhead taken off.

    `visible` is the value of CUDA_VISIBLE_DEVICES.
    """
    by_index = {str(index): sensor for index, sensor in enumerate(nvml_sensors())}
    chosen = by_index if visible is None else [n for n in visible.split(",") if n in by_index]
    readings = [(by_index[index].identity, by_index[index].memory()) for index in chosen]
    return [
        Gpu(f"CUDA{index}", card.name or "", memory.total_bytes, free, card.source)
        for index, (card, memory) in enumerate(readings)
        if memory and (free := max(memory.free_bytes - _USUAL_DRIVER_BYTES, 0))
    ]


def match_sensors(
    gpus: Sequence[Gpu], pci_ids: Mapping[str, str], sensors: Sequence[Sensor]
) -> dict[str, Sensor]:
    """Matches each GPU to a sensor by PCI id, or else by a name or size that only one sensor has.

    Indices are of no use, since the server and the drivers number devices differently.
    """
    matched: dict[str, Sensor] = {}
    for gpu in gpus:
        if pci_id := parse_pci_id(pci_ids.get(gpu.name, "")):
            found = [sensor for sensor in sensors if sensor.identity.pci_id == pci_id]
        else:
            found = [each for each in sensors if looks_like(gpu, each) and not gpu.is_unified]
            found = found or [each for each in sensors if _is_its_apu(gpu, each)]
        sensor = found[0] if len(found) == 1 else None
        if gpu.is_unified or (sensor and _shares_ram(gpu, sensor)):
            sensor = UnifiedSensor(sensor)
        if sensor:
            matched[gpu.name] = sensor
    return matched


def looks_like(gpu: Gpu, sensor: Sensor) -> bool:
    return sensor.identity.name == gpu.description or _is_as_large(gpu, sensor)


def _is_as_large(gpu: Gpu, sensor: Sensor) -> bool:
    memory = sensor.memory()
    return bool(memory and math.isclose(memory.total_bytes, gpu.total_bytes, rel_tol=_SAME_SIZE))


def _is_its_apu(gpu: Gpu, sensor: Sensor) -> bool:
    """Whether `gpu` is the APU that this sensor watches.

    An APU's back end reports the RAM that it may borrow, with or without what is set aside for it.
    """
    if (memory := sensor.memory()) is None:
        return sensor.identity.is_unified and sensor.identity.name == gpu.description
    sizes = [memory.borrowed_bytes + memory.total_bytes, memory.borrowed_bytes]
    sizes += [memory.total_bytes] * gpu.is_unified
    return any(math.isclose(each, gpu.total_bytes, rel_tol=_SAME_SIZE) for each in sizes)


def _shares_ram(gpu: Gpu, sensor: Sensor) -> bool:
    memory = sensor.memory()
    is_larger = memory is not None and gpu.total_bytes > _APU_RATIO * memory.total_bytes
    is_apu = is_larger or (_is_its_apu(gpu, sensor) and not _is_as_large(gpu, sensor))
    return sensor.identity.is_unified or is_apu


def as_sensed(gpu: Gpu, sensor: Sensor | None) -> Gpu:
    """The device with its sensor's figures, which count what the server's own miss."""
    if sensor is None or (memory := sensor.memory()) is None:
        return gpu
    source = sensor.identity.source
    if isinstance(
        sensor, UnifiedSensor
    ):  # the server's figure is a limit, such as a Mac's wired one
        free, own = min(gpu.free_bytes, memory.free_bytes), sensor.set_aside().free_bytes
        return replace(gpu, free_bytes=free, source=source, is_unified=True, set_aside_bytes=own)
    return replace(gpu, total_bytes=memory.total_bytes, free_bytes=memory.free_bytes, source=source)


def bind_sensors(
    gpus: Sequence[Gpu], pci_ids: Mapping[str, str]
) -> tuple[tuple[Gpu, ...], dict[str, Sensor]]:
    """The devices as their sensors see them, and those sensors."""
    sensors = match_sensors(gpus, pci_ids, find_sensors() if gpus else [])
    return tuple(as_sensed(gpu, sensors.get(gpu.name)) for gpu in gpus), sensors


def driver_bytes(listed: Sequence[Gpu]) -> dict[str, int]:
    """The VRAM that the driver takes on each device for a process, or 0 where no sensor shows it.

    A server lists what is free after that overhead, so it is the difference from the sensor's
    figure. Identical cards are averaged, and so need not be told apart.
    """
    sensors, shares = find_sensors() if listed else [], {}
    for gpu in listed:
        alike = [
            each.free_bytes
            for each in listed
            if each.description == gpu.description and each.total_bytes == gpu.total_bytes
        ]
        readings = (sensor.memory() for sensor in sensors if _is_as_large(gpu, sensor))
        sensed = [memory.free_bytes for memory in readings if memory]
        share = (sum(sensed) - sum(alike)) // len(alike)
        is_shown = len(sensed) == len(alike) and not gpu.is_unified
        shares[gpu.name] = share if is_shown and 0 < share < _MOST_DRIVER_BYTES else 0
    return shares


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


def refuse_if_held(gpus: Sequence[Gpu], sensors: Mapping[str, Sensor]) -> None:
    """Raises DeviceBusy for another llama-server on a GPU, unless it is small and idle."""
    servers = other_servers() if sensors else {}
    for gpu in (each for each in gpus if each.name in sensors):
        for pid, held in sensors[gpu.name].processes(servers.keys()).items():
            unknown = resident_bytes(pid) if gpu.is_unified else gpu.total_bytes - gpu.free_bytes
            is_small = (held or unknown) <= _SMALL_SERVER * gpu.total_bytes
            if is_small and is_idle(pid):
                continue
            part = f"{size(held)} of " if held else ""
            raise DeviceBusy(
                f"Your {servers[pid]} (process {pid}) holds {part}{gpu.name}"
                f"{' and is at work' if is_small else ''}, so no measurement would be right. Stop "
                f"it, or add --before with the command that does, such as `--before 'kill {pid}'`, "
                "and --after with the one that starts it again."
            )
