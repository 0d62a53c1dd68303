"""Proves the leader with a nearly full context, and finds a successor if that rules it out."""

import math

from tuner.core.config import Config
from tuner.core.measurement import DepthGoal, Outcome
from tuner.core.profile import Step, Trial
from tuner.core.timing import TIE, relative_time
from tuner.search.decide.eligibility import Ground, setbacks
from tuner.search.decide.ranking import challengers, leader, may_win, seconds_of
from tuner.search.entries import Mark
from tuner.search.runner import Runner
from tuner.search.study.launching import has_time, launch_proof, launch_trial, proof_deadline
from tuner.search.study.placement import Placer
from tuner.search.study.quants import score_challengers

_MOST_PROOFS = 4
# With time to spare, the winner's test may take this many times the usual allowance.
_MOST_ALLOWANCES = 3
_FAR_AHEAD = 1.15  # so that it is likely to lead still, with a layer fewer


def prove(run: Runner, placer: Placer, after: Trial | None = None) -> None:
    """`after` is the launch of a race that ruled out its finalist."""
    if after:
        _find_a_successor(run, placer, after)
    else:
        _step_back_after_a_shrink(run, placer)
    for _ in range(_MOST_PROOFS):
        best = leader(run.history)
        if best is None or (goal := _goal(run, best)) is None:
            break
        trial = placer.take_in(launch_proof(run, best, goal), placer.rung_of(best.config))
        if may_win(run.history, best.config):
            break
        _find_a_successor(run, placer, trial)
    best = leader(run.history)
    is_unproved = best and run.brief.context_tokens and not run.history.depth_of(best.config)
    if setbacks(run.history) and is_unproved:
        run.add(Mark.PROOFS_RAN_OUT)


def _find_a_successor(run: Runner, placer: Placer, setback: Trial) -> None:
    is_broken = setback.outcome is Outcome.BAD_OUTPUT
    if not setback.outcome.is_failure:  # it took more VRAM than it may
        _step_back(run, placer, setback.config)
    elif placer.is_active and placer.edges.lowest_cliff(setback.config) and not is_broken:
        _step_back(run, placer, setback.config, exactly=True)
    else:
        _revive_a_runner_up(run, placer, setback)


def _goal(run: Runner, best: Trial) -> DepthGoal | None:
    """None if a launch could not prove more of the context than has been proved."""
    usual, proved = run.brief.depth_goal(), run.history.depth_of(best.config)
    if usual is None or best.step is Step.BASELINE or (proved and proved.is_full):
        return None
    ready = run.bench.now() + 2 * run.history.paces[best.config].overhead_seconds
    spare = min(proof_deadline(run) - ready, _MOST_ALLOWANCES * usual.seconds)
    if ready > run.budget.deadline or (proved and spare < 2 * proved.seconds):
        return None
    return DepthGoal(max(usual.seconds, spare))


def _step_back_after_a_shrink(run: Runner, placer: Placer) -> None:
    """Where other programs have crowded out a config that was far ahead of today's leader."""
    best, history = leader(run.history), run.history
    ours = [t for t in challengers(history, Ground.MEMORY) if t.step is not Step.BASELINE]
    is_far_ahead = ours and (not best or seconds_of(ours[0]) * _FAR_AHEAD < seconds_of(best))
    if history.headroom.has_shrunk and is_far_ahead:
        _step_back(run, placer, ours[0].config)


def _step_back(run: Runner, placer: Placer, config: Config, *, exactly: bool = False) -> None:
    """Launch it with less on the GPU until it fits, filling the context at each try."""
    deadline = run.budget.deadline
    if placer.is_active:
        placer.settle(config, Step.PLACEMENT, lambda _: deadline, fills=True, exactly=exactly)
    score_challengers(run)


def _revive_a_runner_up(run: Runner, placer: Placer, broken: Trial) -> None:
    """Time in full the best trial that was stopped only for being behind the one that broke."""
    best, reference = leader(run.history), run.reference
    times = {
        trial.config: time
        for trial in run.trials
        if trial.step is Step.SEARCH and trial.outcome is Outcome.RACED_OUT and not trial.excluded
        if {*broken.config.sources}.isdisjoint(trial.config.sources)
        if (time := relative_time(trial.samples, reference))
    }
    to_beat = (best and relative_time(best.samples, reference)) or math.inf
    config = min(times, key=times.__getitem__, default=None)
    if config and times[config] * TIE < to_beat and has_time(run, proof_deadline(run)):
        trial = launch_trial(run, Step.SEARCH, config, proof_deadline(run), races=False)
        placer.take_in(trial, placer.rung_of(config))
    score_challengers(run)
