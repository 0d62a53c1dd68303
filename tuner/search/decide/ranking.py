"""Ranks the trials that may win: the leader, and the Pareto front of speed against memory."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from tuner.core.config import Config
from tuner.core.profile import Step, Trial
from tuner.core.timing import TIE
from tuner.search.decide.eligibility import Ground, held_back_by
from tuner.search.history import History

_CLEARLY_SLOWER = 1.1


def seconds_of(trial: Trial) -> float:
    return trial.speed.seconds_per_request if trial.speed else math.inf


def expected_seconds(history: History, trial: Trial) -> float:
    """Its measured time, corrected to stand for more prompts than were timed."""
    corrections = history.forecast.corrections if history.forecast else {}
    return seconds_of(trial) * corrections.get(trial.config.drafting, 1)


def contenders(history: History) -> Sequence[Trial]:
    """The first trial of each config that may be recommended."""
    firsts: dict[Config, Trial] = {}
    for trial in held_back_by(history, None):
        firsts.setdefault(trial.config, trial)
    return list(firsts.values())


def may_win(history: History, config: Config) -> bool:
    return any(trial.config == config for trial in contenders(history))


@lru_cache(maxsize=1)
def leader(history: History) -> Trial | None:
    """The fastest contender. Ties go to the baseline, and then to the simpler config."""
    trials = contenders(history)
    trials = [trial for trial in trials if not any(_outranks(other, trial) for other in trials)]
    usual = min((seconds_of(t) for t in trials if t.step is Step.BASELINE), default=math.inf)
    # No prediction may lift a config over a baseline that it did not beat when measured.
    trials = [t for t in trials if t.step is Step.BASELINE or seconds_of(t) * TIE < usual]
    seconds = {trial.number: expected_seconds(history, trial) for trial in trials}
    fastest = min(seconds.values(), default=math.inf)
    return min(
        (trial for trial in trials if seconds[trial.number] <= fastest * TIE),
        key=lambda t: (t.step is not Step.BASELINE, t.config.complexity, seconds[t.number]),
        default=None,
    )


def challengers(history: History, ground: Ground) -> list[Trial]:
    """The trials that would take the lead but for an objection on this ground, fastest first."""
    best = leader(history)
    to_beat = expected_seconds(history, best) if best else math.inf
    trials = sorted(held_back_by(history, ground), key=lambda t: expected_seconds(history, t))
    return [trial for trial in trials if expected_seconds(history, trial) * TIE < to_beat]


def _outranks(higher: Trial, lower: Trial) -> bool:
    """One layer gains about as much as a launch varies, so more win unless clearly slower."""
    if not (higher.config.placement and lower.config.placement):
        return False
    is_alike = replace(higher.config, placement=lower.config.placement) == lower.config
    holds_more = (higher.vram_bytes or 0) > (lower.vram_bytes or 0)
    return is_alike and holds_more and seconds_of(higher) < _CLEARLY_SLOWER * seconds_of(lower)


def pareto_front(trials: Sequence[Trial]) -> list[Trial]:
    """Those that nothing beats on both speed and memory, fastest first."""
    sizes = _memory(trials)
    front: list[Trial] = []
    for trial in sorted(trials, key=lambda trial: (sizes[trial.number], seconds_of(trial))):
        if not front or seconds_of(trial) < seconds_of(front[-1]):
            front.append(trial)
    return front[::-1]


def front_through(history: History, recommended: Config) -> list[Trial]:
    """The recommendation rests on more than one launch, so no single launch may displace it."""
    trials = contenders(history)
    chosen = next((trial for trial in trials if trial.config == recommended), None)
    if chosen:
        trials = [t for t in trials if t is chosen or chosen in pareto_front([chosen, t])]
    return pareto_front(trials)


def picks(front: list[Trial]) -> dict[str, int]:
    """The trial number of each pick. Balanced is the nearest to being both the others."""
    sizes = _memory(front)
    speeds = {trial.number: 1 / seconds_of(trial) for trial in front}
    fastest, smallest = front[0].number, front[-1].number

    def distance(number: int) -> float:
        lost = (speeds[fastest] - speeds[number]) / (speeds[fastest] - speeds[smallest] or 1)
        taken = (sizes[number] - sizes[smallest]) / (sizes[fastest] - sizes[smallest] or 1)
        return math.hypot(lost, taken)

    return {"fastest": fastest, "balanced": min(speeds, key=distance), "smallest": smallest}


def _memory(trials: Sequence[Trial]) -> dict[int, float]:
    """VRAM where every trial has a figure for it, and otherwise RAM."""
    if all(trial.vram_bytes is not None for trial in trials):
        return {trial.number: trial.vram_bytes or 0 for trial in trials}
    return {trial.number: trial.ram_bytes or math.inf for trial in trials}
