"""A twin machine, as its owner would describe it."""

from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.twin.traits import Traits, draw_traits


class Card(NamedTuple):
    """The rates are those that llama.cpp reaches, which are below the maker's."""

    mib: int
    gb_per_second: float
    tflops: float


RTX_3090 = Card(24576, 780, 62)
RTX_5060_TI = Card(16311, 380, 40)
RTX_3060 = Card(12288, 300, 25)
LAPTOP = Card(8188, 230, 22)
TAKEN_RAM_MIB = 4096  # by other programs


@dataclass(frozen=True)
class Machine:
    cards: tuple[Card, ...]  # at most four
    seed: int = 0
    desktop_mib: int = 600  # held by other programs on the first card,
    desktop_swing_mib: int = 0  # give or take this much as time goes by
    spill_mib: int = 0  # the overflow that the driver allows, as on Windows
    pool_mib: int = 0  # on unified memory, all of it; the one card's size is then its wired limit
    cores: int = 8
    ram_gb_per_second: float = 45
    host_tflops: float = 0.5
    pcie_gb_per_second: float = 24
    disk_gb_per_second: float = 3

    @property
    def traits(self) -> Traits:
        return draw_traits(self.seed, self.cores)
