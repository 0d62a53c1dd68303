"""Fits the named parameters of a model to measurements, and keeps the uncertainty of each.

A model asks `Beliefs` for each parameter by name, giving its prior mean and spread (standard
deviation). It gets `Draws`: an array with one value for each of many plausible machines, so that
whatever it works out from them carries its own uncertainty. The first value is the likeliest.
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
# A distance beyond this many standard deviations pulls on the fit no harder, so that one odd launch
# or parameter does not bend the rest.
_SURPRISE = 2.5
_NUDGE, _SETTLED, _LONGEST_STEP, _MOST_STEPS = 1e-4, 0.2, 1.5, 25
# A parameter that an earlier run fitted gets back this share of its prior spread, since the build
# may have changed.
_DOUBT_KEPT = 0.4


class Beliefs:
    """The draws of every parameter, `width` of each.

    Call it with a name and a prior to get them. Parameters in `earlier`, from a previous run, take
    their prior from there instead.
    """

    def __init__(self, earlier: Learned, fitted: dict[str, Draws], width: int) -> None:
        self.width = width
        # The priors of the parameters that were asked for and are not fitted.
        self.expected: dict[str, tuple[float, float]] = {}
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
        """Returns draws of a positive parameter. `spread` is that of its logarithm."""
        return np.exp(self(name, math.log(usual), spread))

    def share(self, name: str, usual: float, spread: float, shift: Draws | float = 0) -> Draws:
        """Returns draws of a parameter between 0 and 1. `spread` and `shift` are in log-odds."""
        odds: Draws = np.exp(self(name, math.log(usual / (1 - usual)), spread) + shift)
        return odds / (1 + odds)

    @property
    def learned(self) -> dict[str, tuple[float, float]]:
        fitted = {n: (float(d[0]), float(d[1:].std())) for n, d in self._fitted.items()}
        return {**self._earlier, **fitted}


def fit(misfits: Misfits, earlier: Learned, start: Learned) -> Beliefs:
    """Fits the parameters by Gauss-Newton steps from `start`.

    Their uncertainty is taken to be normal around the best fit.
    """
    first = Beliefs(earlier, {}, 1)
    if not list(misfits(first)) or not first.expected:
        return Beliefs(earlier, {}, 1 + 2 * _PAIRS_OF_DRAWS)
    names = list(first.expected)
    means, spreads = np.array(list(first.expected.values())).T
    # Each parameter's distance from its prior mean, in standard deviations.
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
    """Returns a zero, and then standard normal draws in opposite pairs, seeded by the name."""
    draws = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(_PAIRS_OF_DRAWS)
    draws /= np.sqrt(np.mean(draws**2))
    return np.concatenate([[0], draws, -draws])
