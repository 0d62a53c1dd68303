"""The order of the search. Every config goes through the Optuna study, likely wins first."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

from tuner.core.config import Config, Prior
from tuner.core.measurement import Outcome
from tuner.core.profile import Quant, Step
from tuner.core.timing import relative_time
from tuner.search.decide.ranking import leader
from tuner.search.entries import PassedOver
from tuner.search.runner import Runner
from tuner.search.space.choices import Space
from tuner.search.study import exploring
from tuner.search.study.ideas import Ideas
from tuner.search.study.ledger import Ledger
from tuner.search.study.placement import Placer
from tuner.search.study.quality import score_challengers, score_the_front
from tuner.search.study.quants import likely_quants, with_room_for_a_drafter
from tuner.search.study.searcher import Searcher
from tuner.search.study.tracing import begin_forecast

_QUANTS_AT_A_TIME = 3
# Launches of the sampler's that may gain nothing, with predictions to lean on and without.
_PATIENCE, _PATIENCE_WHEN_BLIND = 2, 10
_RETUNING_LAUNCHES = 2


def search(run: Runner, placer: Placer, space: Space, ledger: Ledger) -> None:
    placer.take_in_trials()
    prior = run.brief.prior if run.history.baseline_works else None
    searcher = Searcher(run, placer, space, ledger)
    if not prior:
        _try_quants_that_fit(run, placer, space, searcher)
    is_edge_owed, is_probed = bool(searcher.best.quant), False
    if not is_edge_owed:
        placer.find_edge(_likeliest_to_load(run, space))
        is_probed = exploring.probe_far_side(run, placer)
        searcher.start = exploring.try_other_micro_batch(run, placer, run.brief.baseline)

    ideas = _revisit(run, space, searcher, prior) if prior else _open(run, placer, space, searcher)
    searcher.is_opening = False
    if is_edge_owed:
        placer.find_edge(run.brief.baseline)
    if not run.history.reference:
        return  # nothing at all works, and other lengths will not change that
    if not is_probed:
        exploring.probe_far_side(run, placer)
    exploring.spread_the_front(run, placer)
    if not prior:
        _refine(run, placer, space, searcher, ideas)
    searcher.try_best_elsewhere()

    if run.history.headroom.has_shrunk:
        placer.find_edge(searcher.start)
    score_challengers(run)
    score_the_front(run)
    exploring.advise_on_context(run, placer)
    best = leader(run.history)
    for drafter in best.config.drafters if best and best.step is Step.SEARCH else ():
        for setting in space.settings_at_their_top(drafter):
            run.note(f"The best {setting} is the highest searched; a wider --space may gain more.")


def _likeliest_to_load(run: Runner, space: Space) -> Config:
    """Where the baseline crashes with no word of memory, its drafter is the first suspect."""
    has_crashed = not run.history.baseline_works and run.trials[0].outcome is Outcome.CRASHED
    return (
        replace(run.brief.baseline, drafters=())
        if has_crashed and space.allows_no_drafter
        else run.brief.baseline
    )


def _try_quants_that_fit(run: Runner, placer: Placer, space: Space, searcher: Searcher) -> None:
    """One that fits whole beats any split of one that does not, so it goes before the edge."""
    smaller = (replace(run.brief.baseline, model=quant.path) for quant in space.quants)
    if (
        placer.is_active
        and not placer.fits_whole(run.brief.baseline)
        and any(map(placer.fits_whole, smaller))
    ):
        _try_quants_alone(run, placer, space, searcher, most=1)


def _try_quants_alone(
    run: Runner, placer: Placer, space: Space, searcher: Searcher, most: int
) -> None:
    """Without a drafter, until the leader has room for one."""
    quants = likely_quants(run, placer, space)
    for _ in range(most):
        if not (searcher.best.quant and placer.has_room_to_spare(searcher.best)):
            _try_quants(
                run, space, searcher, itertools.islice(quants, 1), plain=space.allows_no_drafter
            )


def _open(run: Runner, placer: Placer, space: Space, searcher: Searcher) -> Ideas:
    """The large wins: a quant that fits, each kind of drafter, and the best predictions."""
    searcher.try_drafters([()])
    if not run.history.reference or (
        placer.is_active and not placer.fits_whole(run.brief.baseline)
    ):
        _try_quants_alone(run, placer, space, searcher, most=_QUANTS_AT_A_TIME - 1)
    fastest = searcher.best.bare
    home = with_room_for_a_drafter(run, placer, space) or fastest
    ideas = _predict(run, space, searcher, home)
    searcher.try_drafters(ideas.openings(), home)
    searcher.try_drafters(ideas.predicted_wins(), home)
    if home != fastest and (drafters := ideas.best_ngram()):  # which needs no room
        searcher.try_config(replace(fastest, drafters=drafters))
    _try_quants(
        run, space, searcher, itertools.islice(likely_quants(run, placer, space), _QUANTS_AT_A_TIME)
    )
    return ideas


def _refine(run: Runner, placer: Placer, space: Space, searcher: Searcher, ideas: Ideas) -> None:
    """Ends early once nothing is left that is likely to gain 2%."""
    searcher.try_drafters(ideas.hunches())
    searcher.try_drafters(ideas.predicted_wins())
    searcher.try_drafters(ideas.around_the_leader())
    _try_quants(run, space, searcher, likely_quants(run, placer, space))
    for setting, values in space.runtime.items():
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

    is_blind = bool(space.kinds) and not (run.history.forecast and run.history.forecast.can_tell)
    if space.has_alternatives:
        searcher.sample(_PATIENCE_WHEN_BLIND if is_blind else _PATIENCE, shortfall)


def _revisit(run: Runner, space: Space, searcher: Searcher, prior: Prior) -> Ideas:
    """The earlier winner is the baseline: try whatever is new, and then its neighbours."""
    new_drafters = [
        (kind.starting_points(file)[0],)
        for kind in space.kinds
        for file in kind.files
        if (kind.type, file) not in prior.drafters
    ]
    new_quants = [quant for quant in space.quants if quant.path not in prior.quants]
    wanted = _RETUNING_LAUNCHES + len(new_drafters) + len(new_quants)
    searcher.most_launches = min(wanted, searcher.most_launches)

    searcher.try_drafters([()])  # a new build can turn a drafter into a loss
    ideas = _predict(run, space, searcher, searcher.start.bare)
    searcher.try_drafters(ideas.replayed_where_possible(new_drafters))
    _try_quants(run, space, searcher, new_quants)
    searcher.try_drafters(ideas.predicted_wins())
    searcher.is_opening = False
    searcher.try_drafters(ideas.neighbours(searcher.best.drafters))
    return ideas


def _predict(run: Runner, space: Space, searcher: Searcher, home: Config) -> Ideas:
    """Predictions need a trial without a drafter, on the quant and runtime of `home`."""
    plain = [
        trial
        for trial in run.trials
        if replace(trial.config, placement=None) == home and trial.step is not Step.PROBE
        if trial.is_sound
    ]
    times = {
        t.number: time for t in plain if (time := relative_time(t.samples, run.history.reference))
    }
    if times and searcher.may_go_on():
        begin_forecast(run, space, run.trials[min(times, key=times.__getitem__) - 1])
    return Ideas(run, space, searcher.asked)


def _try_quants(
    run: Runner, space: Space, searcher: Searcher, quants: Iterable[Quant], *, plain: bool = False
) -> None:
    """Each with the leader's drafters, as far as it has a head for them."""
    for quant in quants:
        config = space.on_quant(searcher.best, quant.path)
        if plain or (space.allows_no_drafter and not space.can_launch(config)):
            config = replace(config, drafters=())
        if not space.can_launch(config):
            run.add(PassedOver(quant.path, "it has no MTP head, which the pinned drafter needs"))
        searcher.try_config(config)
