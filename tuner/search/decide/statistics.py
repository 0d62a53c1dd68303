"""Decides whether a gain is real, keeping launch noise apart from the spread between prompts.

Every launch repeats the anchor requests. Their spread within each side is launch noise. The
interval holds that and the spread between prompts, and a gain is shown only if all of the interval
is above 1. docs/measuring.md has the reasons.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import variance

from scipy.special import stdtrit

from tuner.core.profile import Speedup
from tuner.core.timing import TIE

# One-sided, so the first gives the 90% interval.
_SHOWN_AT, _LIKELY_AT = 0.95, 0.85

Launches = Sequence[Mapping[str, float]]  # for each launch, seconds by request


@dataclass(frozen=True)
class Comparison:
    speedup: Speedup
    is_win: bool
    is_likely: bool  # a gain is probable, whether or not it is shown
    launch_noise: float


def compare(baseline: Launches, finalist: Launches, anchors: Collection[str]) -> Comparison:
    """Needs two pairs or more; the launches of a pair must hold the same requests."""
    before, after = _Side(baseline, anchors), _Side(finalist, anchors)
    gain = math.log(before.seconds / after.seconds)

    noise = math.sqrt((before.anchor_variance + after.anchor_variance) / 2)
    launch_error = noise * math.hypot(*before.launch_shares, *after.launch_shares)

    # The standard error of a ratio of sums, from each prompt's pull on it.
    pulls = [share - after.request_shares[r] for r, share in before.request_shares.items()]
    freedom = max(len(pulls) - 1, 1)
    prompt_error = math.hypot(*pulls) * math.sqrt(len(pulls) / freedom)

    def margin(confidence: float) -> float:
        return math.hypot(
            stdtrit(2 * (len(baseline) - 1), confidence) * launch_error,
            stdtrit(freedom, confidence) * prompt_error,
        )

    shown, likely = margin(_SHOWN_AT), margin(_LIKELY_AT)
    speedup = Speedup(math.exp(gain), math.exp(gain - shown), math.exp(gain + shown))
    is_win, is_likely = (gain > max(each, math.log(TIE)) for each in (shown, likely))
    return Comparison(speedup, is_win, is_likely, noise)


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
