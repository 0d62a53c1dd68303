"""The Optuna study, as the search uses it: ask for a config, and tell what it cost."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import optuna

from tuner.core.config import Config
from tuner.core.profile import Trial

Params = dict[str, Any]
# The sampler ignores trials marked as failed and would repeat them, so they get a bad value.
FAILURE_VALUE = math.log(4)


class Ledger:
    def __init__(self, study: optuna.Study, seed: int) -> None:
        self._study = study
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
        baseline, unless it failed.
        """
        if params:
            self._study.enqueue_trial(params)
        asked = self._study.ask()
        try:
            trial, value = measure(suggest(asked))
        except KeyboardInterrupt:
            self._study.tell(asked, state=optuna.trial.TrialState.FAIL)
            raise
        if trial:
            asked.set_user_attr("launch", trial.number)
            asked.set_user_attr("outcome", trial.outcome.value)
            if placement := trial.config.placement:
                asked.set_user_attr("gpu_layers", placement.gpu_layers)
        asked.set_constraint("fails", 1 if value is None else 0)
        value = FAILURE_VALUE if value is None else value
        self._study.tell(asked, value)
        return value

    def best_elsewhere(self) -> list[Params]:
        """The best points that only other machines have measured; a finalist must run here."""
        return []
