"""Fills a config's context, to prove that it works when full, and to time it on the way.

Such a launch is a *proof*. A *stop* is a depth at which the filling pauses to time a request.
"""

import bisect
from dataclasses import replace
from itertools import cycle

from tuner.core.config import Config
from tuner.core.measurement import DepthGoal, Stop
from tuner.core.profile import Step, Trial
from tuner.core.timing import SLOWER_AT_DEPTH, by_request
from tuner.predict.replay import remembers
from tuner.search.decide.depths import has_a_deep_stop, usual_depth
from tuner.search.decide.ranking import contenders
from tuner.search.entries import Itinerary
from tuner.search.room import room_in
from tuner.search.runner import Runner
from tuner.search.study.launching import launch_proof, proof_deadline, tokens_for

# With time to spare, the test may take this many times the usual allowance.
_MOST_ALLOWANCES = 3
# The baseline's context is filled only to time it at depth. That may take this share of a stated
# budget, or else of the run's time so far, but then at least the seconds given.
_DEPTH_SHARE, _LEAST_SECONDS = 0.08, 15
_PROOF_SHARE = 0.7  # of a proof's allowance, since prefill may be slower than predicted
_LEAST_SPAN_TOKENS, _SPARE_TOKENS, _GRAIN_TOKENS = 192, 64, 64


def prove(run: Runner, best: Trial, deadline: float | None = None) -> None:
    """Tests the config with a full context, unless that could get no further than before."""
    usual, proved = run.brief.depth_goal(), run.history.depth_of(best.config)
    if usual is None or (proved and proved.is_full):
        return
    ready = run.bench.now() + 2 * run.history.paces[best.config].overhead_seconds
    spare = min((deadline or proof_deadline(run)) - ready, _MOST_ALLOWANCES * usual.seconds)
    if ready < run.budget.deadline and not (proved and spare < 2 * proved.seconds):
        launch_proof(
            run, best, DepthGoal(max(usual.seconds, spare), stops=_stops(run, best.config))
        )


def may_lose_at_depth(run: Runner, best: Trial) -> bool:
    """Whether the baseline is expected to be the faster with a full context."""
    history, depth = run.history, run.history.depth_of(best.config)
    if not (depth and depth.tokens_per_second and history.fit and history.baseline_works):
        return False
    if has_a_deep_stop(history, best.config):
        return False
    own = room_in(history).spelled_out(run.baseline)
    seconds = history.fit.forecast.token_seconds(own, depth.tokens)[0]
    seconds *= history.fit.excesses.get(run.baseline, 1)
    return bool(depth.tokens_per_second * seconds * SLOWER_AT_DEPTH < 1)


def time_by_depth(run: Runner, answer: Trial) -> None:
    """Times the answer and the baseline at each stop, if no proof has, and there is time."""
    theirs = [trial for trial in contenders(run.history) if trial.config == run.baseline]
    for trial in [answer, *theirs]:
        stops = _stops(run, trial.config)
        if not stops or run.history.stops_of(trial.config) or _has_tried(run, trial.config):
            continue
        seconds = run.history.paces[trial.config].seconds(len(stops))
        left = run.budget.deadline - run.bench.now()
        if seconds + _filling_seconds(run, trial.config, stops[-1].tokens) > left:
            return
        launch_proof(run, trial, DepthGoal(left, stops=stops, ends_at_the_last_stop=True))


def _has_tried(run: Runner, config: Config) -> bool:
    """Whether an earlier filling of this config's context ended short, as another would."""
    return any(t.depth and not t.depth.is_full for t in run.history.launches_of(config))


def _stops(run: Runner, config: Config) -> tuple[Stop, ...]:
    """Returns the stops for this config, which are planned on the first call.

    Each reply is cut as this config's was in the search, so that the two can be compared.
    """
    history = run.history
    if history.latest(Itinerary) is None:
        run.add(Itinerary(_plan(run, config)))
    stops, samples = run.history.every(Itinerary)[0].stops, history.searched_samples(config)
    if any(map(remembers, config.drafters)):  # it would draft a repeated request's reply
        stops = tuple({stop.request.id: stop for stop in stops}.values())
    lengths = {r: s.generated_tokens for r, s in by_request(samples).items() if config.drafters}
    usual = tokens_for(run, config, Step.PROOF) or 1
    return tuple(
        replace(stop, request=stop.request.cut_to(lengths.get(stop.request.id, usual)))
        for stop in stops
    )


def _plan(run: Runner, first: Config) -> tuple[Stop, ...]:
    """Chooses up to three depths, from the prompts' own to the deepest that there is time for.

    The one nearest to the search's depth is dropped as already timed, unless the search sent
    several requests at once.
    """
    history, brief = run.history, run.brief
    samples = history.reference
    requests = [r for r in brief.requests if r.id in samples and not (r.media or r.is_infill)][:3]
    if not (requests and history.fit and brief.context_tokens):
        return ()
    seconds = max(_DEPTH_SHARE * (run.bench.now() - run.budget.started), _LEAST_SECONDS)
    if run.budget.is_stated:
        seconds = _DEPTH_SHARE * run.budget.total_seconds
        if 2 * history.paces[first].request_seconds > seconds:
            return ()
    own = [samples[request.id] for request in requests]
    prompt = max(each.prompt_tokens for each in own) - brief.filler_tokens + _SPARE_TOKENS
    most = brief.context_tokens - max(each.reply_tokens for each in own) * 3 // 2 - _SPARE_TOKENS
    proving = _PROOF_SHARE * run.budget.depth_seconds(has_gpu=bool(brief.machine.gpus))
    allowed = {run.baseline: seconds} if history.baseline_works else {}

    def is_too_deep(tokens: int) -> bool:
        times = (allowed | {first: proving}).items()
        return any(_filling_seconds(run, config, tokens) > limit for config, limit in times)

    depths = range(prompt, most + 1, _GRAIN_TOKENS)
    depths = depths[: bisect.bisect_left(depths, True, key=is_too_deep)]
    # A request's prompt must fit between two stops.
    new = max(each.prefill_tokens for each in own) + _LEAST_SPAN_TOKENS
    if not depths or depths[-1] - prompt < new:
        return ()
    middle = [depths[len(depths) // 2]] * (depths[-1] - prompt >= 2 * new)
    chosen = [depths[0], *middle, depths[-1]]
    if brief.concurrency == 1:
        chosen.remove(min(chosen, key=lambda tokens: abs(tokens - usual_depth(history))))
    elif not any(map(remembers, (*first.drafters, *run.baseline.drafters))):
        requests = requests[:1]
    return tuple(map(Stop, chosen, cycle(requests)))


def _filling_seconds(run: Runner, config: Config, tokens: int) -> float:
    fit = run.history.fit
    assert fit
    seconds = fit.forecast.prefill_seconds(room_in(run.history).spelled_out(config), tokens)
    return seconds * fit.excesses.get(config, 1)
