"""Ranks the trials that may be recommended.

It finds the best one (the *leader*), and the Pareto front of speed against memory.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

from tuner.core.config import Config
from tuner.core.profile import Step, Trial
from tuner.core.settings import RUNTIME, values_set
from tuner.core.timing import TIE
from tuner.search.decide.eligibility import Ground, held_back_by, is_lossy
from tuner.search.history import History

# What each change must gain to be worth having, as a share of the time.
_SETTING_BURDEN, _DRAFTER_BURDEN, _LOSS_BURDEN = 0.002, 0.01, 0.015
_ASIDE = (Step.FRONT, Step.CONTEXT)  # these are launched for less memory or more context


def expected_seconds(history: History, trial: Trial) -> float:
    """Returns the time that a trial is ranked by.

    That is its measured time as the models correct it, multiplied by its `burden`.
    """
    corrections = history.fit.corrections if history.fit else {}
    return (
        history.seconds_of(trial) * corrections.get(trial.number, 1) * burden(history, trial.config)
    )


def burden(history: History, config: Config) -> float:
    """Returns a factor on the config's time that penalises each change from the baseline.

    Ties then go to the baseline, and after that to the simpler config.
    """
    if config == history.baseline:
        return 1 / TIE
    settings = len(values_set(RUNTIME, config.runtime)) + bool(config.placement)
    settings += sum(bool(drafter.p_min) for drafter in config.drafters)
    drafters = len(config.drafters) - len(history.baseline.drafters)
    if not history.brief.goal.counts_generation:  # then dropping a drafter counts as a change too
        drafters = abs(drafters)
    losses = (config.model != history.baseline.model) + is_lossy(history, config)
    return 1 + _SETTING_BURDEN * settings + _DRAFTER_BURDEN * drafters + _LOSS_BURDEN * losses


def contenders(history: History) -> Sequence[Trial]:
    """The first trial of each config that may be recommended."""
    firsts: dict[Config, Trial] = {}
    for trial in sorted(held_back_by(history, None), key=lambda trial: trial.step is Step.FRONT):
        firsts.setdefault(trial.config, trial)
    return list(firsts.values())


def may_win(history: History, config: Config) -> bool:
    return any(trial.config == config for trial in contenders(history))


@lru_cache(maxsize=1)
def leader(history: History) -> Trial | None:
    """The contender with the least expected time."""
    trials = [trial for trial in contenders(history) if trial.step not in _ASIDE]
    usual = min(
        (history.seconds_of(t) for t in trials if t.step is Step.BASELINE), default=math.inf
    )
    # No prediction may lift a config over a baseline that beat it by more than luck.
    usual *= history.fit.forecast.evidence.most_luck if history.fit else 1
    trials = [t for t in trials if t.step is Step.BASELINE or history.seconds_of(t) < usual]
    return min(trials, key=lambda trial: expected_seconds(history, trial), default=None)


def challengers(history: History, ground: Ground) -> list[Trial]:
    """The trials that would take the lead but for an objection on this ground, fastest first."""
    best = leader(history)
    to_beat = expected_seconds(history, best) if best else math.inf
    trials = sorted(held_back_by(history, ground), key=lambda t: expected_seconds(history, t))
    return [trial for trial in trials if expected_seconds(history, trial) < to_beat]


def pareto_front(history: History, trials: Sequence[Trial]) -> list[Trial]:
    """Returns the trials that nothing beats on both speed and memory, fastest first."""
    sizes = _memory(trials)
    front: list[Trial] = []
    for trial in sorted(trials, key=lambda trial: (sizes[trial.number], history.seconds_of(trial))):
        if not front or history.seconds_of(trial) < history.seconds_of(front[-1]):
            front.append(trial)
    return front[::-1]


def front_through(history: History, recommended: Config) -> list[Trial]:
    """Returns the Pareto front, without any trial that would push the recommended config off it.

    The recommendation rests on more than one launch, so no single launch may displace it.
    """
    trials = contenders(history)
    chosen = next((trial for trial in trials if trial.config == recommended), None)
    if chosen:
        trials = [t for t in trials if t is chosen or chosen in pareto_front(history, [chosen, t])]
    return pareto_front(history, trials)


def picks(history: History, front: list[Trial]) -> dict[str, int]:
    """Returns the trial numbers of the front's fastest, balanced and smallest points.

    The balanced one is the nearest to being both the fastest and the smallest.
    """
    sizes = _memory(front)
    speeds = {trial.number: 1 / history.seconds_of(trial) for trial in front}
    fastest, smallest = front[0].number, front[-1].number

    def distance(number: int) -> float:
        lost = (speeds[fastest] - speeds[number]) / (speeds[fastest] - speeds[smallest] or 1)
        taken = (sizes[number] - sizes[smallest]) / (sizes[fastest] - sizes[smallest] or 1)
        return math.hypot(lost, taken)

    return {"fastest": fastest, "balanced": min(speeds, key=distance), "smallest": smallest}


def _memory(trials: Sequence[Trial]) -> dict[int, float]:
    """Returns each trial's VRAM if every trial has a figure for it, and otherwise its RAM."""
    if all(trial.vram_bytes is not None for trial in trials):
        return {trial.number: trial.vram_bytes or 0 for trial in trials}
    return {trial.number: trial.ram_bytes or math.inf for trial in trials}
