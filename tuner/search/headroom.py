"""How much of each GPU a config may take, as other programs come and go."""

from collections.abc import Iterator, Sequence

from tuner.core.machine import GpuUse, Machine
from tuner.core.units import MIB, size

_CHANGE_BYTES = 64 * MIB
_NEARLY_FULL = 0.85


class Headroom:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.free_bytes = [gpu.free_bytes for gpu in machine.gpus]
        self._last_told = list(self.free_bytes)
        self._baseline_bytes = [0] * len(machine.gpus)

    @property
    def limits(self) -> list[float]:
        """A default reserve gives way to what a working baseline already takes."""
        return [
            max(free - gpu.reserve_bytes, taken - (gpu.free_bytes - free), 0)
            for gpu, free, taken in zip(
                self._machine.gpus, self.free_bytes, self._baseline_bytes, strict=True
            )
        ]

    @property
    def has_shrunk(self) -> bool:
        pairs = zip(self._machine.gpus, self.free_bytes, strict=True)
        return any(free < gpu.free_bytes for gpu, free in pairs)

    def allow_for_baseline(self, uses: Sequence[GpuUse]) -> None:
        """Not one that has spilled. On unified memory, the free figure errs low."""
        pairs = zip(self._machine.gpus, uses, strict=False)
        fits = all(
            use.peak_bytes <= (gpu.total_bytes if gpu.is_unified else gpu.free_bytes)
            for gpu, use in pairs
        )
        if uses and fits and not self._machine.reserve_is_stated:
            self._baseline_bytes = [use.peak_bytes for use in uses]

    def track(self, uses: Sequence[GpuUse]) -> Iterator[str]:
        """Take in what was free before a launch; yields a warning for each change."""
        for index, (gpu, use) in enumerate(zip(self._machine.gpus, uses, strict=False)):
            if (free := use.free_before_bytes) is None:
                continue
            self.free_bytes[index] = min(free, gpu.free_bytes)
            if abs(change := self._last_told[index] - free) >= _CHANGE_BYTES:
                self._last_told[index] = free
                yield (
                    f"Other programs now hold {size(abs(change))} "
                    f"{'more' if change > 0 else 'less'} of {gpu.name}, which moves the edge. "
                    "Tune with them as they are in daily use."
                )

    def over_the_cap(self, uses: Sequence[GpuUse]) -> str | None:
        total, cap = sum(use.peak_bytes for use in uses), self._machine.max_vram_bytes
        if cap is None or total <= cap:
            return None
        return f"it takes {size(total)} of VRAM, over the --max-vram of {size(cap)}"

    def in_the_reserve(self, uses: Sequence[GpuUse]) -> str | None:
        for use, limit in zip(uses, self.limits, strict=False):
            if use.peak_bytes > limit:
                return (
                    f"it takes {size(use.peak_bytes)} of {use.gpu}, where {size(limit)} may be used"
                )
        return None

    def is_nearly_full(self, vram_bytes: Sequence[float]) -> bool:
        pairs = zip(vram_bytes, self.free_bytes, strict=False)
        return any(used >= _NEARLY_FULL * free for used, free in pairs)
