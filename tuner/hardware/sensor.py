"""The protocol of a GPU memory sensor. Any reading may fail, and is then None, never 0."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

PciId = tuple[int, ...]


@dataclass(frozen=True)
class Memory:
    total_bytes: int
    free_bytes: int
    borrowed_bytes: int = 0  # system RAM that the device's driver may use as well


@dataclass(frozen=True)
class Identity:
    source: str
    pci_id: PciId | None = None
    name: str | None = None
    is_unified: bool = False


class Sensor(Protocol):
    """Watches one device."""

    @property
    def identity(self) -> Identity: ...

    def memory(self) -> Memory | None: ...

    def busy_percent(self) -> int | None: ...

    def processes(self, pids: Collection[int]) -> dict[int, int | None]:
        """Maps each of `pids` known to be on the device to its bytes, or None if not reported."""


def parse_pci_id(text: str) -> PciId | None:
    """Parses a PCI id into numbers, since tools differ in case and in the domain's width."""
    match = re.search(r"([0-9a-f]+):([0-9a-f]+):([0-9a-f]+)\.([0-7])", text, re.IGNORECASE)
    return tuple(int(part, 16) for part in match.groups()) if match else None
