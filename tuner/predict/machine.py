"""Predicts how long this machine takes for a batch or a request, from a few that were timed."""

import bisect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from tuner.core.measurement import Sample
from tuner.core.timing import seconds_per_token

_LEAST_BATCHES = 5


@dataclass(frozen=True)
class BatchTimes:
    timed: Sequence[tuple[int, float]]  # tokens and seconds, the smallest batch first

    @classmethod
    def fit(
        cls, timed: Mapping[int, float], token_seconds: float, prefill_rate: float | None
    ) -> "BatchTimes":
        """With too few batches timed, each token after the first costs as much as in prefill."""
        if len(timed) >= _LEAST_BATCHES:
            return cls(sorted(timed.items()))
        return cls([(1, token_seconds), (1025, token_seconds + 1024 / (prefill_rate or math.inf))])

    def extra_seconds(self, tokens: int) -> float:
        """What a batch of this many tokens takes beyond the smallest one."""
        timed = self.timed
        if tokens >= timed[-1][0]:
            return timed[-1][1] * tokens / timed[-1][0] - timed[0][1]
        above = max(bisect.bisect_right(timed, tokens, key=lambda batch: batch[0]), 1)
        (low, quick), (high, slow) = timed[above - 1 : above + 1]
        return quick + (slow - quick) * (tokens - low) / (high - low) - timed[0][1]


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
        """The same request and reply, as they would have been timed here."""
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
