"""The last launches of a run, which show what less VRAM costs, and what more would break.

The *front* is the Pareto front of speed against memory, and the *answer* is the recommended config.
A *rung* is a placement, numbered by how much it puts on the GPUs: see `predict.ladder`.
"""

import math
from dataclasses import replace
from itertools import pairwise

from tuner.core.config import Config
from tuner.core.profile import Step, Trial
from tuner.search.decide.ranking import front_through
from tuner.search.room import room_in
from tuner.search.runner import Runner
from tuner.search.study.launching import launch_probe, launch_seconds
from tuner.search.study.proposing import Proposal
from tuner.search.study.searching import Searcher

_LEAST_POINTS = 4
# The VRAM caps to try, in order, as shares of the answer's VRAM. A cap is skipped if its launch
# would take too long.
_SHARES = (0.7, 0.85, 0.5, 0.93, 0.78, 0.97, 0.89)
_DISTINCT = 0.015  # the least gap between two points, as a share of the answer's VRAM
_TIME_SHARE, _LEAST_SERVING_SECONDS = 0.1, 4
_PROBE_DISTANCES = (0, 2)  # in rungs, past the first that is predicted not to fit


def spread_the_front(run: Runner, searcher: Searcher, answer: Trial) -> None:
    """Adds points to the front until it has four, each predicted fastest for its VRAM."""
    if not (room_in(run.history).is_active and (most := answer.vram_bytes)):
        return
    ends = run.bench.now() + _TIME_SHARE * (run.bench.now() - run.budget.started)
    # With a slow disk or long prompts, even the shortest launch takes longer than its share.
    least_seconds = _LEAST_SERVING_SECONDS + 1.25 * launch_seconds(run, answer.config, Step.FRONT)

    def sizes() -> list[float]:
        return [(t.vram_bytes or 0) / most for t in front_through(run.history, answer.config)]

    def accepts(proposal: Proposal) -> bool:
        share = sum(room_in(run.history).predict(proposal.config).vram_bytes) / most
        now, missing = run.bench.now(), _LEAST_POINTS - _distinct(sizes())
        allowed = min(max((ends - now) / missing, least_seconds), run.budget.deadline - now)
        is_new = min(abs(share - other) for other in sizes()) > _DISTINCT
        return is_new and launch_seconds(run, proposal.config, Step.FRONT) <= allowed

    for share in _SHARES:
        if _distinct(sizes()) < _LEAST_POINTS:
            searcher.search_within(share * most, accepts)


def _distinct(shares: list[float]) -> int:
    ranked = sorted(shares)
    return 1 + sum(b - a > _DISTINCT for a, b in pairwise(ranked))


def probe_the_far_side(run: Runner, answer: Trial) -> None:
    """Launches the answer with more on the GPU than should fit, to see how it fails.

    Does nothing if all of its layers fit.
    """
    room, free, config = room_in(run.history), run.history.headroom.free_bytes, answer.config
    if not room.is_active:
        return
    ladder = room.ladder
    own = ladder.rung_at(room.held_in(answer)) or 0
    first = max(ladder.highest(config, free, math.inf), own) + 1
    for rung in sorted({min(first + step, ladder.top) for step in _PROBE_DISTANCES}):
        if first > ladder.top or _has_fallen(run, config, rung):
            return
        predicted = ladder.predict(config, rung, free)
        probe = replace(config, placement=predicted.placement)
        if why_not := _why_not_probe(run, answer, sum(predicted.vram_bytes)):
            run.note(
                f"{ladder.layers(rung).label} should not fit, and is not launched to make sure: "
                f"{why_not}."
            )
            return
        launch_probe(run, probe, answer)
    if not _has_fallen(run, config, ladder.top):
        run.note("Launches with more GPU layers than should fit neither failed nor crawled.")


def _has_fallen(run: Runner, config: Config, rung: int) -> bool:
    """Whether `config` has run out of VRAM at this rung or a lower one."""
    room = room_in(run.history)
    fallen = (p for p in room.points if p.cliff and p.trial.config.unplaced == config.unplaced)
    return any((room.ladder.rung_at(point.placement) or math.inf) <= rung for point in fallen)


def _why_not_probe(run: Runner, answer: Trial, vram_bytes: float) -> str | None:
    if run.machine.can_freeze:
        return "on unified memory, running out can freeze the machine"
    if run.machine.max_vram_bytes is not None and vram_bytes > run.machine.max_vram_bytes:
        return "it would break --max-vram"
    seconds = run.history.paces[answer.config].seconds(1)
    return None if run.bench.now() + seconds < run.budget.deadline else "there is no time"
