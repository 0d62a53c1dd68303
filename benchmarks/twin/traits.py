"""What differs between machines and is written on no box, drawn from a seed.

The ranges follow the published measurements that `benchmarks.calibration` repeats.
"""

import random
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

_VECTOR_TOKENS = 8
# The time to unpack a type, as a share of the time to read it.
_WEIGHT_DECODING = {
    **{"q8_0": 0.01, "q6_k": 0.08, "q5_k": 0.06, "q4_k": 0.04},
    **{"iq4_xs": 0.09, "q3_k": 0.35, "q2_k": 0.45},
}
_CACHE_DECODING = {"q8_0": 1.2, "q4_0": 3.2}
# The KL divergence that a KV type adds at a depth of 4096 tokens. Keys bear most of it.
_CACHE_ERRORS = {
    **{"f32": 0, "f16": 0, "bf16": 0, "q8_0": 0.003, "q5_1": 0.02, "q5_0": 0.03},
    **{"q4_1": 0.09, "iq4_nl": 0.1, "q4_0": 0.13},
}
_KEYS_SHARE = 0.75


@dataclass(frozen=True)
class Traits:
    batch_steps: tuple[float, ...]  # what batches of 1 to 8 tokens cost, against one token
    tile_tokens: int  # a longer batch is padded to a multiple of this,
    tile_reads: float  # and its reading of the weights takes this many times as long
    reshaping_seconds: float  # for a batch of another length than the one before
    weight_decoding: Mapping[str, float]
    cache_decoding: Mapping[str, float]
    best_threads: int  # for reading weights in RAM
    crowding: float  # how much longer that takes with a thread on every core
    pageable_share: float  # of the bus's speed, when a batch borrows weights from a mapped file
    word_misses: float  # how often an MTP head guesses a new word wrong, at temperature 0
    run_tokens: float  # the mean length of a stretch of easy or of hard words
    prompt_spread: float  # of the logarithm of a drafter's misses, between prompts
    thinking_tokens: int  # the most that a reply thinks
    tool_share: float  # of the replies to requests with tools, those that call one
    key_errors: Mapping[str, float]
    value_errors: Mapping[str, float]
    driver_mib: float  # taken on each card by a process that uses it,
    workspace_mib: float  # and this much more from its first batch on
    launch_noise: float  # the spread of the logarithm of a launch's speed
    heat: float  # how much longer work takes on a fully warm machine


def draw_traits(seed: int, cores: int) -> Traits:
    rng = random.Random(f"traits {seed}")

    def varied(usual: Mapping[str, float]) -> dict[str, float]:
        return {name: value * rng.uniform(0.6, 1.4) for name, value in usual.items()}

    sensitivity = rng.uniform(0.5, 1.6)
    return Traits(
        batch_steps=batch_steps(rng.uniform(0.015, 0.12), rng),
        tile_tokens=rng.choice((8, 16, 16, 32)),
        tile_reads=rng.uniform(1.1, 1.6),
        reshaping_seconds=rng.uniform(0.001, 0.005),
        weight_decoding=varied(_WEIGHT_DECODING),
        cache_decoding=varied(_CACHE_DECODING),
        best_threads=max(round(cores * rng.uniform(0.45, 0.8)), 1),
        crowding=rng.uniform(0.06, 0.3),
        pageable_share=rng.uniform(0.4, 0.6),
        word_misses=rng.uniform(0.15, 0.38),
        run_tokens=rng.uniform(4, 12),
        prompt_spread=rng.uniform(0.15, 0.35),
        thinking_tokens=rng.randint(120, 320),
        tool_share=rng.uniform(0.6, 0.9),
        key_errors={k: v * sensitivity * _KEYS_SHARE for k, v in _CACHE_ERRORS.items()},
        value_errors={k: v * sensitivity * (1 - _KEYS_SHARE) for k, v in _CACHE_ERRORS.items()},
        driver_mib=rng.uniform(220, 480),
        workspace_mib=rng.uniform(30, 130),
        launch_noise=rng.uniform(0.01, 0.04),
        heat=rng.uniform(0.01, 0.08),
    )


def batch_steps(mean_step: float, rng: random.Random) -> tuple[float, ...]:
    """Most further tokens are cheap, and two of them are dear."""
    steps = [rng.uniform(0.2, 1) for _ in range(_VECTOR_TOKENS - 1)]
    for index in rng.sample(range(1, len(steps)), 2):
        steps[index] += rng.uniform(1.5, 3)
    scale = mean_step * len(steps) / sum(steps)
    return tuple(accumulate((step * scale for step in steps), initial=1))
