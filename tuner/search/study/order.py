"""The order of the search. Every config goes through the Optuna study, likely wins first."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

from tuner.core.config import Config, Prior
from tuner.core.measurement import Outcome
from tuner.core.profile import Quant, Step
from tuner.core.settings import RUNTIME, values_set
from tuner.core.timing import relative_time
from tuner.search.decide.ranking import leader
from tuner.search.runner import Runner
from tuner.search.study import exploring
from tuner.search.study.ideas import Ideas
from tuner.search.study.ledger import Ledger
from tuner.search.study.placement import Placer
from tuner.search.study.quants import (
    likely_quants,
    score_challengers,
    score_the_front,
    with_room_for_a_drafter,
)
from tuner.search.study.searcher import Searcher
from tuner.search.study.tracing import begin_forecast

_QUANTS_AT_A_TIME = 3
# Launches of the sampler's that may gain nothing, with predictions to lean on and without.
_PATIENCE, _PATIENCE_WHEN_BLIND = 2, 10
_RETUNING_LAUNCHES = 2


def search(run: Runner, placer: Placer, ledger: Ledger) -> None:
    prior = run.brief.prior if run.history.baseline_works else None
    searcher = Searcher(run, placer, ledger)
    if not prior:
        _try_quants_that_fit(run, placer, searcher)
    is_edge_owed, is_probed = bool(searcher.best.quant), False
    if not is_edge_owed:
        placer.find_edge(_likeliest_to_load(run))
        is_probed = exploring.probe_far_side(run, placer)
        searcher.start = exploring.try_other_micro_batch(run, placer, run.baseline)

    if (sequel := run.brief.sequel) and sequel.finalist and _is_on_offer(run, sequel.finalist):
        searcher.try_config(
            replace(sequel.finalist, drafters=sequel.finalist.drafting, placement=None)
        )
    ideas = _revisit(run, searcher, prior) if prior else _open(run, placer, searcher)
    searcher.is_opening = False
    if is_edge_owed:
        placer.find_edge(run.baseline)
    if not run.reference:
        return  # nothing at all works, and other lengths will not change that
    if not is_probed:
        exploring.probe_far_side(run, placer)
    exploring.spread_the_front(run, placer)
    if not prior:
        _refine(run, placer, searcher, ideas)
    searcher.try_best_elsewhere()

    if run.history.headroom.has_shrunk:
        placer.find_edge(searcher.start)
    score_challengers(run)
    score_the_front(run)
    exploring.advise_on_context(run, placer)
    best = leader(run.history)
    for drafter in best.config.drafters if best and best.step is Step.SEARCH else ():
        for setting in run.space.settings_at_their_top(drafter):
            run.note(f"The best {setting} is the highest searched; a wider --space may gain more.")


def _is_on_offer(run: Runner, config: Config) -> bool:
    """Whether its files and settings are still to be had."""
    models = (run.baseline.model, *(quant.path for quant in run.space.quants))
    has_drafters = run.space.holds(config.drafting) or config.drafting == run.baseline.drafting
    changed = values_set(RUNTIME, config.runtime)
    has_settings = all(value in run.space.runtime.get(each.name, ()) for each, value in changed)
    return config.model in models and has_drafters and has_settings


def _likeliest_to_load(run: Runner) -> Config:
    """Where the baseline crashes with no word of memory, its drafter is the first suspect."""
    has_crashed = not run.history.baseline_works and run.trials[0].outcome is Outcome.CRASHED
    may_drop_it = has_crashed and run.space.allows_no_drafter
    return replace(run.baseline, drafters=()) if may_drop_it else run.baseline


def _try_quants_that_fit(run: Runner, placer: Placer, searcher: Searcher) -> None:
    """One that fits whole beats any split of one that does not, so it goes before the edge."""
    smaller = (replace(run.baseline, model=quant.path) for quant in run.space.quants)
    is_split = placer.is_active and not placer.fits_whole(run.baseline)
    if is_split and any(map(placer.fits_whole, smaller)):
        _try_quants_alone(run, placer, searcher, most=1)


def _try_quants_alone(run: Runner, placer: Placer, searcher: Searcher, most: int) -> None:
    """Without a drafter, until the leader has room for one."""
    quants = likely_quants(run, placer)
    for _ in range(most):
        if not (searcher.best.quant and placer.has_room_to_spare(searcher.best)):
            _try_quants(
                run, searcher, itertools.islice(quants, 1), plain=run.space.allows_no_drafter
            )


def _open(run: Runner, placer: Placer, searcher: Searcher) -> Ideas:
    """The large wins: a quant that fits, each kind of drafter, and the best predictions."""
    searcher.try_drafters([()])
    if not run.reference or (placer.is_active and not placer.fits_whole(run.baseline)):
        _try_quants_alone(run, placer, searcher, most=_QUANTS_AT_A_TIME - 1)
    fastest = searcher.best.bare
    home = with_room_for_a_drafter(run, placer) or fastest
    ideas = _predict(run, searcher, home)
    searcher.try_drafters(ideas.openings(), home)
    searcher.try_drafters(ideas.predicted_wins(), home)
    if home != fastest and (drafters := ideas.best_ngram()):  # which needs no room
        searcher.try_config(replace(fastest, drafters=drafters))
    _try_quants(run, searcher, itertools.islice(likely_quants(run, placer), _QUANTS_AT_A_TIME))
    return ideas


def _refine(run: Runner, placer: Placer, searcher: Searcher, ideas: Ideas) -> None:
    """Ends early once nothing is left that is likely to gain 2%."""
    searcher.try_drafters(ideas.hunches())
    searcher.try_drafters(ideas.predicted_wins())
    searcher.try_drafters(ideas.around_the_leader())
    _try_quants(run, searcher, likely_quants(run, placer))
    for setting, values in run.space.runtime.items():
        config = searcher.best
        for value in values:
            searcher.try_config(
                replace(config, runtime=replace(config.runtime, **{setting: value}))
            )
    searcher.try_drafters(ideas.leftovers())

    def shortfall(config: Config) -> float | None:
        best = searcher.best
        if config.model != best.model:  # each quant has had its turn
            return 1
        return ideas.shortfall(config.drafters) if config.runtime == best.runtime else None

    is_blind = bool(run.space.kinds) and not (
        run.history.forecast and run.history.forecast.can_tell
    )
    if run.space.has_alternatives:
        searcher.sample(_PATIENCE_WHEN_BLIND if is_blind else _PATIENCE, shortfall)


def _revisit(run: Runner, searcher: Searcher, prior: Prior) -> Ideas:
    """The earlier winner is the baseline: try whatever is new, and then its neighbours."""
    new_drafters = [
        (kind.starting_points(file)[0],)
        for kind in run.space.kinds
        for file in kind.files
        if (kind.type, file) not in prior.drafters
    ]
    new_quants = [quant for quant in run.space.quants if quant.path not in prior.quants]
    wanted = _RETUNING_LAUNCHES + len(new_drafters) + len(new_quants)
    searcher.most_launches = min(wanted, searcher.most_launches)

    searcher.try_drafters([()])  # a new build can turn a drafter into a loss
    ideas = _predict(run, searcher, searcher.start.bare)
    searcher.try_drafters(ideas.replayed_where_possible(new_drafters))
    _try_quants(run, searcher, new_quants)
    searcher.try_drafters(ideas.predicted_wins())
    searcher.is_opening = False
    searcher.try_drafters(ideas.neighbours(searcher.best.drafters))
    return ideas


def _predict(run: Runner, searcher: Searcher, home: Config) -> Ideas:
    """Predictions need a trial without a drafter, on the quant and runtime of `home`."""
    plain = [
        trial
        for trial in run.trials
        if replace(trial.config, placement=None) == home and trial.step is not Step.PROBE
        if trial.is_sound
    ]
    times = {t.number: time for t in plain if (time := relative_time(t.samples, run.reference))}
    if times and searcher.may_go_on():
        begin_forecast(run, run.trials[min(times, key=times.__getitem__) - 1])
    return Ideas(run, searcher.asked)


def _try_quants(
    run: Runner, searcher: Searcher, quants: Iterable[Quant], *, plain: bool = False
) -> None:
    """Each with the leader's drafters, as far as it has a head for them."""
    for quant in quants:
        config = run.space.on_quant(searcher.best, quant.path)
        if plain or (run.space.allows_no_drafter and not run.space.can_launch(config)):
            config = replace(config, drafters=())
        if not run.space.can_launch(config):
            run.pass_over(quant.path, "it has no MTP head, which the pinned drafter needs")
        searcher.try_config(config)
