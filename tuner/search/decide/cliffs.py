"""Recognises launches that crawled because VRAM spilled into RAM, and reports the cliffs.

A *cliff* is the placement at which a config starts to fail or crawl for lack of VRAM.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tuner.core.config import Placement
from tuner.core.measurement import Outcome
from tuner.core.profile import Cliff, CliffKind, Step
from tuner.core.timing import by_request, relative_time, seconds_per_token, slowdown_at_depth
from tuner.search.entries import Fault
from tuner.search.faults import CRAWLS_WHEN_FULL
from tuner.search.history import History
from tuner.search.room import Point, Room, room_in

# A launch that is this many times as slow as one with fewer GPU layers has spilled. The second
# factor is for a full context, where the speed comes from a few tokens, and a drafter may rightly
# change it.
_SPILLED_AT, _CRAWLS_AT = 1.3, 1.5
_UNFORESEEN_AT, _PESSIMISM = 4, 0.95  # times what the models expect, and at which quantile
_WORDS = {
    CliffKind.OUT_OF_MEMORY: "the launch fails for lack of memory",
    CliffKind.SPILLED: "it loads, but crawls because memory has spilled into RAM",
    CliffKind.FULL_CONTEXT: "it loads, but dies or crawls as the context fills",
}


def spills(history: History) -> Iterator[Fault]:
    """Finds the launches that spilled, and whose outcome does not say so yet.

    A spill may show only by comparison with a later launch.
    """
    room = room_in(history)
    for point in room.points:
        trial = point.trial
        is_full = history.headroom.is_nearly_full([use.peak_bytes for use in trial.gpus])
        if trial.outcome is Outcome.TIMED_OUT and point.cliff is CliffKind.SPILLED:
            yield Fault(trial.number, Outcome.SPILLED, f"{trial.reason}, on a nearly full GPU")
        elif is_full and not trial.outcome.is_failure and (why := _crawl(history, room, point)):
            yield Fault(trial.number, Outcome.SPILLED, why)


def _crawl(history: History, room: Room, point: Point) -> str | None:
    trial = point.trial
    for lower in _alike(room, point):
        if lower.has_worked and sum(lower.vram_bytes) < sum(point.vram_bytes):
            than = f"times as slow as at {_layers(lower).label}"
            slowdown = relative_time(trial.samples, by_request(lower.trial.samples)) or 0
            if slowdown > _SPILLED_AT and _layers(lower) != _layers(point):
                return f"{slowdown:.1f} {than}"
            if (slowdown := slowdown_at_depth(trial.depth, lower.trial.depth)) > _CRAWLS_AT:
                return f"{slowdown:.1f} {than}, {CRAWLS_WHEN_FULL}"
    if not history.fit or trial.step is Step.BASELINE:
        return None
    forecast, config = history.fit.forecast, replace(trial.config, placement=point.placement)
    rate, deep = seconds_per_token(trial.samples), trial.depth and trial.depth.tokens_per_second
    # A sensor would have shown a card that is full from the start.
    is_unsensed = any(use.source == "server-log" for use in trial.gpus) and not config.ngram
    if (
        rate
        and is_unsensed
        and (slowdown := rate / forecast.token_seconds(config).max()) > _CRAWLS_AT
    ):
        return f"at least {slowdown:.1f} times as slow as predicted, on a nearly full GPU"
    if trial.depth and deep:
        expected = np.quantile(forecast.token_seconds(config, trial.depth.tokens), _PESSIMISM)
        if (slowdown := 1 / deep / expected) > _UNFORESEEN_AT:
            return f"at least {slowdown:.1f} times as slow as predicted, {CRAWLS_WHEN_FULL}"
    return None


def cliffs(history: History) -> Iterator[Cliff]:
    """Gives one cliff for each config that ran out of VRAM, however many placements it tried."""
    room = room_in(history)
    fallen = sorted((p for p in room.points if p.cliff), key=lambda p: -sum(p.vram_bytes))
    for config, bad in {point.trial.config.unplaced: point for point in fallen}.items():
        assert bad.cliff
        failed = {point.trial.config for point in fallen}
        below = [
            point
            for point in _alike(room, bad)
            if point.has_worked and point.trial.config not in failed
            if sum(point.vram_bytes) < sum(bad.vram_bytes)
        ]
        good = max(below, key=lambda point: sum(point.vram_bytes), default=None)
        if not room.is_active or (good is None and bad.trial.outcome is Outcome.CRASHED):
            continue  # it works nowhere, so nothing points to memory
        over, under = _layers(bad), _layers(good) if good else None
        works = f"{under.label} works" if under else "nothing lower was seen to work"
        if under and (room.ladder.rung_at(over) or 0) - (room.ladder.rung_at(under) or 0) > 1:
            works += " (the values between were not tried)"
        has_quants = any(trial.config.quant for trial in history.launches)
        whose = "your file, " if has_quants and not config.quant else ""
        yield Cliff(
            model=config.model,
            drafter=config.drafter_label if config.drafters else None,
            last_good_ngl=under.gpu_layers if under else None,
            kind=bad.cliff,
            last_good=under,
            first_bad=over,
            description=f"With {whose}{config.label}, {works}; "
            f"at {over.label}, {_WORDS[bad.cliff]}.",
        )


def _alike(room: Room, point: Point) -> list[Point]:
    config = point.trial.config.unplaced
    return [each for each in room.points if each.trial.config.unplaced == config]


def _layers(point: Point) -> Placement:
    return Placement(point.placement.gpu_layers, point.placement.cpu_moe_layers)
