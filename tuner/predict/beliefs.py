"""Fits the named figures of a model to measurements, and keeps the doubt about each.

A model asks for each figure by name, with what is expected of it before any measurement. It gets
an array with one value for each of many possible machines, so that whatever it works out from
them carries its own doubt. The first value is the likeliest.
"""

import math
import zlib
from collections.abc import Callable, Iterable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from tuner.core.config import Learned

Draws = NDArray[np.float64]
# Gives each measurement's distance from the model, in units of that measurement's noise.
Misfits = Callable[["Beliefs"], Iterable[Draws]]

_PAIRS_OF_DRAWS = 64
# A distance beyond this pulls no harder, so that one odd launch or figure does not bend the rest.
_SURPRISE = 2.5
_NUDGE, _SETTLED, _LONGEST_STEP, _MOST_STEPS = 1e-4, 0.2, 1.5, 25
# An earlier run's figure keeps this share of its first doubt, since the build may have changed.
_DOUBT_KEPT = 0.4


class Beliefs:
    """`earlier` stands in for what a model expects of the figures that it holds."""

    def __init__(self, earlier: Learned, fitted: dict[str, Draws], width: int) -> None:
        self.width = width
        self.expected: dict[str, tuple[float, float]] = {}  # of the figures that were not fitted
        self._earlier, self._fitted, self._draws = earlier, fitted, dict(fitted)

    def __call__(self, name: str, mean: float, spread: float) -> Draws:
        if name not in self._draws:
            if name in self._earlier:
                mean, known = self._earlier[name]
                spread = min(float(np.hypot(known, _DOUBT_KEPT * spread)), spread)
            self.expected[name] = mean, spread
            self._draws[name] = mean + spread * _luck(name)[: self.width]
        return self._draws[name]

    def factor(self, name: str, usual: float, spread: float) -> Draws:
        """A positive figure. `spread` is that of its logarithm."""
        return np.exp(self(name, math.log(usual), spread))

    def share(self, name: str, usual: float, spread: float, shift: Draws | float = 0) -> Draws:
        """A figure between 0 and 1. `spread` and `shift` are of its log-odds."""
        odds: Draws = np.exp(self(name, math.log(usual / (1 - usual)), spread) + shift)
        return odds / (1 + odds)

    @property
    def learned(self) -> dict[str, tuple[float, float]]:
        fitted = {n: (float(d[0]), float(d[1:].std())) for n, d in self._fitted.items()}
        return {**self._earlier, **fitted}


def fit(misfits: Misfits, earlier: Learned, start: Learned) -> Beliefs:
    """By Gauss-Newton steps from `start`, with the doubt taken as normal around the best fit."""
    first = Beliefs(earlier, {}, 1)
    if not list(misfits(first)) or not first.expected:
        return Beliefs(earlier, {}, 1 + 2 * _PAIRS_OF_DRAWS)
    names = list(first.expected)
    means, spreads = np.array(list(first.expected.values())).T
    # Each figure's distance from what was expected of it, in spreads.
    at = (np.array([start.get(n, first.expected[n])[0] for n in names]) - means) / spreads
    nudges = _NUDGE * np.eye(len(names), len(names) + 1, 1)

    def beliefs_around(offsets: Draws) -> Beliefs:
        values = means[:, None] + spreads[:, None] * (at[:, None] + offsets)
        return Beliefs(earlier, dict(zip(names, values, strict=True)), offsets.shape[1])

    for steps in range(_MOST_STEPS):
        distances = np.array(list(misfits(beliefs_around(nudges))))
        misses, slopes = distances[:, 0], (distances[:, 1:] - distances[:, :1]) / _NUDGE
        weighted = slopes.T * _pull(misses)
        curvature = weighted @ slopes + np.diag(_pull(at))
        step = np.linalg.solve(curvature, weighted @ misses + _pull(at) * at)
        if step @ curvature @ step < _SETTLED:
            break
        at = at - step * min(_LONGEST_STEP / np.abs(step).max(), 1) * (1 - steps / _MOST_STEPS)
    luck = np.array([_luck(name) for name in names])
    return beliefs_around(np.linalg.solve(np.linalg.cholesky(curvature).T, luck))


def _pull(distances: Draws) -> Draws:
    return _SURPRISE / np.maximum(np.abs(distances), _SURPRISE)


@cache
def _luck(name: str) -> Draws:
    """A zero, and then normal draws in opposite pairs. A name always gets the same."""
    draws = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(_PAIRS_OF_DRAWS)
    draws /= np.sqrt(np.mean(draws**2))
    return np.concatenate([[0], draws, -draws])
