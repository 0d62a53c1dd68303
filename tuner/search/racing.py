"""Stops a trial that can no longer win."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tuner.core.config import Config
from tuner.core.measurement import Sample
from tuner.core.profile import Step
from tuner.search.ranking import leader
from tuner.search.run import Run
from tuner.search.scoring import comparable_seconds

# Any trial has lost once it has taken this many times what the baseline took for all requests.
_LOST_AT = 1.15
# It is a clear loser if, doing the rest in the first share of the leader's time, it would still
# take the second.
_BEST_CASE, _CLEARLY_BEHIND = 0.85, 1.1
_LEAST_WAVES = 2


def race(run: Run, step: Step, config: Config) -> Callable[[Sequence[Sample]], bool]:
    """Only the leader's like are raced against it: others may earn a place on the front."""
    usual = sum(comparable_seconds(list(run.reference.values()), run.reference).values())
    best = leader(run)
    is_plain = replace(config, model=run.baseline.model) == replace(run.baseline, drafters=())
    rival = {}
    if best and step is Step.SEARCH and config.model == best.config.model and not is_plain:
        rival = comparable_seconds(best.samples, run.reference)

    def can_still_win(samples: Sequence[Sample]) -> bool:
        ours = comparable_seconds(samples, run.reference)
        spent = sum(ours.values())
        if rival and len(ours) >= _LEAST_WAVES * run.concurrency:
            left = sum(seconds for request, seconds in rival.items() if request not in ours)
            if spent + _BEST_CASE * left > _CLEARLY_BEHIND * sum(rival.values()):
                return False
        return spent < _LOST_AT * usual

    return can_still_win
