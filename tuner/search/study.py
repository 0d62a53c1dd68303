"""Lets an Optuna study choose drafters, each of which is placed and launched."""

import math
from dataclasses import replace

import optuna

from tuner.core.config import Config
from tuner.core.measurement import Outcome
from tuner.core.profile import Step, Trial
from tuner.search import exploring
from tuner.search.budget import AUTO_SEARCH_LAUNCHES
from tuner.search.launching import LOST_AT, has_time, search_deadline
from tuner.search.ledger import Ledger, Params
from tuner.search.placement import Placer
from tuner.search.ranking import leader, seconds_of
from tuner.search.run import Run
from tuner.search.space import Space

# This many suggestions in a row without a launch mean that the sampler has nothing new.
_MOST_REPEATS = 30
# This many launches in a row that fail, or draft nothing, mean that other lengths will not help.
_MOST_FAILURES = 8


def search(run: Run, placer: Placer, space: Space, ledger: Ledger) -> None:
    """Find the edge; then every kind of drafter once, their other starting points, and TPE."""
    placer.take_in_baseline()
    placer.find_edge(run.baseline)
    is_probed = exploring.probe_far_side(run, placer)
    start = exploring.try_other_micro_batch(run, placer, run.baseline)

    searcher = _Searcher(run, placer, space, ledger, start)
    starts = space.starting_params()
    first_values = {kind: searcher.step(points[0]) for kind, points in starts.items()}
    if not run.reference:
        return  # nothing at all works, and other lengths will not change that
    if not is_probed:
        exploring.probe_far_side(run, placer)
    exploring.spread_the_front(run, placer)

    later = [
        (first_values[kind] > math.log(LOST_AT), depth, first_values[kind], point)
        for kind, points in starts.items()
        for depth, point in enumerate(points[1:])
    ]
    for *_, point in sorted(later, key=lambda each: each[:3]):
        searcher.step(point)
    while space.choices and not searcher.is_exhausted and searcher.has_time():
        searcher.step(None)
    for point in ledger.best_elsewhere():
        searcher.step(point)

    if run.headroom.has_shrunk:
        placer.find_edge(start)
    exploring.advise_on_context(run, placer)
    best = leader(run)
    for drafter in best.config.drafters if best and best.step is Step.SEARCH else ():
        for setting in space.settings_at_their_top(drafter):
            run.note(f"The best {setting} is the highest searched; a wider --space may gain more.")


class _Searcher:
    def __init__(
        self, run: Run, placer: Placer, space: Space, ledger: Ledger, start: Config
    ) -> None:
        self._repeats = self._failures = 0
        self._run, self._placer, self._space, self._ledger = run, placer, space, ledger
        self._start = start

    def step(self, params: Params | None) -> float:
        """Measure `params`, or the sampler's choice. Returns log time against the reference."""
        if not self.has_time():
            return math.inf
        launches = len(self._run.trials)
        value = self._ledger.step(params, self._suggest, self._measure)
        self._repeats = self._repeats + 1 if len(self._run.trials) == launches else 0
        return value

    def _suggest(self, asked: optuna.Trial) -> Config:
        return replace(self._start, drafters=self._space.suggest(asked))

    def _measure(self, config: Config) -> tuple[Trial | None, float | None]:
        launches = len(self._run.trials)
        trial = self._placer.measure(config)
        value = self._log_time(trial) if trial else None
        if len(self._run.trials) > launches:
            self._failures = self._failures + 1 if value is None else 0
        return trial, value

    @property
    def is_exhausted(self) -> bool:
        return self._repeats >= _MOST_REPEATS or self._failures >= _MOST_FAILURES

    def has_time(self) -> bool:
        run = self._run
        launches = sum(trial.step is Step.SEARCH for trial in run.trials)
        if not run.budget.is_stated and launches >= AUTO_SEARCH_LAUNCHES:
            return False
        return has_time(run, search_deadline(run))

    def _log_time(self, trial: Trial) -> float | None:
        """None if the trial failed."""
        known = self._run.reference
        reference = [known[s.request].seconds for s in trial.samples if s.request in known]
        if trial.outcome not in (Outcome.OK, Outcome.RACED_OUT) or trial.excluded or not reference:
            return None
        return math.log(seconds_of(trial) * len(reference) / sum(reference))
