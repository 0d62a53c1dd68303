"""How much of each GPU a config may take, as other programs come and go."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tuner.core.machine import GpuUse, Machine
from tuner.core.units import MIB, size

# What a desktop or a server takes wavers by less than this, which the reserve is there to absorb.
WAVERING_BYTES = 64 * MIB
_NEARLY_FULL = 0.85


@dataclass(frozen=True)
class Headroom:
    machine: Machine
    free_now: Mapping[str, int]  # by GPU, where that has changed since the start
    baseline: Sequence[GpuUse]  # what the user's command takes, if it works

    @property
    def free_bytes(self) -> list[int]:
        """Memory that others gave back is left for them to take again."""
        gpus = self.machine.gpus
        return [min(self.free_now.get(gpu.name, gpu.free_bytes), gpu.free_bytes) for gpu in gpus]

    @property
    def has_shrunk(self) -> bool:
        return self.free_bytes != [gpu.free_bytes for gpu in self.machine.gpus]

    @cached_property
    def limits(self) -> Sequence[float]:
        gpus = zip(self.machine.gpus, self.free_bytes, self._allowances, strict=True)
        return [max(free - gpu.reserve_bytes, allowed) for gpu, free, allowed in gpus]

    @cached_property
    def _allowances(self) -> Sequence[int]:
        """By GPU, the VRAM that a config may take because the baseline does, or else 0.

        A default reserve gives way to a baseline that reaches into it, unless that baseline spilled
        into RAM.
        """
        gpus, taken = self.machine.gpus, [use.peak_bytes for use in self.baseline]
        # On unified memory, the free figure errs low.
        rooms = [gpu.total_bytes if gpu.is_unified else gpu.free_bytes for gpu in gpus]
        has_spilled = any(used > room for used, room in zip(taken, rooms, strict=False))
        if not taken or has_spilled or self.machine.reserve_is_stated:
            return [0] * len(gpus)
        return [
            max(used - (gpu.free_bytes - free), 0) * (used > gpu.free_bytes - gpu.reserve_bytes)
            for gpu, free, used in zip(gpus, self.free_bytes, taken, strict=True)
        ]

    def why_too_large(self, uses: Sequence[GpuUse], *, is_baseline: bool = False) -> str | None:
        """Says why a launch took too much VRAM, or returns None if it did not.

        `--max-vram` binds every config, and the reserve binds all but the user's own command.
        """
        total, cap = sum(use.peak_bytes for use in uses), self.machine.max_vram_bytes
        if cap is not None and total > cap:
            return f"it takes {size(total)} of VRAM, over the --max-vram of {size(cap)}"
        for use, limit, allowed in zip(uses, self.limits, self._allowances, strict=False):
            is_as_the_baseline = allowed and use.peak_bytes < allowed + WAVERING_BYTES
            if use.peak_bytes > limit and not (is_baseline or is_as_the_baseline):
                taken = f"{size(use.peak_bytes)} of {use.gpu}"
                return f"it takes {taken}, where {size(limit)} may be used"
        return None

    def is_nearly_full(self, vram_bytes: Sequence[float]) -> bool:
        pairs = zip(vram_bytes, self.free_bytes, strict=False)
        return any(used >= _NEARLY_FULL * free for used, free in pairs)
