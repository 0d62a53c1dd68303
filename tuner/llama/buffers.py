"""Reads what a launch allocated, and where, from its log."""

import re
from collections import Counter
from dataclasses import dataclass, field

from tuner.core.units import MIB
from tuner.llama.build import Build

_NEW_MODEL = "loading model tensors"
# Metal adds the buffer's mode to the device's name. `_Host` buffers are RAM, and keep theirs.
_BUFFER = re.compile(
    r"(\S+?)(?:_Mapped|_Private|_Split)? +(model|KV|RS|compute|output) buffer size = +([\d.]+) MiB"
)
_DEVICE = re.compile(r"using device (\S+) \(.*\) \(([^()]*)\) - (\d+) MiB free")


@dataclass
class ModelBuffers:
    sizes: Counter[tuple[str, str]] = field(default_factory=Counter)  # by device and kind

    def bytes_on(self, device: str | None, *kinds: str) -> int:
        """No device means all of them and the host; no kinds means every kind."""
        return sum(
            size
            for (place, kind), size in self.sizes.items()
            if device in (None, place) and (not kinds or kind in kinds)
        )

    def largest(self, kind: str) -> int:
        return max((size for (_, each), size in self.sizes.items() if each == kind), default=0)


@dataclass
class MemoryLog:
    models: list[ModelBuffers] = field(default_factory=list)  # the target, then any draft model
    pci_ids: dict[str, str] = field(default_factory=dict)
    free_bytes: dict[str, int] = field(default_factory=dict)  # before anything was loaded

    def bytes_on(self, device: str) -> int:
        return sum(model.bytes_on(device) for model in self.models)


def logging_flags(build: Build) -> list[str]:
    """The builds that renamed the draft flags also stopped logging buffers by default.

    On older ones, the same level logs every token and would slow the trial.
    """
    return ["-lv", "4"] if build.accepts("--spec-draft-n-max") and build.accepts("-lv") else []


def read_memory(log: str) -> MemoryLog:
    memory = MemoryLog()
    for name, pci_id, free in reversed(_DEVICE.findall(log)):
        memory.pci_ids[name], memory.free_bytes[name] = pci_id, int(free) * MIB
    for section in log.split(_NEW_MODEL)[1:]:
        model = ModelBuffers()
        for device, kind, size in _BUFFER.findall(section):
            model.sizes[device, kind] += round(float(size) * MIB)
        if model.bytes_on(None, "model"):  # the dry runs of --fit load no weights
            memory.models.append(model)
    return memory
