"""Launches the configs of the search, within its share of the budget."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tuner.core.config import Config
from tuner.core.measurement import DepthGoal, Outcome, Sample
from tuner.core.profile import Step, Trial
from tuner.core.protocols import Limits
from tuner.core.timing import comparable_seconds
from tuner.search.baseline import measure_reference
from tuner.search.budget import Pace
from tuner.search.decide.output import what_broke
from tuner.search.decide.ranking import leader
from tuner.search.lineup import seconds_to_keep
from tuner.search.runner import Runner

_HANG_SECONDS, _HANG_SLACK = 10, 4
_FILLING_SECONDS = 30  # a step of the full-context test may be longer than any request
_PROBE_SECONDS, _PROBE_SLACK = 2, 2
_SLOW_POINT_SLACK = 20
# Until there is a finalist, assume this gain when asking whether a confirmation can fit.
_HOPED_GAIN = 2
# Any trial has lost once it has taken this many times what the baseline took for all requests.
_LOST_AT = 1.15
# It is a clear loser if, doing the rest in the first share of the leader's time, it would still
# take the second.
_BEST_CASE, _CLEARLY_BEHIND = 0.85, 1.1
_LEAST_WAVES = 2
_NEAR_BYTES = 128 << 20


def has_time(run: Runner, deadline: float) -> bool:
    """A new config is taken to be as slow as the middling one so far."""
    searched = run.history.yardstick.searched
    costs = sorted(pace.seconds(searched) for pace in run.history.paces.values()) or [0]
    return run.bench.now() + costs[len(costs) // 2] < deadline


def search_deadline(run: Runner) -> float:
    """The end of the budget, less what the proof and the confirmation will need."""
    best, deadline = leader(run.history), proof_deadline(run)
    if best and (depths := [trial.depth.seconds for trial in run.trials if trial.depth]):
        deadline -= run.history.paces[best.config].overhead_seconds + depths[-1]
    return deadline


def proof_deadline(run: Runner) -> float:
    """The end of the budget, less the confirmation's time if there is enough for one."""
    best, deadline = leader(run.history), run.budget.deadline
    if best is None or not run.history.baseline_works:
        return deadline
    baseline, finalist = run.history.paces[run.baseline], run.history.paces[best.config]
    hoped = Pace(baseline.overhead_seconds, baseline.request_seconds / _HOPED_GAIN)
    likely = hoped if best.step is Step.BASELINE else finalist
    if run.brief.least_confirmation_seconds(baseline + likely) > run.budget.confirmation_seconds:
        return deadline
    wanted = seconds_to_keep(run.history, best.config, finalist)
    return deadline - min(wanted, run.budget.confirmation_seconds)


def launch_trial(
    run: Runner,
    step: Step,
    config: Config,
    deadline: float,
    *,
    fills: bool = False,
    races: bool = True,
) -> Trial:
    """Time the search's requests. `fills` adds the full-context test; `races` stops a loser."""
    if not run.reference:
        return measure_reference(run, step, config, fills=fills)
    requests = [request for request in run.brief.requests if request.id in run.reference]
    races &= bool(leader(run.history))  # with none, even a slow config is the answer
    slack = _HANG_SLACK if races else _SLOW_POINT_SLACK
    limits = Limits(deadline, _HANG_SECONDS + slack * run.history.slowest_seconds)
    if fills:  # cut short, the test would pass a config that dies a little deeper
        limits = Limits(run.budget.deadline, _FILLING_SECONDS + slack * run.history.slowest_seconds)
    can_still_win = _racer(run, step, config) if races else lambda samples: True
    depth = run.brief.depth_goal(after_samples=len(requests)) if fills else None
    measurement = run.launch(step, config, requests, limits, can_still_win, depth)
    if measurement.outcome is Outcome.OK:
        if broke := what_broke(measurement.samples, measurement.refusals, run.reference):
            measurement = replace(measurement, outcome=Outcome.BAD_OUTPUT, reason=broke)
        elif (done := len(measurement.samples)) < len(requests):
            reason = f"too slow to win after {done} of {len(requests)} requests"
            measurement = replace(measurement, outcome=Outcome.RACED_OUT, reason=reason)
    return run.record(step, measurement, run.reference)


def launch_probe(run: Runner, config: Config, beside: Trial, deadline: float) -> Trial:
    """One request past the edge, given little longer than it took `beside`, just short of it."""
    first = beside.samples[: run.brief.concurrency]
    requests = [
        request for request in run.brief.requests if request.id in {s.request for s in first}
    ]
    priming = [run.history.slowest_seconds for request in requests if request.earlier_turns]
    slowest = max([sample.seconds for sample in first] + priming)
    limits = Limits(deadline, _PROBE_SECONDS + _PROBE_SLACK * slowest)
    measurement = run.launch(Step.PROBE, config, requests, limits)
    return run.record(Step.PROBE, measurement, run.reference)


def launch_proof(run: Runner, best: Trial, goal: DepthGoal) -> Trial:
    """The full-context test. Requests grow buffers too, so near a limit it follows the search's."""
    patience = _FILLING_SECONDS + _HANG_SLACK * run.history.slowest_seconds
    limits = Limits(run.budget.deadline, patience)
    grown = [replace(use, peak_bytes=use.peak_bytes + _NEAR_BYTES) for use in best.gpus]
    is_near = run.history.headroom.why_too_large(grown) and has_time(run, proof_deadline(run))
    requests = [r for r in run.brief.requests if is_near and r.id in run.reference]
    measurement = run.launch(Step.PROOF, best.config, requests, limits, depth=goal)
    return run.record(Step.PROOF, measurement, {})


def _racer(run: Runner, step: Step, config: Config) -> Callable[[Sequence[Sample]], bool]:
    """Only the leader's like are raced against it: others may earn a place on the front."""
    usual = sum(comparable_seconds(list(run.reference.values()), run.reference).values())
    best = leader(run.history)
    is_plain = replace(config, model=run.baseline.model) == replace(run.baseline, drafters=())
    rival = {}
    if best and step is Step.SEARCH and config.model == best.config.model and not is_plain:
        rival = comparable_seconds(best.samples, run.reference)

    def can_still_win(samples: Sequence[Sample]) -> bool:
        ours = comparable_seconds(samples, run.reference)
        spent = sum(ours.values())
        if rival and len(ours) >= _LEAST_WAVES * run.brief.concurrency:
            left = sum(seconds for request, seconds in rival.items() if request not in ours)
            if spent + _BEST_CASE * left > _CLEARLY_BEHIND * sum(rival.values()):
                return False
        return spent < _LOST_AT * usual

    return can_still_win
