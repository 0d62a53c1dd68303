"""Random commands for every family of model that the twin has."""

import random
from dataclasses import dataclass

from benchmarks.twin.models import MODELS, QUANTS

_MTP = "--spec-type draft-mtp"
# Each target, with its family and the flags of its model drafters.
TARGETS = {
    "llama-14b": ("dense", ["-md llama-1b-Q8_0.gguf --spec-type draft-simple"]),
    "llama-70b": ("dense", ["-md llama-1b-Q8_0.gguf --spec-type draft-simple"]),
    "qwen-9b": ("hybrid", [_MTP]),
    "qwen-27b": ("hybrid", [_MTP]),
    "qwen-35b-a3b": ("experts", [_MTP]),
    "gemma-27b": ("sliding window", ["-md gemma-1b-Q8_0.gguf --spec-type draft-simple"]),
    "glm-30b-a3b": ("MLA", []),
}
_ON_THE_NEWEST = {
    "llama-14b": ["-md llama-14b-eagle3-Q8_0.gguf --spec-type draft-eagle3"],
    "qwen-9b": ["-md qwen-9b-dflash-Q8_0.gguf --spec-type draft-dflash"],
}


@dataclass(frozen=True)
class Draw:
    family: str
    is_newest: bool  # which build it runs on
    cards: int
    flags: list[str]  # files are named from their folder
    placement: list[str]
    other_placement: list[str]


def draw(seed: int) -> Draw:
    rng = random.Random(f"memory {seed}")
    name, is_newest, cards = rng.choice(list(TARGETS)), rng.random() < 0.5, rng.choice((1, 1, 2))
    family, drafters = TARGETS[name]
    drafters = drafters + _ON_THE_NEWEST.get(name, []) * is_newest
    flags = [
        f"-m {name}-{rng.choice(list(QUANTS))}.gguf",
        f"-c {rng.choice((4096, 8192, 16384, 32768, 65536))}",
        rng.choice(("", "-np 1", "-np 1", "-np 2")),
        f"-ub {rng.choice((128, 256, 512, 512, 512, 1024, 2048))}",
        rng.choice(
            ("", "", "", "-fa off", *(f"-ctk {t} -ctv {t}" for t in ("q8_0", "q8_0", "q4_0")))
        ),
    ]
    if drafters and rng.random() < 0.6:
        flags.append(f"{rng.choice(drafters)} --spec-draft-n-max {rng.randint(1, 8)}")
    elif rng.random() < 0.3:
        flags.append(f"--spec-type ngram-simple --spec-ngram-simple-size-m {rng.choice((16, 48))}")
    placement = other = _placement(rng, name, cards)
    while other == placement:
        other = _placement(rng, name, cards)
    return Draw(family, is_newest, cards, " ".join(flags).split(), placement, other)


def _placement(rng: random.Random, name: str, cards: int) -> list[str]:
    model = MODELS[name]
    if rng.random() < 0.4:
        flags = "-ngl 99"
    elif model.experts:
        flags = f"-ngl 99 -ncmoe {rng.randint(1, model.blocks)}"
    else:
        flags = f"-ngl {rng.randint(model.blocks // 3, model.blocks)}"
    return (flags + f" -ts {rng.randint(1, 3)},{rng.randint(1, 3)}" * (cards > 1)).split()
