"""Works out what a request would take with no drafter, from others that were timed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from tuner.core.measurement import Sample
from tuner.core.timing import seconds_per_token


@dataclass(frozen=True)
class PlainTimes:
    """What a request takes with no drafter, which hardly depends on its text."""

    fixed_seconds: float
    prefill_token_seconds: float
    reply_token_seconds: float

    @classmethod
    def fit(cls, samples: Sequence[Sample]) -> "PlainTimes":
        rest = (max(s.seconds - s.prefill_seconds - s.decode_seconds, 0) for s in samples)
        prefill = sum(s.prefill_seconds for s in samples) / (
            sum(s.prefill_tokens for s in samples) or 1
        )
        return cls(fmean(rest), prefill, seconds_per_token(samples) or 0)

    def of(self, sample: Sample, factor: float = 1) -> Sample:
        """Returns `sample` with the times that it would have with no drafter, times `factor`."""
        prefill = factor * self.prefill_token_seconds * sample.prefill_tokens
        decoding = factor * self.reply_token_seconds * max(sample.generated_tokens - 1, 0)
        return replace(
            sample,
            seconds=factor * self.fixed_seconds + prefill + decoding,
            prefill_seconds=prefill,
            decode_seconds=decoding,
            drafted_tokens=0,
            accepted_tokens=0,
            flaw=None,
        )
