"""The Pareto front of speed against memory, and its three picks."""

import math
from collections.abc import Sequence

from tuner.core.config import Config
from tuner.core.profile import Trial
from tuner.search.decide.ranking import contenders, seconds_of
from tuner.search.history import History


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
