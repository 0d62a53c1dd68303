"""Draws a new home at random, so that nobody can tune to the ten."""

import random

from benchmarks.homes.home import Home
from benchmarks.homes.prompts import KINDS
from benchmarks.twin.hollow import weight_bytes
from benchmarks.twin.machine import Card, Machine
from benchmarks.twin.models import model_of

_CARD_MIB = (8188, 12288, 16311, 24576, 32607)
_DRAFTS = {
    **dict.fromkeys(("qwen-9b", "qwen-27b", "qwen-35b-a3b")),
    **{"gemma-27b": "gemma-1b-Q8_0", "llama-14b": "llama-1b-Q8_0", "llama-70b": "llama-1b-Q8_0"},
}
_QUANTS = ("Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "IQ4_XS", "Q3_K_M")
# The weights against the cards' memory. People pick a file that about fills what they have.
_FULLNESS = {"one card": (0.5, 1.1), "two cards": (0.3, 0.7), "experts": (0.7, 2)}
_TWO_CARDS_SPARE_MIB = 10_000  # beside the weights: with two cards, a climb puts nothing in RAM


def draw_home(seed: int) -> Home:
    rng = random.Random(f"home {seed}")
    name, cards, quants = _pair_up(rng)
    is_windows = rng.random() < 0.3
    machine = Machine(
        cards,
        seed=rng.randrange(2**31),
        desktop_mib=rng.choice((0, 400, 800, 1500)) + 200 * is_windows,
        desktop_swing_mib=100 * is_windows,
        spill_mib=16000 * is_windows,
        cores=rng.choice((6, 8, 12, 16)),
        ram_gb_per_second=round(rng.uniform(30, 80)),
        pcie_gb_per_second=rng.choice((12, 24)),
        disk_gb_per_second=rng.choice((0.5, 3, 3, 6)),
    )
    prompts = rng.choice(list(KINDS))
    concurrency = 4 if rng.random() < 0.1 and prompts not in ("agent", "documents") else 1
    slots = "-np 4" if concurrency > 1 else rng.choice(("-np 1", "-np 1", ""))
    context = rng.choice((16384, 32768, 65536) if model_of(quants[0]).is_hybrid else (16384, 24576))
    habits = {"-ngl 99": 0.5, "-ctk q8_0 -ctv q8_0": 0.35, "-ub 2048": 0.15, "-fa on": 0.5}
    if model_of(quants[0]).is_hybrid:
        habits[f"--spec-type draft-mtp --spec-draft-n-max {rng.randint(2, 6)}"] = 0.4
    return Home(
        f"drawn-{seed}",
        machine,
        quants,
        f"-c {context} {slots}".strip(),
        " ".join(flags for flags, share in habits.items() if rng.random() < share),
        prompts,
        draft=_DRAFTS[name] if rng.random() < 0.6 else None,
        concurrency=concurrency,
    )


def _pair_up(rng: random.Random) -> tuple[str, tuple[Card, ...], tuple[str, ...]]:
    """A model, cards that suit it with the fastest first, and its quants."""
    name = rng.choice(list(_DRAFTS))
    while True:
        first = rng.randrange(len(_QUANTS))
        quants = tuple(f"{name}-{each}" for each in _QUANTS[first:][: rng.randint(1, 3)])
        case = "two cards" if rng.random() < 0.2 else "one card"
        case = "experts" if model_of(quants[0]).experts else case
        cards = [_draw_card(rng) for _ in range(2 if case == "two cards" else 1)]
        low, high = _FULLNESS[case]
        weights_mib, total_mib = weight_bytes(quants[0]) / 2**20, sum(card.mib for card in cards)
        has_room = len(cards) == 1 or total_mib - weights_mib > _TWO_CARDS_SPARE_MIB
        if has_room and low < weights_mib / total_mib < high:
            return name, tuple(sorted(cards, key=lambda card: -card.gb_per_second)), quants


def _draw_card(rng: random.Random) -> Card:
    mib = rng.choice(_CARD_MIB)
    speed = round(mib * rng.uniform(0.02, 0.042))
    return Card(mib, speed, round(speed * rng.uniform(0.06, 0.12)))
