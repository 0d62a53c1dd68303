"""The RAM and the cores that a launch may take, within any limits that spectune runs under."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tuner import system
from tuner.hardware.sensor import Identity, Memory, Sensor

# Kept free: a tenth of the RAM, but at least 2 GiB, or a quarter on a machine too small for that.
_MARGIN_SHARE, _MARGIN_BYTES, _MARGIN_MOST_SHARE = 0.1, 2 << 30, 0.25
_CGROUP_FILES = (
    ("", "memory.max", "memory.current"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
)
_QUOTA_FILES = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def ram_room(root: Path = Path("/")) -> Memory:
    """The machine's RAM, where `free_bytes` is what a launch may take after a safety margin.

    Swap never counts, and a cgroup's limit does.
    """
    ram = psutil.virtual_memory()
    total, free = ram.total, ram.available
    for controller, limit_file, usage_file in _CGROUP_FILES:
        for folder in _cgroups(root, controller):
            with suppress(OSError, ValueError):  # no such hierarchy, or a limit of "max"
                limit, used = (int((folder / f).read_text()) for f in (limit_file, usage_file))
                stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                cache = int(stat.get("active_file", 0)) + int(stat.get("inactive_file", 0))
                total, free = min(total, limit), min(free, limit - used + cache)
    margin = max(total * _MARGIN_SHARE, min(_MARGIN_BYTES, total * _MARGIN_MOST_SHARE))
    return Memory(total, max(free - int(margin), 0))


def usable_cores(root: Path = Path("/"), *, logical: bool = False) -> int:
    """The number of cores that this process may use, given its affinity and any cgroup's quota."""
    limits = [psutil.cpu_count(logical=logical) or psutil.cpu_count() or 1]
    limits += filter(None, [system.allowed_cores()])
    for controller, names in _QUOTA_FILES.items():
        for folder in _cgroups(root, controller):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                limits += [max(quota // period, 1)] * (quota > 0)
    return min(limits)


def _cgroups(root: Path, controller: str) -> list[Path]:
    """The folders of spectune's own cgroup and of all above it. Version 2 names no controller."""
    own = Path()
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own = Path(path.lstrip("/")) if controller in controllers.split(",") else own
    return [root / "sys/fs/cgroup" / controller / each for each in (own, *own.parents)]


def allows_swap() -> bool:
    return os.environ.get("SPECTUNE_ALLOW_SWAP", "") not in ("", "0")


@dataclass(frozen=True)
class UnifiedSensor:
    """The sensor of a device that draws on the machine's RAM: Apple silicon, an APU, a DGX Spark.

    Its memory is the RAM plus whatever the firmware has set aside for it. `own` is the driver's
    sensor, if there is one, and reports the part that is set aside.
    """

    own: Sensor | None = None
    identity = Identity("unified", is_unified=True)

    def set_aside(self) -> Memory:
        return (self.own and self.own.memory()) or Memory(0, 0)

    def memory(self) -> Memory | None:
        ram, own = ram_room(), self.set_aside()
        return Memory(ram.total_bytes + own.total_bytes, ram.free_bytes + own.free_bytes)

    def busy_percent(self) -> int | None:
        return self.own.busy_percent() if self.own else None

    def processes(self, pids: Collection[int]) -> dict[int, int | None]:
        """Counts every process as on the device, with its bytes only if the driver reports them."""
        return dict.fromkeys(pids) | (self.own.processes(pids) if self.own else {})
