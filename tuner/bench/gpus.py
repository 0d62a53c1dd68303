"""Reads how much of each GPU a launch takes, from the sensors and the server's log."""

from collections.abc import Collection, Mapping, Sequence

from tuner.core.machine import Gpu, GpuUse
from tuner.hardware.sensor import Sensor
from tuner.llama.buffers import MemoryLog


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
