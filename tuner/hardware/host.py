"""How much RAM a launch may take without pushing the machine into swap."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil

from tuner.hardware.sensor import Identity, Memory

# Kept free: a tenth of the RAM, but at least 2 GiB, or a quarter on a machine too small for that.
_MARGIN_SHARE, _MARGIN_BYTES, _MARGIN_MOST_SHARE = 0.1, 2 << 30, 0.25
_CGROUP_FILES = (
    ("", "memory.max", "memory.current"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
)


def ram_room(cgroup: Path = Path("/sys/fs/cgroup")) -> Memory:
    """`free_bytes` is what may be taken. Swap never counts, and a container's limit does."""
    system = psutil.virtual_memory()
    total, free = system.total, system.available
    for folder, limit_file, usage_file in _CGROUP_FILES:
        with suppress(OSError, ValueError):  # no such hierarchy, or a limit of "max"
            limit, used = (int((cgroup / folder / f).read_text()) for f in (limit_file, usage_file))
            lines = (cgroup / folder / "memory.stat").read_text().splitlines()
            stat = dict(line.split() for line in lines)
            cache = int(stat.get("active_file", 0)) + int(stat.get("inactive_file", 0))
            total, free = min(total, limit), min(free, limit - used + cache)
    margin = max(total * _MARGIN_SHARE, min(_MARGIN_BYTES, total * _MARGIN_MOST_SHARE))
    return Memory(total, max(free - int(margin), 0))


def allows_swap() -> bool:
    return os.environ.get("SPECTUNE_ALLOW_SWAP", "") not in ("", "0")


class UnifiedSensor:
    """A device that draws on the machine's RAM: Apple silicon, an APU, a DGX Spark."""

    identity = Identity("unified", is_unified=True)

    def memory(self) -> Memory | None:
        return ram_room()

    def processes(self, pids: Collection[int]) -> dict[int, int | None]:
        """Every process shares this memory, and none is told its GPU share."""
        return dict.fromkeys(pids)
