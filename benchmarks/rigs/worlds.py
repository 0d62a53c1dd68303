"""Simulated worlds, fitted to published measurements: docs/benchmarks.md names the sources.

A guesser's token cost and the world's small-batch cost add up to the c of the published curve,
base * (1 + a + ... + a^n) / (1 + c*n). What n-gram drafters do is an assumption throughout.
"""

from benchmarks.rigs.simulated import MODEL
from benchmarks.rigs.world import Card, Guesser, World
from tuner.core.config import DRAFT_MODEL, MTP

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


def _draft(*chances: float) -> tuple[Guesser, ...]:
    return (Guesser(DRAFT_MODEL, "small.gguf", chances, 0.09, prefill_cost=1.15),)


OPEN = {
    "CPU, code edits": World(30, 190, 1.5, 1, 0.7, reply_tokens=(100, 128)),
    "fast card, MTP, new code": World(61.4, 2500, 8, 0, 0.05, _head(0.84, token_cost=0.06)),
    "fast card, MTP, prose": World(61.4, 2500, 8, 0, 0.05, _head(0.56, token_cost=0.06)),
    "MTP whose default loses": World(26.7, 600, 20, 0, 0.33, _head(0.65, token_cost=0.1, reach=2)),
    "draft model, mixed": World(33.9, 1100, 10, 0.5, 0.04, _draft(0.9)),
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
    "CPU, prose: nothing to gain": World(30, 190, 1.5, 0, 0.7, reply_tokens=(100, 128)),
    "a head that barely helps": World(26.7, 600, 20, 0, 0.33, _head(0.5, token_cost=0.1)),
    "AMD card, MTP, mixed": World(
        30.7, 800, 10, 0.2, 0.13, _head(0.82, 0.5, 0.72, token_cost=0.07)
    ),
    "two cards, MTP": World(22.1, 900, 12, 0.1, 0.1, _head(0.86, token_cost=0.06)),
    "draft model, edits": World(33.9, 1100, 10, 0.9, 0.04, _draft(0.75, 0.65)),
    "MTP that spills when deep": World(
        44.8,
        1200,
        6,
        0,
        0.1,
        _head(0.75, token_cost=0.1, mebibytes=450, mebibytes_a_token=150),
        card=Card(10000, {MODEL: (7800, 0)}, spills=True),
    ),
}
# Not looked at while the search is being changed, so that it is not fitted to them. One that has
# been looked into moves above, and a new one takes its place.
HELD_OUT = {
    "tensor split, MTP": World(37.1, 1300, 12, 0.3, 0.13, _head(0.8, token_cost=0.06), seed=1),
    "fast card, MTP, edits": World(61.4, 2500, 8, 0.7, 0.05, _head(0.8, token_cost=0.06), seed=2),
    "draft model, Swift": World(33.9, 1100, 10, 0.15, 0.04, _draft(0.72), seed=3),
    "laptop CPU, some edits": World(9, 60, 8, 0.4, 0.4, reply_tokens=(150, 400), seed=4),
    "a smaller card, MTP, mixed": World(
        44.8,
        1200,
        8,
        0.5,
        0.1,
        _head(0.75, token_cost=0.1, mebibytes=450),
        card=Card(9600, _QUANTS),
        seed=5,
    ),
}
