"""Proves the winner with a nearly full context, and steps back if it fails."""

import math
from dataclasses import replace

from tuner.core.config import Config
from tuner.core.measurement import Depth, DepthGoal, Outcome
from tuner.core.profile import Step, Trial
from tuner.core.timing import TIE, relative_time
from tuner.search.decide.ranking import contenders, leader
from tuner.search.run import Run
from tuner.search.study.cliffs import COMPARABLE_DEPTH
from tuner.search.study.launching import has_time, launch_proof, launch_trial, proof_deadline
from tuner.search.study.placement import Placer
from tuner.search.study.quality import score_challengers

_MOST_PROOFS = 4
# With time to spare, the winner's test may take this many times the usual allowance.
_MOST_ALLOWANCES = 3
# The speeds at depth come from a few tokens each.
_SLOWER_AT = 1.15


def prove(run: Run, placer: Placer) -> None:
    has_failed = False
    for _ in range(_MOST_PROOFS):
        best = leader(run)
        if best is None or (goal := _goal(run, best)) is None:
            break
        trial = placer.take_in(launch_proof(run, best.config, goal), placer.rung_of(best.config))
        if not trial.outcome.is_failure:
            break
        has_failed = True
        if trial.outcome is Outcome.BAD_OUTPUT:
            _exclude_its_kind(run, trial)
        if placer.is_active and placer.edges.lowest_cliff(best.config):
            _exclude_unproved(run, at_least_bytes=best.vram_bytes or 0)
            placer.settle(
                best.config,
                Step.PLACEMENT,
                lambda run: run.budget.deadline,
                fills=True,
                exactly=True,
            )
        else:
            _revive_a_runner_up(run, placer, trial)
        score_challengers(run)
    best = leader(run)
    if has_failed and best and not depth_of(run, best.config):
        _exclude_unproved(run, at_least_bytes=0)


def _goal(run: Run, best: Trial) -> DepthGoal | None:
    """None if a launch could not prove more of the context than has been proved."""
    usual, proved = run.depth_goal(), depth_of(run, best.config)
    if usual is None or best.step is Step.BASELINE or (proved and proved.is_full):
        return None
    ready = run.bench.now() + 2 * run.paces[best.config].overhead_seconds
    spare = min(proof_deadline(run) - ready, _MOST_ALLOWANCES * usual.seconds)
    if ready > run.budget.deadline or (proved and spare < 2 * proved.seconds):
        return None
    return DepthGoal(max(usual.seconds, spare))


def depth_of(run: Run, config: Config) -> Depth | None:
    """The deepest test that `config` passed."""
    depths = [t.depth for t in run.trials if t.config == config and t.depth and not t.depth.failed]
    return max(depths, key=lambda depth: depth.tokens, default=None)


def _exclude_unproved(run: Run, at_least_bytes: int) -> None:
    for trial in contenders(run):
        is_as_large = (trial.vram_bytes or 0) >= at_least_bytes
        if is_as_large and trial.step is not Step.BASELINE and not depth_of(run, trial.config):
            run.amend(replace(trial, excluded="a config like it failed with a full context"))


def _exclude_its_kind(run: Run, broken: Trial) -> None:
    """What a drafter breaks, it breaks at any length."""
    sources = {drafter.source for drafter in broken.config.drafters}
    for trial in contenders(run):
        has_them = sources and sources <= {drafter.source for drafter in trial.config.drafters}
        if has_them and trial.step is not Step.BASELINE:
            run.amend(replace(trial, excluded=broken.reason))


def _revive_a_runner_up(run: Run, placer: Placer, broken: Trial) -> None:
    """Time in full the best trial that was stopped only for being behind the one that broke."""
    sources, best = {drafter.source for drafter in broken.config.drafters}, leader(run)
    times = {
        trial.config: time
        for trial in run.trials
        if trial.step is Step.SEARCH and trial.outcome is Outcome.RACED_OUT and not trial.excluded
        if sources.isdisjoint(drafter.source for drafter in trial.config.drafters)
        if (time := relative_time(trial.samples, run.reference))
    }
    to_beat = (best and relative_time(best.samples, run.reference)) or math.inf
    config = min(times, key=times.__getitem__, default=None)
    if config and times[config] * TIE < to_beat and has_time(run, proof_deadline(run)):
        trial = launch_trial(run, Step.SEARCH, config, proof_deadline(run), races=False)
        placer.take_in(trial, placer.rung_of(config))


def loss_at_depth(run: Run, config: Config) -> str | None:
    """Says so if `config` generates clearly more slowly than the baseline in a filled context."""
    ours, theirs = depth_of(run, config), depth_of(run, run.baseline)
    if not (ours and theirs and ours.tokens_per_second and theirs.tokens_per_second):
        return None
    is_comparable = theirs.tokens >= COMPARABLE_DEPTH * ours.tokens
    if not is_comparable or theirs.tokens_per_second <= _SLOWER_AT * ours.tokens_per_second:
        return None
    return (
        f"with {ours.tokens} tokens in the context, it is slower than the baseline: "
        f"{ours.tokens_per_second:.1f} tokens/s against {theirs.tokens_per_second:.1f}. "
        "If yours run that full, tune on longer prompts."
    )
