"""Fits a model drafter's speed at every depth, from one launch or more.

A round of depth n yields 1 + a + ... + a^n tokens, where a is the chance that the next guess is
right, and its cost grows linearly with n. The counts give a, free of timing noise.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from tuner.core.measurement import Sample

# A round of no depth costs one plain token, but a drafter may add a fixed cost to that.
_WEIGHT_OF_PLAIN = 0.3
# A round that costs this many times what shallower ones foretell has fallen off a memory cliff.
_COLLAPSED_AT = 2
_CLAMPED_AT = 0.75
_BISECTIONS = 20


@dataclass(frozen=True)
class Curve:
    """Costs are in plain tokens."""

    chances: Sequence[tuple[float, int]]  # for each request: a, and the tokens of its reply
    fixed_cost: float
    draft_cost: float
    deepest: float  # the server drafts no deeper
    collapses_at: float

    def cost(self, depth: int) -> float | None:
        """Of one token."""
        if depth >= self.collapses_at:
            return None
        n = min(depth, self.deepest)
        rounds = [(1 / _yield(a, n), tokens) for a, tokens in self.chances]
        return (self.fixed_cost + self.draft_cost * n) * _weighted(rounds)

    def hoped_cost(self, depth: int) -> float | None:
        """Half way to what it would cost if every draft stopped at its first wrong guess."""
        made = [(_yield(a, min(depth, self.deepest)), tokens) for a, tokens in self.chances]
        least = _weighted([((self.fixed_cost + self.draft_cost * (y - 1)) / y, t) for y, t in made])
        cost = self.cost(depth)
        return cost and math.sqrt(cost * least)


def fit_curve(launches: Mapping[int, Sequence[Sample]], token_seconds: float) -> Curve | None:
    """`launches` are by depth, and drafted that many tokens in every round."""
    points = [(0.0, 1.0, _WEIGHT_OF_PLAIN)]
    chances = defaultdict(list)
    lengths = {}
    deepest = collapses_at = math.inf
    for depth, samples in sorted(launches.items()):
        timed = [sample for sample in samples if sample.drafted_tokens and _rounds(sample) > 0]
        if not (rounds := sum(map(_rounds, timed))):
            continue
        reached = sum(sample.drafted_tokens for sample in timed) / rounds
        if reached < _CLAMPED_AT * depth:
            deepest = max(reached, 1)
        n = min(depth, deepest)
        cost = sum(sample.decode_seconds for sample in timed) / rounds / token_seconds
        if len(points) > 1:
            fixed, slope = _line(points)
            if cost > _COLLAPSED_AT * (fixed + slope * n):
                collapses_at = depth
                break
        points.append((n, cost, 1))
        for sample in timed:
            made = 1 + sample.accepted_tokens / _rounds(sample)
            chances[sample.request].append((_chance(made, n), n))
            lengths[sample.request] = sample.reply_tokens
    if not chances:
        return None
    pooled = [(_weighted(each), lengths[request]) for request, each in chances.items()]
    return Curve(pooled, *_line(points), deepest, collapses_at)


def _rounds(sample: Sample) -> int:
    return sample.generated_tokens - 1 - sample.accepted_tokens


def _yield(chance: float, depth: float) -> float:
    return depth + 1 if chance >= 1 else (1 - math.pow(chance, depth + 1)) / (1 - chance)


def _chance(made: float, depth: float) -> float:
    low, high = 0.0, 1.0
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if _yield(middle, depth) < made else (low, middle)
    return low


def _line(points: Sequence[tuple[float, float, float]]) -> tuple[float, float]:
    """Weighted least squares over (depth, cost, weight). Deeper is never cheaper."""
    depth, cost = (_weighted([(point[axis], point[2]) for point in points]) for axis in (0, 1))
    spread = sum(weight * (n - depth) ** 2 for n, _, weight in points)
    slope = max(sum(weight * (n - depth) * (c - cost) for n, c, weight in points) / spread, 0)
    return cost - slope * depth, slope


def _weighted(pairs: Sequence[tuple[float, float]]) -> float:
    return fmean([value for value, _ in pairs], [weight for _, weight in pairs])
