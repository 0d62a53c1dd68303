"""Shares a run's time between its steps, and cuts replies short where whole ones would not fit."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from statistics import fmean

from tuner.core.measurement import Flaw, Measurement, Sample
from tuner.core.request import Request
from tuner.core.timing import seconds_per_token

MIN_PAIRS = 2
USUAL_PAIRS = 3  # replies are cut until this many short ones fit
AUTO_SEARCH_LAUNCHES = 12
_AUTO_LIMIT_SECONDS = 3400  # an hour, with room for the last launch to run over
_CONFIRMATION_SHARE, _REMATCH_SHARE = 0.4, 0.25
_LEAST_TOKENS = 32
_MOST_TRACED = 24


@dataclass(frozen=True)
class Pace:
    """What a launch of some config costs."""

    overhead_seconds: float
    request_seconds: float

    @classmethod
    def of(cls, measurement: Measurement, cut_seconds: float = 0) -> "Pace":
        """`cut_seconds` were spent on replies that later launches will cut short."""
        filling_seconds = measurement.depth.seconds if measurement.depth else 0
        return cls(
            measurement.elapsed_seconds - measurement.serving_seconds - filling_seconds,
            (measurement.serving_seconds - cut_seconds) / len(measurement.samples),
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
    """A stated number of seconds, or else a fixed amount of work that may take up to an hour."""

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
        """What is left for a retune, which then races its answer against the first command."""
        seconds = self.stated_seconds and self.stated_seconds * (1 - _REMATCH_SHARE)
        return replace(self, stated_seconds=seconds)

    @property
    def baseline_seconds(self) -> float:
        """The baseline's requests get this long, and every trial repeats those that fitted."""
        return self.total_seconds * (0.1 if self.is_stated else 0.05)

    @property
    def most_waves_per_trial(self) -> int:
        return 16 if self.is_stated else 8

    @property
    def confirmation_seconds(self) -> float:
        return self.total_seconds * _CONFIRMATION_SHARE

    def wave_seconds(self, overhead_seconds: float) -> float:
        """The longest that requests may take, for two in each trial and the least confirmation."""
        launch_seconds = self.confirmation_seconds / (2 * USUAL_PAIRS)
        return min(self.baseline_seconds, launch_seconds - overhead_seconds) / 2

    @property
    def trace_seconds(self) -> float:
        return self.total_seconds * 0.14

    @property
    def scoring_seconds(self) -> float:
        """For one pass of one quant over the text that it is scored on."""
        return self.total_seconds * 0.04

    def depth_seconds(self, *, has_gpu: bool) -> float:
        """The most that one launch may spend on filling its context. RAM has no cliff to find."""
        return self.total_seconds * (0.1 if has_gpu or not self.is_stated else 0.04)

    def estimate(self, now: float, trial_seconds: float, checking_seconds: float) -> float:
        """How long the whole run will take, from the baseline's pace."""
        work = self.search_launches * trial_seconds + checking_seconds
        return self.stated_seconds or min(now - self.started + work, self.total_seconds)


def most_traced(requests: Sequence[Request]) -> int:
    """How many of a workload's requests a search may trace. The rest are for the confirmation."""
    return min(len(requests) // 2, _MOST_TRACED)


def total_for(confirmation_seconds: float) -> float:
    """The least budget whose share for confirming is this long."""
    return confirmation_seconds / _CONFIRMATION_SHARE


@dataclass(frozen=True)
class Cut:
    """A reply that was cut is marked with its likely length, by which its rate is weighted."""

    spared: frozenset[str]  # the requests that are never cut
    tokens: int | None = None  # None while replies are timed whole
    natural_tokens: int = 0  # the mean of the replies that the baseline gave whole

    @classmethod
    def none(cls, requests: Sequence[Request]) -> "Cut":
        """Half a tool call does not parse, which would hide a drafter that breaks them."""
        return cls(frozenset(request.id for request in requests if request.body.get("tools")))

    def needed_for(self, whole: Sequence[Sample], allowed_seconds: float) -> "Cut | None":
        """Where to start cutting, if replies like these take longer than is allowed."""
        whole = [sample for sample in whole if sample.request not in self.spared]
        rate = seconds_per_token(whole)
        if self.tokens or not rate:
            return None
        natural = fmean(sample.generated_tokens for sample in whole)
        excess_seconds = fmean(sample.seconds for sample in whole) - allowed_seconds
        tokens = max(int(natural - excess_seconds / rate), _LEAST_TOKENS)
        is_needed = excess_seconds > 0 and tokens < natural
        return Cut(self.spared, tokens, round(natural)) if is_needed else None

    def shorten(self, request: Request) -> Request:
        if self.tokens is None or request.id in self.spared:
            return request
        return request.cut_to(self.tokens)

    def mark(self, measurement: Measurement, requests: Sequence[Request]) -> Measurement:
        limits = {r.id: r.max_tokens for r in requests if self.shorten(r).max_tokens < r.max_tokens}

        def marked(sample: Sample) -> Sample:
            if sample.request not in limits or sample.generated_tokens != self.tokens:
                return sample
            flaw = None if sample.flaw is Flaw.ENDS_IN_THINKING else sample.flaw
            natural = min(self.natural_tokens, limits[sample.request])
            return replace(sample, natural_tokens=natural, flaw=flaw)

        return replace(measurement, samples=tuple(map(marked, measurement.samples)))

    def seconds_over(self, samples: Sequence[Sample]) -> float:
        """What the whole replies among these took beyond the cut."""
        if self.tokens is None:
            return 0
        over = [s.generated_tokens - self.tokens for s in samples if s.request not in self.spared]
        return sum(max(tokens, 0) for tokens in over) * (seconds_per_token(samples) or 0)
