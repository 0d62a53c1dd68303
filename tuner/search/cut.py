"""Cuts replies short where whole ones would leave no time to search or to confirm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from tuner.core.measurement import Flaw, Measurement, Sample
from tuner.core.request import Request
from tuner.core.timing import seconds_per_token

_LEAST_TOKENS = 32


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
