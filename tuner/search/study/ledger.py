"""The Optuna study, as the search uses it: ask for a config, and tell what it cost.

The sampler works on a study in memory, which no fault of a database can stop. Each trial is also
posted to the stored study, and those that other runs posted there are copied in.
"""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution

from tuner.core.config import Config
from tuner.core.measurement import Outcome
from tuner.core.profile import Trial
from tuner.core.timing import TIE
from tuner.search.space.choices import Params
from tuner.search.study.stored import CONSTRAINT, Distributions, Entry, StoredStudy

# The sampler ignores trials marked as failed and would repeat them, so they get a bad value.
FAILURE_VALUE = math.log(4)
_MOST_FROM_ELSEWHERE = 2


class Ledger:
    """`is_comparable` says whether the baseline works; values have no other common measure."""

    def __init__(
        self,
        study: optuna.Study,
        seed: int,
        stored: StoredStudy | None = None,
        is_comparable: Callable[[], bool] = lambda: True,
    ) -> None:
        self._study, self._stored, self._is_comparable = study, stored, is_comparable
        self._distributions: Distributions = {}  # those that trials here have shown so far
        self._copied: set[str] = set()  # the ids of entries that the sampler knows
        self._own: list[Entry] = []
        self._awaited: list[Params] = []  # asked for here while they ran elsewhere
        self._offered: list[Params] = []  # by `best_elsewhere`
        experimental = optuna.exceptions.ExperimentalWarning
        with warnings.catch_warnings(action="ignore", category=experimental):
            study.sampler = optuna.samplers.TPESampler(
                n_startup_trials=3, multivariate=True, group=True, seed=seed
            )

    def step(
        self,
        params: Params | None,
        suggest: Callable[[optuna.Trial], Config],
        measure: Callable[[Config], tuple[Trial | None, float | None]],
    ) -> float:
        """Measure `params`, or the sampler's choice, and return its value.

        `measure` gives the trial, if one was launched, and its log time against this machine's
        baseline, unless it failed. A point that another machine has is not measured: its value is
        theirs, or the baseline's while they are still at it.
        """
        self._copy_in()
        if params := params or self._abandoned():
            self._study.enqueue_trial(params)
        asked = self._study.ask()
        try:
            config = suggest(asked)
            entry, rival = self._claim(asked, is_asked_for=bool(params))
            if rival:
                self._study.tell(asked, state=optuna.trial.TrialState.FAIL)
                return rival.value or 0
            trial, value = measure(config)
        except KeyboardInterrupt:
            self._study.tell(asked, state=optuna.trial.TrialState.FAIL)
            raise
        details, has_failed = _details(trial) if trial else {}, value is None
        value = FAILURE_VALUE if value is None else value
        for key, detail in details.items():
            asked.set_user_attr(key, detail)
        asked.set_constraint(CONSTRAINT, has_failed)
        self._study.tell(asked, value)
        if entry:
            details = {**entry.details, **details}
            self._post(replace(entry, value=value, has_failed=has_failed, details=details), trial)
        return value

    def best_elsewhere(self) -> list[Params]:
        """The best points that only other machines have measured; a finalist must run here."""
        if not (self._stored and self._stored.is_shared):
            return []
        self._stored.refresh()
        here = self._here()
        to_beat = min([0, *(entry.value or 0 for entry in here)]) - math.log(TIE)
        best: list[Params] = []
        for entry in sorted(self._elsewhere(), key=lambda entry: entry.value or 0):
            is_new = entry.point not in best + [own.point for own in here]
            is_better = (entry.value or 0) < to_beat
            if is_new and is_better and is_within(entry.point, self._distributions):
                best.append(entry.point)
        del best[_MOST_FROM_ELSEWHERE:]
        self._offered += [params for params in best if params not in self._offered]
        return best

    def _claim(
        self, asked: optuna.Trial, *, is_asked_for: bool
    ) -> tuple[Entry | None, Entry | None]:
        """This trial's entry, and that of another run which has the point."""
        if not self._stored:
            return None, None
        point, distributions = point_of(asked.params), asked.distributions
        self._distributions |= distributions
        entry = Entry(self._stored.run, point, self._is_comparable(), distributions=distributions)
        if not self._stored.is_shared or any(own.point == point for own in self._here()):
            return entry, None
        is_recheck = is_asked_for and point in self._offered
        entry = replace(entry, details={"rechecks": True}) if is_recheck else entry

        def is_rival(other: Entry) -> bool:
            return not is_recheck and other.point == point and self._is_peer(other)

        rival = self._stored.claim(entry, is_rival)
        if rival and rival.value is None and is_asked_for:
            self._awaited.append(point)
        return entry, rival

    def _post(self, result: Entry, trial: Trial | None) -> None:
        """A point that was only predicted, or that there was no time for, is left to the others."""
        assert self._stored
        was_measured = trial and (trial.samples or trial.outcome is not Outcome.RACED_OUT)
        known = [own.details["config"] for own in self._here() if own.point == result.point]
        if was_measured and result.details["config"] not in known:
            self._own.append(result)
            self._copied.add(result.id)
            self._stored.post(result)
        else:
            self._stored.release()

    def _here(self) -> list[Entry]:
        """This run's results, those from before an interruption too."""
        assert self._stored
        run = self._stored.run
        return self._own + [e for e in self._stored.entries if e.run == run and e.value is not None]

    def _elsewhere(self) -> list[Entry]:
        return list(filter(self._is_peer, self._stored.entries)) if self._stored else []

    def _is_peer(self, entry: Entry) -> bool:
        assert self._stored
        return entry.run != self._stored.run and entry.is_comparable and self._is_comparable()

    def _abandoned(self) -> Params | None:
        """A point that was left to a machine which has since given it up, or died."""
        held = [entry.point for entry in self._elsewhere()]
        point = next((point for point in self._awaited if point not in held), None)
        if point is None:
            return None
        self._awaited.remove(point)
        return point

    def _copy_in(self) -> None:
        for entry in self._here() + self._elsewhere() if self._stored else ():
            if entry.id in self._copied or entry.value is None:
                continue
            if not is_within(entry.point, self._distributions):
                continue
            self._copied.add(entry.id)
            with suppress(ValueError):  # outside this machine's ranges
                trial = optuna.trial.create_trial(
                    value=entry.value,
                    params=entry.point,
                    distributions={name: self._distributions[name] for name in entry.point},
                    constraints={CONSTRAINT: entry.has_failed},
                )
                self._study.add_trial(trial)


def _details(trial: Trial) -> dict[str, Any]:
    details = {"launch": trial.number, "outcome": trial.outcome.value, "config": trial.config.label}
    placement = trial.config.placement
    return {**details, "gpu_layers": placement.gpu_layers} if placement else details


def point_of(params: Params) -> Params:
    """Rounded, since the sampler's 0.3 is not quite the one that was asked for."""
    return {name: round(v, 6) if isinstance(v, float) else v for name, v in params.items()}


def is_within(point: Params, distributions: Distributions) -> bool:
    """False if it has a setting or a choice that they lack."""
    return point.keys() <= distributions.keys() and all(
        point[name] in distribution.choices
        for name, distribution in distributions.items()
        if name in point and isinstance(distribution, CategoricalDistribution)
    )
