"""Estimates a speed-up from a race's times, and says whether it is statistically *shown*.

A race is pairs of launches of the baseline and a finalist. A *look* is a test of the result so far:
an early one after a pair, or a last one when the time or the prompts run out. DESIGN.md gives the
reasons for the method.

Launch noise and the spread between prompts are kept apart. The first comes from the requests that
every launch repeats, and the second from leaving out one prompt, or one whole chat, at a time.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import NormalDist, fmean, variance

import numpy as np

from tuner.core.profile import Speedup
from tuner.core.timing import TIE

# The chance that a look calls a config faster that is not. The early ones together take about 1%.
_EARLY_RISK = 0.004
# For a race's last look, and for the last look of each continuation by a later run.
_LAST_RISKS = (0.04, 0.02, 0.01)
_LIKELY_RISK, _TAIL = 0.15, 0.05
# A race stops early when it has missed the rare slow prompts, which also makes it look certain.
# These were fitted so that claims are unbiased, and intervals hold, where gains vary tenfold.
_LUCK, _EARLY_LUCK, _EARLY_WIDTH = 1.3, 0.3, 1.45
ENOUGH_PROMPTS, _ENOUGH_PAIRS = 10, 4
_NORMAL = NormalDist()

Launches = Sequence[Mapping[str, float]]  # for each launch, seconds by request


@dataclass(frozen=True)
class Prompt:
    unit: Hashable  # the same for the turns of one chat, which count as one prompt
    weight: float = 1
    # The baseline's estimated time, up to a common factor. It stands in where the baseline did not
    # run the request.
    expected_seconds: float = 1


@dataclass(frozen=True)
class Gain:
    """A speed-up and its uncertainty, in logarithms. The errors are standard errors."""

    estimate: float
    launch_noise: float
    launch_error: float
    prompt_error: float
    pairs: int
    units: int

    @property
    def error(self) -> float:
        return math.hypot(self.launch_error, self.prompt_error)

    def margin(self, tail: float) -> float:
        """Returns the margin that the estimate's error exceeds with the chance `tail`.

        It uses Student's t, with Welch's degrees of freedom.
        """
        parts = self.launch_error**4 / (2 * (self.pairs - 1))
        parts += self.prompt_error**4 / max(self.units - 1, 1)
        return t_quantile(self.error**4 / parts, tail) * self.error if parts else 0

    def is_shown(self, last_looks: int) -> bool:
        """Whether the gain is over a tie, and significant at the risk that this look allows.

        `last_looks` is 0 while the race could go on, and then counts the times that it ended.
        """
        return self._exceeds(_risk(last_looks))

    @property
    def is_likely(self) -> bool:
        return self._exceeds(_LIKELY_RISK)

    @property
    def is_hopeless(self) -> bool:
        """Whether a gain is so unlikely that the race can stop.

        A few prompts may all be of the kind that gains nothing, so this needs enough prompts or
        pairs.
        """
        has_enough = self.units >= ENOUGH_PROMPTS or self.pairs >= _ENOUGH_PAIRS
        return has_enough and self.estimate + self.margin(_LIKELY_RISK) < math.log(TIE)

    def speedup(self, last_looks: int) -> Speedup:
        """Returns the speed-up to report, with its interval.

        A lucky race is likelier to show a gain, so the likely share of luck is taken off a gain
        that is shown.
        """
        bar, claim = self.margin(_risk(last_looks)), self.estimate
        if self.error and self.is_shown(last_looks):
            lead = (self.estimate - bar) / self.error
            claim -= _LUCK * self.error * _NORMAL.pdf(lead) / _NORMAL.cdf(lead)
            claim -= _EARLY_LUCK * self.prompt_error * (not last_looks)
        low, high = self.estimate - bar, self.estimate + bar
        if not last_looks:
            margin = replace(self, prompt_error=_EARLY_WIDTH * self.prompt_error).margin(_TAIL)
            low, high = max(claim - margin, low), claim + margin
        return Speedup(*map(math.exp, (claim, low, high)))

    def _exceeds(self, risk: float) -> bool:
        return self.estimate > max(self.margin(risk), math.log(TIE))


def _risk(last_looks: int) -> float:
    return _LAST_RISKS[min(last_looks, len(_LAST_RISKS)) - 1] if last_looks else _EARLY_RISK


def estimate_gain(baseline: Launches, finalist: Launches, prompts: Mapping[str, Prompt]) -> Gain:
    """Estimates the gain from two or more pairs of launches, which must all share a request.

    The finalist may have timed requests that the baseline did not. The baseline is given their
    expected time, scaled as on the requests that it did time.
    """
    anchors = set.intersection(*map(set, [*baseline, *finalist]))
    before, after = _Side(baseline, anchors, prompts), _Side(finalist, anchors, prompts)
    noise = math.sqrt((before.anchor_variance + after.anchor_variance) / 2)

    sums: dict[Hashable, _Sums] = defaultdict(_Sums)
    for request, seconds in after.seconds.items():
        prompt = prompts[request]
        sums[prompt.unit].add(
            seconds, before.seconds.get(request), prompt.weight * prompt.expected_seconds
        )
    totals = [sum(column) for column in zip(*(each.figures for each in sums.values()), strict=True)]
    whole = _log_gain(*totals)
    rests = ([a - b for a, b in zip(totals, each.figures, strict=True)] for each in sums.values())
    others = [_log_gain(*rest) for rest in rests if min(rest[:2]) > 1e-9 * min(totals[:2])]
    units = len(others)
    error = math.sqrt((units - 1) ** 2 / units * variance(others)) if units > 1 else 0
    # A ratio from few prompts errs upwards, since it seldom meets the rare slow one.
    bias = (units - 1) * (fmean(others) - whole) if units > 1 else 0
    launch_error = noise * math.hypot(*before.launch_shares, *after.launch_shares)
    # Some of the spread between prompts is only that of the launches that they were in.
    spread = sum(
        (each.figures[side] / totals[side]) ** 2 for each in sums.values() for side in (0, 1)
    )
    error = math.sqrt(max(error**2 - noise**2 * spread * (1 - 1 / len(baseline)), 0))
    return Gain(whole - bias, noise, launch_error, error, len(baseline), units)


@dataclass
class _Sums:
    """Four sums of seconds, for one prompt or chat.

    They are the finalist's, the baseline's, and the baseline's expected time for the requests that
    it ran and for those that it did not.
    """

    figures: list[float] = field(default_factory=lambda: [0.0] * 4)

    def add(self, ours: float, theirs: float | None, expected: float) -> None:
        more = (ours, 0, 0, expected) if theirs is None else (ours, theirs, expected, 0)
        self.figures = [a + b for a, b in zip(self.figures, more, strict=True)]


def _log_gain(ours: float, theirs: float, expected_timed: float, expected_untimed: float) -> float:
    return math.log(theirs * (1 + expected_untimed / expected_timed) / ours)


class _Side:
    """One config's launches. A request that several of them timed counts once, at its mean."""

    def __init__(
        self, launches: Launches, anchors: Collection[str], prompts: Mapping[str, Prompt]
    ) -> None:
        repeats = Counter(request for launch in launches for request in launch)
        parts = [
            {r: s * prompts[r].weight / repeats[r] for r, s in each.items()} for each in launches
        ]
        self.seconds = {r: sum(launch.get(r, 0) for launch in parts) for r in repeats}
        self.launch_shares = [sum(each.values()) / sum(self.seconds.values()) for each in parts]
        self.anchor_variance = variance(
            [math.log(sum(launch[anchor] for anchor in anchors)) for launch in launches]
        )


def t_quantile(degrees: float, tail: float) -> float:
    """The value that Student's t exceeds with this chance, for one degree of freedom or more.

    With t = sqrt(degrees) * tan(angle), the density of the angle is cos(angle) ** (degrees - 1).
    """
    angles = np.linspace(0, min(math.pi / 2, 8 / math.sqrt(degrees)), 1025)
    density = np.cos((angles[1:] + angles[:-1]) / 2) ** (degrees - 1)
    below = np.concatenate([[0], np.cumsum(density)])
    return math.sqrt(degrees) * math.tan(np.interp((1 - 2 * tail) * below[-1], below, angles))
