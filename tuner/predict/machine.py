"""Predicts how long this machine takes for a batch of tokens, from a few that were timed."""

import bisect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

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
