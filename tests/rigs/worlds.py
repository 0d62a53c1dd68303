"""Simulated worlds in which a whole search takes a second, for tests of its single steps.

They share the search's formulas, so they cannot judge it: benchmarks.homes does.
"""

from benchmarks.simulated import MODEL
from tests.rigs.world import Card, Guesser, World
from tuner.core.settings import MTP

# The user has Q5_K_M. Divergences from it are those from F16, added.
_QUANTS = {
    MODEL: (9900, 0),
    "Q8_0": (14800, 0.012),
    "Q4_K_M": (8500, 0.039),
    "IQ4_XS": (7700, 0.047),
    "Q3_K_M": (6950, 0.095),
    "Q2_K": (5500, 0.343),
}


def _head(*chances: float, token_cost: float, **more: float) -> tuple[Guesser, ...]:
    return (Guesser(MTP, None, chances, token_cost, **more),)


OPEN = {
    "CPU, code edits": World(30, 190, 1.5, 1, 0.7, reply_tokens=(100, 128)),
    "fast card, MTP, new code": World(61.4, 2500, 8, 0, 0.05, _head(0.84, token_cost=0.06)),
    "MTP whose default loses": World(26.7, 600, 20, 0, 0.33, _head(0.65, token_cost=0.1, reach=2)),
    "a quant that does not fit": World(
        37,
        1500,
        6,
        0.3,
        0.08,
        _head(0.8, token_cost=0.06, mebibytes=744),
        card=Card(10000, _QUANTS),
    ),
    "slow machine": World(4, 100, 30, 0.5, 0.25, _head(0.8, token_cost=0.05)),
    "agent": World(
        30,
        600,
        15,
        0.6,
        0.07,
        _head(0.8, token_cost=0.06),
        reply_tokens=(60, 300),
        prefix_tokens=30_000,
    ),
    "AMD card, MTP, mixed": World(
        30.7, 800, 10, 0.2, 0.13, _head(0.82, 0.5, 0.72, token_cost=0.07)
    ),
}
