"""Launches the configs of the search, within its share of the budget."""

from dataclasses import replace

from tuner.core.config import Config
from tuner.core.measurement import DepthGoal, Limits, Outcome
from tuner.core.profile import Step, Trial
from tuner.search.baseline import measure_reference
from tuner.search.budget import Pace
from tuner.search.racing import race
from tuner.search.ranking import leader
from tuner.search.run import Run
from tuner.search.scoring import what_broke

_HANG_SECONDS, _HANG_SLACK = 10, 4
_FILLING_SECONDS = 30  # a step of the full-context test may be longer than any request
_PROBE_SECONDS, _PROBE_SLACK = 2, 2
_SLOW_POINT_SLACK = 20
# Until there is a finalist, assume this gain when asking whether a confirmation can fit.
_HOPED_GAIN = 2


def has_time(run: Run, deadline: float) -> bool:
    """A new config is taken to be as slow as the middling one so far."""
    costs = sorted(pace.seconds(run.searched) for pace in run.paces.values()) or [0]
    return run.bench.now() + costs[len(costs) // 2] < deadline


def search_deadline(run: Run) -> float:
    """The end of the budget, less what the proof and the confirmation will need."""
    best, deadline = leader(run), proof_deadline(run)
    if best and (depths := [trial.depth.seconds for trial in run.trials if trial.depth]):
        deadline -= run.paces[best.config].overhead_seconds + depths[-1]
    return deadline


def proof_deadline(run: Run) -> float:
    """The end of the budget, less the confirmation's time if there is enough for one."""
    best, deadline = leader(run), run.budget.deadline
    if best is None or not run.baseline_works:
        return deadline
    baseline, finalist = run.paces[run.baseline], run.paces[best.config]
    hoped = Pace(baseline.overhead_seconds, baseline.request_seconds / _HOPED_GAIN)
    likely = hoped if best.step is Step.BASELINE else finalist
    if run.least_confirmation_seconds(baseline + likely) > run.budget.confirmation_seconds:
        return deadline
    wanted = run.full_confirmation_seconds(baseline + finalist)
    return deadline - min(wanted, run.budget.confirmation_seconds)


def launch_trial(
    run: Run,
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
    requests = [request for request in run.requests if request.id in run.reference]
    slack = _HANG_SLACK if races else _SLOW_POINT_SLACK
    limits = Limits(deadline, _HANG_SECONDS + slack * run.slowest_seconds)
    if fills:  # cut short, the test would pass a config that dies a little deeper
        limits = Limits(run.budget.deadline, _FILLING_SECONDS + slack * run.slowest_seconds)
    can_still_win = race(run, step, config) if races else lambda samples: True
    depth = run.depth_goal(after_samples=len(requests)) if fills else None
    measurement = run.launch(step, config, requests, limits, can_still_win, depth)
    if measurement.outcome is Outcome.OK:
        if broke := what_broke(measurement.samples, measurement.refusals, run.reference):
            measurement = replace(measurement, outcome=Outcome.BAD_OUTPUT, reason=broke)
        elif (done := len(measurement.samples)) < len(requests):
            reason = f"too slow to win after {done} of {len(requests)} requests"
            measurement = replace(measurement, outcome=Outcome.RACED_OUT, reason=reason)
    return run.record(step, measurement, run.reference)


def launch_probe(run: Run, config: Config, beside: Trial, deadline: float) -> Trial:
    """One request past the edge, given little longer than it took `beside`, just short of it."""
    first = beside.samples[: run.concurrency]
    requests = [request for request in run.requests if request.id in {s.request for s in first}]
    priming = [run.slowest_seconds for request in requests if request.earlier_turns]
    slowest = max([sample.seconds for sample in first] + priming)
    limits = Limits(deadline, _PROBE_SECONDS + _PROBE_SLACK * slowest)
    measurement = run.launch(Step.PROBE, config, requests, limits)
    return run.record(Step.PROBE, measurement, run.reference)


def launch_proof(run: Run, config: Config, goal: DepthGoal) -> Trial:
    """The full-context test alone."""
    limits = Limits(run.budget.deadline, _FILLING_SECONDS + _HANG_SLACK * run.slowest_seconds)
    measurement = run.launch(Step.PROOF, config, [], limits, depth=goal)
    return run.record(Step.PROOF, measurement, {})
