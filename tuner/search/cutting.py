"""Cuts replies short where whole ones would leave no time to search or to confirm."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from tuner.core.measurement import Flaw, Measurement, Sample
from tuner.core.request import Request
from tuner.core.timing import seconds_per_token

_LEAST_TOKENS = 32


class Cutter:
    """A reply that was cut is marked with its likely length, by which its rate is weighted."""

    def __init__(self, requests: Sequence[Request]) -> None:
        # Half a tool call does not parse, which would hide a drafter that breaks them.
        self._spared = {request.id for request in requests if request.body.get("tools")}
        self.tokens: int | None = None
        self.natural_tokens = 0  # the mean of the replies that the baseline gave whole

    def fit(self, whole: Sequence[Sample], allowed_seconds: float) -> None:
        """Start cutting if replies like these take longer than is allowed."""
        whole = [sample for sample in whole if sample.request not in self._spared]
        rate = seconds_per_token(whole)
        if self.tokens or not rate:
            return
        natural = fmean(sample.generated_tokens for sample in whole)
        excess_seconds = fmean(sample.seconds for sample in whole) - allowed_seconds
        tokens = max(int(natural - excess_seconds / rate), _LEAST_TOKENS)
        if excess_seconds > 0 and tokens < natural:
            self.tokens, self.natural_tokens = tokens, round(natural)

    def shorten(self, request: Request) -> Request:
        if self.tokens is None or request.id in self._spared:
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
        over = [s.generated_tokens - self.tokens for s in samples if s.request not in self._spared]
        return sum(max(tokens, 0) for tokens in over) * (seconds_per_token(samples) or 0)
