"""The sampler and the pruner of the Optuna study. The *leader* is the best config so far."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from tuner.core.config import Config
from tuner.predict.rounds import has_checked_replays
from tuner.search.decide.ranking import contenders, leader
from tuner.search.entries import Traced
from tuner.search.faults import Feature, features_of
from tuner.search.history import History
from tuner.search.space.params import Distributions, Parameters, Params
from tuner.search.study.proposing import Proposal, Proposer

REQUESTS = "requests"  # a trial's attribute: how many it sends. Without it, it is never pruned.
# TPE may make this many launches after the leader's, under an automatic and a stated budget. It
# varies only a config whose time is within the last factor of the leader's.
_PATIENCE, _PATIENCE_WHEN_STATED, _WITHIN_REACH = 3, 8, 1.1
_MOST_REPEATS = 10
# How far a trial may be behind the best, as a logarithm: the least margin, and an extra one that
# shrinks as the trial's requests are done.
_LEAST_MARGIN, _EARLY_MARGIN = 0.1, 0.45


class ModelSampler(BaseSampler):
    """Samples the point whose launch is expected to improve most on the leader.

    Once the timing models promise nothing more, TPE chooses the settings that they cannot predict.
    """

    def __init__(self, parameters: Parameters, seed: int) -> None:
        self._parameters, self._tpe = parameters, TPESampler(n_startup_trials=4, seed=seed)
        self._random = RandomSampler(seed)  # for when TPE offers only what has been launched
        self._point: Params = {}
        self._hunches: set[Config] = set()  # TPE's choices

    def prepare(
        self,
        study: Study,
        history: History,
        proposer: Proposer,
        accepts: Callable[[Proposal], bool],
    ) -> Proposal | None:
        """Chooses the next trial's point among those that `accepts` passes, or returns None."""
        proposals = proposer.proposals()
        best = next(filter(accepts, proposals), None)
        best = best or next((p for p in _owed(history, proposals) if accepts(p.as_a_hunch)), None)
        return self._settle(best or self._from_tpe(study, history, proposer, accepts))

    def prepare_fastest(
        self, proposer: Proposer, accepts: Callable[[Proposal], bool]
    ) -> Proposal | None:
        """As `prepare`, but for the best expected time, however little is to be learned."""
        best = max(proposer.proposals(), key=lambda proposal: proposal.hope, default=None)
        return self._settle(best if best and accepts(best) else None)

    def _settle(self, best: Proposal | None) -> Proposal | None:
        self._point = self._parameters.params_of(best.choice, best.rung) if best else {}
        return best

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Distributions:
        return {name: self._parameters.distributions[name] for name in self._point}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: Distributions
    ) -> Params:
        return self._point

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        return self._tpe.sample_independent(study, trial, param_name, param_distribution)

    def _from_tpe(
        self,
        study: Study,
        history: History,
        proposer: Proposer,
        accepts: Callable[[Proposal], bool],
    ) -> Proposal | None:
        """Proposes a good config with other values of the settings that cannot be predicted."""
        if not (study.trials and (base := _worth_varying(history, proposer, self._hunches))):
            return None
        parameters, choice = self._parameters, proposer.room.choice_of(base)
        params, names = parameters.params_of(choice, 0), proposer.room.levers.unpriced(base)
        for sampler in [self._tpe] * _MOST_REPEATS + [self._random] * _MOST_REPEATS:
            for name in names:
                wanted = parameters.distributions[name]
                params[name] = sampler.sample_independent(study, study.trials[-1], name, wanted)
            point = parameters.point_of(params)
            found = proposer.appraise(point[0]) if point else None
            if found and not history.launches_of(found.config) and accepts(found.as_a_hunch):
                self._hunches.add(found.config)
                return found
        return None


def _owed(history: History, proposals: Sequence[Proposal]) -> Iterator[Proposal]:
    """Gives the proposals that get a launch whatever is predicted of them.

    One n-gram drafter is launched to check its simulation, unless the run that this one retunes has
    done so. So is each drafter or value that the user's search space names.
    """
    space, launched = history.brief.space, [trial.config for trial in history.launches]
    is_checked = has_checked_replays(history.brief.learned) or any(c.ngram for c in launched)
    if history.latest(Traced) and not is_checked:
        yield from islice((each for each in proposals if each.config.ngram), 1)
    named: set[Feature] = {(k.type, file) for k in space.kinds for file in k.files}
    named |= {(name, value) for name, values in space.runtime.items() for value in values}
    tried = frozenset().union(*map(features_of, launched))
    missing = {feature for feature in named - tried if feature[0] in space.named}
    if history.latest(Traced) and missing:
        having = (each for each in proposals if features_of(each.config) & missing)
        yield from sorted(having, key=lambda each: each.hope)[-1:]


def _worth_varying(history: History, proposer: Proposer, hunches: set[Config]) -> Config | None:
    best = leader(history)
    if not best:
        return None
    since = sum(trial.config in hunches for trial in history.launches[best.number :])
    if since >= (_PATIENCE_WHEN_STATED if history.brief.budget.is_stated else _PATIENCE):
        return None
    near = (
        t
        for t in contenders(history)
        if history.seconds_of(t) < _WITHIN_REACH * history.seconds_of(best)
    )
    tunable = [t for t in near if proposer.room.levers.unpriced(t.config)]
    return min(tunable, key=history.seconds_of).config if tunable else None


class RacingPruner(BasePruner):
    """Stops a trial that is clearly behind the best on the requests so far.

    A step is a number of requests, and its value the logarithm of their time over the baseline's.
    """

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        step, requests = trial.last_step, trial.user_attrs.get(REQUESTS, 0)
        if step is None or step >= requests:
            return False
        done = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        feasible = [each for each in done if max(each.constraints.values(), default=0) <= 0]
        best = min(feasible, key=lambda each: each.value or 0, default=None)
        to_beat = (
            best.intermediate_values.get(step, math.inf) if best and (best.value or 0) < 0 else 0
        )
        margin = _LEAST_MARGIN + _EARLY_MARGIN * (1 - step / requests)
        return bool(trial.intermediate_values[step] > min(to_beat, 0) + margin)
