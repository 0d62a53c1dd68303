"""Proves a config with a nearly full context."""

from tuner.core.measurement import DepthGoal
from tuner.core.profile import Trial
from tuner.core.timing import SLOWER_AT_DEPTH
from tuner.search.room import room_in
from tuner.search.runner import Runner
from tuner.search.study.launching import launch_proof, proof_deadline

# With time to spare, the test may take this many times the usual allowance.
_MOST_ALLOWANCES = 3


def prove(run: Runner, best: Trial, deadline: float | None = None) -> None:
    """Unless a launch could not prove more of the context than has been proved."""
    usual, proved = run.brief.depth_goal(), run.history.depth_of(best.config)
    if usual is None or (proved and proved.is_full):
        return
    ready = run.bench.now() + 2 * run.history.paces[best.config].overhead_seconds
    spare = min((deadline or proof_deadline(run)) - ready, _MOST_ALLOWANCES * usual.seconds)
    if ready < run.budget.deadline and not (proved and spare < 2 * proved.seconds):
        launch_proof(run, best, DepthGoal(max(usual.seconds, spare)))


def may_lose_at_depth(run: Runner, best: Trial) -> bool:
    """Whether the baseline is expected to be the faster with a full context."""
    history, depth = run.history, run.history.depth_of(best.config)
    if not (depth and depth.tokens_per_second and history.fit and history.baseline_works):
        return False
    own = room_in(history).spelled_out(run.baseline)
    seconds = history.fit.forecast.token_seconds(own, depth.tokens)[0]
    seconds *= history.fit.excesses.get(run.baseline, 1)
    return bool(depth.tokens_per_second * seconds * SLOWER_AT_DEPTH < 1)
