"""Shares a run's time between its steps.

The steps are the search, an untimed launch that gathers replies (the *trace*), quality scores,
tests with a full context, and the final race against the baseline (the *confirmation*).
"""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from statistics import fmean

from tuner.core.measurement import Measurement
from tuner.core.request import Request
from tuner.core.timing import unspent_seconds

MIN_PAIRS = 2
USUAL_PAIRS = 3
AUTO_SEARCH_LAUNCHES = 12
_AUTO_LIMIT_SECONDS = 3400  # an hour, with room for the last launch to run over
_CONFIRMATION_SHARE, _REMATCH_SHARE = 0.4, 0.25
_AUTO_TRIAL_SECONDS, _AUTO_TRACE_SECONDS = 30, 55
_USUAL_LAUNCHES = 7  # of an automatic search, counting those for the Pareto front
_FRONT_LAUNCHES = 2
_MOST_TRACED = 24


@dataclass(frozen=True)
class Pace:
    """The time that a launch of some config takes: a fixed overhead, and so much a request."""

    overhead_seconds: float
    request_seconds: float

    @classmethod
    def of(cls, measurement: Measurement, *, whole: bool = False) -> "Pace":
        """Returns a launch's pace. With `whole`, replies that were cut count at full length."""
        samples, filling = measurement.samples, measurement.saving_seconds
        filling += measurement.depth.seconds if measurement.depth else 0
        return cls(
            measurement.elapsed_seconds - measurement.serving_seconds - filling,
            (measurement.serving_seconds + whole * unspent_seconds(samples)) / len(samples),
        )

    @classmethod
    def mean(cls, paces: Sequence["Pace"]) -> "Pace":
        return cls(*map(fmean, zip(*map(astuple, paces), strict=True)))

    def seconds(self, requests: int) -> float:
        return self.overhead_seconds + requests * self.request_seconds

    def __add__(self, other: "Pace") -> "Pace":
        """The pace of a pair of launches."""
        return Pace(
            self.overhead_seconds + other.overhead_seconds,
            self.request_seconds + other.request_seconds,
        )


@dataclass(frozen=True)
class Budget:
    """A stated number of seconds, or else as long as a gain is likely, up to an hour."""

    stated_seconds: float | None
    started: float
    auto_launches: int = AUTO_SEARCH_LAUNCHES

    @property
    def is_stated(self) -> bool:
        return self.stated_seconds is not None

    @property
    def total_seconds(self) -> float:
        return self.stated_seconds or _AUTO_LIMIT_SECONDS

    @property
    def search_launches(self) -> float:
        return math.inf if self.is_stated else self.auto_launches

    @property
    def deadline(self) -> float:
        return self.started + self.total_seconds

    @property
    def before_a_rematch(self) -> "Budget":
        """The budget for a retune itself, less the time to race the user's first command after."""
        seconds = self.stated_seconds and self.stated_seconds * (1 - _REMATCH_SHARE)
        return replace(self, stated_seconds=seconds)

    @property
    def trial_seconds(self) -> float:
        """Every trial sends the requests that the baseline would answer whole in this time."""
        return self.stated_seconds * 0.07 if self.stated_seconds else _AUTO_TRIAL_SECONDS

    def least_promise(self, seconds: float) -> float:
        """Returns the expected gain that makes a launch this long worth making.

        The gain is a share of the best config's time.
        """
        return 0.003 if self.is_stated else 0.007 * max(seconds / _AUTO_TRIAL_SECONDS, 1)

    @property
    def most_waves_per_trial(self) -> int:
        return 16 if self.is_stated else 8

    @property
    def confirmation_seconds(self) -> float:
        return self.total_seconds * _CONFIRMATION_SHARE

    @property
    def trace_seconds(self) -> float:
        return self.stated_seconds * 0.12 if self.stated_seconds else _AUTO_TRACE_SECONDS

    @property
    def scoring_seconds(self) -> float:
        """The time for one pass of one quant over the text on which its quality is scored."""
        return self.total_seconds * 0.04

    def depth_seconds(self, *, has_gpu: bool) -> float:
        """Returns the most time that one launch may spend on filling its context.

        A stated budget gives less without a GPU, where there is no VRAM limit to run into.
        """
        return self.total_seconds * (0.1 if has_gpu or not self.is_stated else 0.04)

    def estimate(self, now: float, trial_seconds: float, checking_seconds: float) -> float:
        """How long the whole run will take, from the baseline's pace."""
        left = self.remaining(now, 0, trial_seconds, checking_seconds)
        return self.stated_seconds or now - self.started + left

    def remaining(
        self, now: float, launched: int, trial_seconds: float, checking_seconds: float
    ) -> float:
        """How much longer the run will take, after so many launches of the search."""
        usual = max(min(self.search_launches, _USUAL_LAUNCHES) - launched, _FRONT_LAUNCHES)
        work = math.inf if self.is_stated else usual * trial_seconds + checking_seconds
        return min(work, self.deadline - now)


def most_traced(requests: Sequence[Request]) -> int:
    """Returns how many requests the trace may use. The rest are kept for the confirmation."""
    return min(len(requests) // 2, _MOST_TRACED)


def total_for(confirmation_seconds: float) -> float:
    """The least budget whose share for confirming is this long."""
    return confirmation_seconds / _CONFIRMATION_SHARE
