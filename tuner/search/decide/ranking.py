"""Picks the finalist from a run's trials."""

import math
from dataclasses import replace

from tuner.core.measurement import Outcome
from tuner.core.profile import Step, Trial
from tuner.core.timing import TIE
from tuner.search.run import Run

_CLEARLY_SLOWER = 1.1


def seconds_of(trial: Trial) -> float:
    return trial.speed.seconds_per_request if trial.speed else math.inf


def expected_seconds(run: Run, trial: Trial) -> float:
    return seconds_of(trial) * run.corrections.get(trial.config.drafting, 1)


def contenders(run: Run) -> list[Trial]:
    """Trials that may be recommended."""
    return [trial for trial in finishers(run) if run.is_faithful(trial.config)]


def finishers(run: Run) -> list[Trial]:
    """Trials that timed all of the search's requests, and whose speed can be believed."""
    failed = {t.config for t in run.trials if t.outcome.is_failure}
    finished = [
        trial
        for trial in run.trials
        if trial.step.is_ranked and trial.outcome is Outcome.OK and not trial.excluded
        if trial.step is Step.BASELINE or trial.config not in failed
    ]
    finished = list({trial.config: trial for trial in reversed(finished)}.values())[::-1]
    # Other programs may have taken memory since a trial ran.
    fitting = [
        t for t in finished if t.step is Step.BASELINE or not run.headroom.in_the_reserve(t.gpus)
    ]
    return fitting or finished


def leader(run: Run) -> Trial | None:
    """The fastest contender. Ties go to the baseline, and then to the simpler config."""
    trials = contenders(run)
    trials = [trial for trial in trials if not any(_outranks(other, trial) for other in trials)]
    usual = min((seconds_of(t) for t in trials if t.step is Step.BASELINE), default=math.inf)
    # No prediction may lift a config over a baseline that it did not beat when measured.
    trials = [t for t in trials if t.step is Step.BASELINE or seconds_of(t) * TIE < usual]
    seconds = {trial.number: expected_seconds(run, trial) for trial in trials}
    fastest = min(seconds.values(), default=math.inf)
    return min(
        (trial for trial in trials if seconds[trial.number] <= fastest * TIE),
        key=lambda t: (t.step is not Step.BASELINE, t.config.complexity, seconds[t.number]),
        default=None,
    )


def _outranks(higher: Trial, lower: Trial) -> bool:
    """One layer gains about as much as a launch varies, so more win unless clearly slower."""
    if not (higher.config.placement and lower.config.placement):
        return False
    is_alike = replace(higher.config, placement=lower.config.placement) == lower.config
    holds_more = (higher.vram_bytes or 0) > (lower.vram_bytes or 0)
    return is_alike and holds_more and seconds_of(higher) < _CLEARLY_SLOWER * seconds_of(lower)
