"""Decides whether a gain is real, keeping launch noise apart from the spread between prompts.

Every launch repeats the anchor requests. Their spread within each side is launch noise, and the
gain must pass a one-sided t-test against it. The interval adds the spread between prompts.
docs/measuring.md has the reasons.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import variance

from scipy.special import stdtrit

from tuner.core.profile import Speedup
from tuner.search.scoring import TIE

_FALSE_WIN_RATE = 0.05

Launches = Sequence[Mapping[str, float]]  # for each launch, seconds by request


@dataclass(frozen=True)
class Comparison:
    speedup: Speedup
    is_win: bool
    launch_noise: float


def compare(baseline: Launches, finalist: Launches, anchors: Collection[str]) -> Comparison:
    """Needs two pairs or more; the launches of a pair must hold the same requests."""
    before, after = _Side(baseline, anchors), _Side(finalist, anchors)
    gain = math.log(before.seconds / after.seconds)

    noise = math.sqrt((before.anchor_variance + after.anchor_variance) / 2)
    launch_error = noise * math.hypot(*before.launch_shares, *after.launch_shares)
    noise_margin = _t(2 * (len(baseline) - 1)) * launch_error

    prompts = len(before.request_shares)
    prompt_margin = 0.0
    if prompts > 1:
        # The standard error of a ratio of sums, from each prompt's pull on it.
        pulls = [share - after.request_shares[r] for r, share in before.request_shares.items()]
        prompt_margin = _t(prompts - 1) * math.hypot(*pulls) * math.sqrt(prompts / (prompts - 1))

    margin = math.hypot(noise_margin, prompt_margin)
    speedup = Speedup(math.exp(gain), math.exp(gain - margin), math.exp(gain + margin))
    return Comparison(speedup, gain > max(noise_margin, math.log(TIE)), noise)


class _Side:
    """One config's launches. A request that several of them timed counts once, at its mean."""

    def __init__(self, launches: Launches, anchors: Collection[str]) -> None:
        repeats = Counter(request for launch in launches for request in launch)
        weighted = [{r: seconds / repeats[r] for r, seconds in each.items()} for each in launches]
        self.seconds = sum(sum(launch.values()) for launch in weighted)
        self.launch_shares = [sum(launch.values()) / self.seconds for launch in weighted]
        self.request_shares = {
            request: sum(launch.get(request, 0) for launch in weighted) / self.seconds
            for request in repeats
        }
        self.anchor_variance = variance(
            [math.log(sum(launch[anchor] for anchor in anchors)) for launch in launches]
        )


def _t(degrees_of_freedom: int) -> float:
    return float(stdtrit(degrees_of_freedom, 1 - _FALSE_WIN_RATE))
