"""Picks the finalist and the Pareto front from a run's trials."""

import math

from tuner.core.measurement import Outcome
from tuner.core.profile import Step, Trial
from tuner.search.run import Run
from tuner.search.scoring import TIE, drafting_mattered

_NOT_FAILURES = (Outcome.OK, Outcome.RACED_OUT)


def seconds_of(trial: Trial) -> float:
    return trial.speed.seconds_per_request if trial.speed else math.inf


def contenders(run: Run) -> list[Trial]:
    """Trials that timed all of the search's requests, and whose speed can be believed."""
    failed = {trial.config for trial in run.trials if trial.outcome not in _NOT_FAILURES}
    finished = [
        trial
        for trial in run.trials
        if trial.step is not Step.CONFIRM and trial.outcome is Outcome.OK
        if trial.step is Step.BASELINE or trial.config not in failed
    ]
    believable = [
        trial
        for trial in finished
        if trial.step is Step.BASELINE
        or not trial.config.drafters
        or drafting_mattered(trial.samples)
    ]
    return believable or finished


def leader(run: Run) -> Trial | None:
    """The fastest contender. Ties go to the baseline, and then to the simpler config."""
    trials = contenders(run)
    fastest = min(map(seconds_of, trials), default=math.inf)
    return min(
        (trial for trial in trials if seconds_of(trial) <= fastest * TIE),
        key=lambda t: (t.step is not Step.BASELINE, t.config.complexity, seconds_of(t)),
        default=None,
    )


def pareto_front(trials: list[Trial]) -> list[Trial]:
    """Those that nothing beats on both speed and memory, fastest first."""
    by_vram = all(trial.vram_bytes is not None for trial in trials)
    sized = [(trial.vram_bytes if by_vram else trial.ram_bytes, trial) for trial in trials]
    front: list[Trial] = []
    for _, trial in sorted(sized, key=lambda each: (each[0] or math.inf, seconds_of(each[1]))):
        if not front or seconds_of(trial) < seconds_of(front[-1]):
            front.append(trial)
    return front[::-1]
