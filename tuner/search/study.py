"""Lets an Optuna study choose configs, and launches each new one."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace

import optuna

from tuner.core.config import Config
from tuner.core.measurement import Limits, Outcome, Sample
from tuner.core.profile import Step, Trial
from tuner.search.baseline import measure_reference
from tuner.search.budget import AUTO_SEARCH_LAUNCHES, Pace
from tuner.search.ranking import leader, seconds_of
from tuner.search.run import Run
from tuner.search.scoring import comparable_seconds, what_broke
from tuner.search.space import Params, Space

# The sampler ignores trials marked as failed and would repeat them, so they get a bad value.
_FAILURE_VALUE = math.log(4)
# A trial is stopped once it has taken this many times what the baseline took for all requests.
_LOST_AT = 1.15
# This many repeated suggestions in a row mean that the sampler has nothing new.
_MOST_REPEATS = 30
_HANG_SECONDS, _HANG_SLACK = 10, 4
# Before any trial, assume at best this gain when asking whether a confirmation can fit.
_HOPED_GAIN = 2


def search(run: Run, space: Space, study: optuna.Study, start: Config, seed: int) -> None:
    """Vary the drafter of `start`: every kind once, their other starting points, then TPE."""
    if not space.choices:
        return
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=3, multivariate=True, group=True, seed=seed
        )
    searcher = _Searcher(run, space, study, start)
    starts = space.starting_params()
    first_values = {kind: searcher.step(points[0]) for kind, points in starts.items()}
    if not run.reference:
        return  # nothing at all works, and other lengths will not change that

    later = [
        (first_values[kind] > math.log(_LOST_AT), depth, first_values[kind], point)
        for kind, points in starts.items()
        for depth, point in enumerate(points[1:])
    ]
    for *_, point in sorted(later, key=lambda each: each[:3]):
        searcher.step(point)
    while searcher.repeats < _MOST_REPEATS and searcher.has_time():
        searcher.step(None)

    best = leader(run)
    for drafter in best.config.drafters if best and best.step is Step.SEARCH else ():
        for setting in space.settings_at_their_top(drafter):
            run.note(f"The best {setting} is the highest searched; a wider --space may gain more.")


class _Searcher:
    def __init__(self, run: Run, space: Space, study: optuna.Study, start: Config) -> None:
        self.repeats = 0
        self._run, self._space, self._study, self._start = run, space, study, start
        self._launches = 0

    def step(self, params: Params | None) -> float:
        """Measure `params`, or the sampler's choice. Returns log time against the reference."""
        if not self.has_time():
            return math.inf
        if params:
            self._study.enqueue_trial(params)
        asked = self._study.ask()
        try:
            config = replace(self._start, drafters=self._space.suggest(asked))
            known = [trial for trial in self._run.trials if trial.config == config]
            self.repeats = self.repeats + 1 if known else 0
            trial = known[-1] if known else self._launch(config)
        except KeyboardInterrupt:
            self._study.tell(asked, state=optuna.trial.TrialState.FAIL)
            raise
        works = trial.outcome in (Outcome.OK, Outcome.RACED_OUT) and trial.speed is not None
        value = self._log_time(trial) if works else _FAILURE_VALUE
        asked.set_user_attr("launch", trial.number)
        asked.set_user_attr("outcome", trial.outcome.value)
        asked.set_constraint("fails", 0 if works else 1)
        self._study.tell(asked, value)
        return value

    def has_time(self) -> bool:
        run = self._run
        if not run.budget.is_stated and self._launches >= AUTO_SEARCH_LAUNCHES:
            return False
        # A new config is taken to be as slow as the middling one so far.
        costs = sorted(pace.seconds(run.searched) for pace in run.paces.values()) or [0]
        return run.bench.now() + costs[len(costs) // 2] < self._deadline()

    def _deadline(self) -> float:
        """The end of the budget, less what the confirmation will need."""
        run, best = self._run, leader(self._run)
        if not run.baseline_works or best is None:
            return run.budget.deadline
        baseline, finalist = run.paces[run.baseline], run.paces[best.config]
        hoped = Pace(baseline.overhead_seconds, baseline.request_seconds / _HOPED_GAIN)
        least = min(run.least_confirmation_seconds(baseline + pace) for pace in (finalist, hoped))
        if least > run.budget.confirmation_seconds:
            return run.budget.deadline
        wanted = run.full_confirmation_seconds(baseline + finalist)
        return run.budget.deadline - min(wanted, run.budget.confirmation_seconds)

    def _launch(self, config: Config) -> Trial:
        run = self._run
        self._launches += 1
        if not run.reference:
            return measure_reference(run, Step.SEARCH, config)
        requests = [request for request in run.requests if request.id in run.reference]
        times = [sample.seconds for sample in run.reference.values()]

        def can_still_win(samples: Sequence[Sample]) -> bool:
            return sum(comparable_seconds(samples, run.reference).values()) < _LOST_AT * sum(times)

        limits = Limits(self._deadline(), _HANG_SECONDS + _HANG_SLACK * max(times))
        measurement = run.launch(Step.SEARCH, config, requests, limits, can_still_win)
        if measurement.outcome is Outcome.OK:
            if broke := what_broke(measurement.samples, measurement.refusals, run.reference):
                measurement = replace(measurement, outcome=Outcome.BAD_OUTPUT, reason=broke)
            elif (done := len(measurement.samples)) < len(requests):
                reason = f"too slow to win after {done} of {len(requests)} requests"
                measurement = replace(measurement, outcome=Outcome.RACED_OUT, reason=reason)
        return run.record(Step.SEARCH, measurement, run.reference)

    def _log_time(self, trial: Trial) -> float:
        reference = [self._run.reference[sample.request].seconds for sample in trial.samples]
        return math.log(seconds_of(trial) * len(reference) / sum(reference))
