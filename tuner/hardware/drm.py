"""AMD and Intel devices on Linux, through sysfs and the DRM counters of each process."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from tuner.hardware.sensor import Identity, Memory, parse_pci_id

# driver -> the fdinfo keys of device memory, the preferred one first
_VRAM_KEYS = {
    "amdgpu": ("drm-resident-vram", "drm-memory-vram"),
    "i915": ("drm-total-local0",),
    "xe": ("drm-total-vram0",),
}
_UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
_INTEL_INTEGRATED = (0, 0, 2, 0)


class DrmSensor:
    def __init__(self, device: Path, driver: str, proc: Path) -> None:
        self._device, self._keys, self._proc = device, _VRAM_KEYS[driver], proc
        pci_id = parse_pci_id(device.resolve().name)
        self.identity = Identity("drm", pci_id, is_unified=pci_id == _INTEL_INTEGRATED)

    def memory(self) -> Memory | None:
        """The card's memory, which only AMD's driver reports.

        Unlike ROCm's own figure, this one counts the desktop and Vulkan programs.
        """
        with suppress(OSError, ValueError):
            total, used = (
                int((self._device / f"mem_info_vram_{name}").read_text())
                for name in ("total", "used")
            )
            gtt = self._device / "mem_info_gtt_total"
            return (
                Memory(total, total - used, int(gtt.read_text()) if gtt.exists() else 0)
                if total
                else None
            )
        return None

    def busy_percent(self) -> int | None:
        with suppress(OSError, ValueError):
            return int((self._device / "gpu_busy_percent").read_text())
        return None

    def processes(self, pids: Collection[int]) -> dict[int, int | None]:
        held = {}
        for pid in pids:
            # Several descriptors may stand for one client.
            clients = {
                fields.get("drm-client-id"): self._bytes(fields)
                for fields in self._descriptors(pid)
                if parse_pci_id(fields.get("drm-pdev", "")) == self.identity.pci_id
            }
            if clients:
                held[pid] = sum(clients.values()) or None
        return held

    def _descriptors(self, pid: int) -> Iterator[dict[str, str]]:
        with suppress(OSError):
            for path in (self._proc / str(pid) / "fdinfo").iterdir():
                with suppress(OSError):
                    lines = (line.partition(":") for line in path.read_text().splitlines())
                    yield {key: value.strip() for key, _, value in lines}

    def _bytes(self, fields: dict[str, str]) -> int:
        text = next((fields[key] for key in self._keys if key in fields), "")
        number, _, unit = text.partition(" ")
        return int(number) * _UNITS.get(unit, 1) if number.isdecimal() else 0


def drm_sensors(root: Path = Path("/")) -> list[DrmSensor]:
    devices = {path.resolve() for path in (root / "sys/class/drm").glob("card*/device")}
    drivers = {device: (device / "driver").resolve().name for device in sorted(devices)}
    return [
        DrmSensor(device, driver, root / "proc")
        for device, driver in drivers.items()
        if driver in _VRAM_KEYS and parse_pci_id(device.name)
    ]
