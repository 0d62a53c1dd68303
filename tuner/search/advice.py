"""Says what the models expect of changes that a search never makes: less context, fewer slots."""

import bisect
import math
from collections.abc import Iterator
from dataclasses import replace

from tuner.core.config import CONTEXT_STEP, Config
from tuner.core.machine import Setup
from tuner.core.units import count, size
from tuner.search.history import History
from tuner.search.room import Room, room_in
from tuner.search.study.proposing import Proposer

_WORTH_SAYING_GAIN, _WORTH_SAYING_BYTES = 1.03, 128 << 20
_LEAST_CONTEXT = 2048  # no advice goes as low


def advice(history: History, answer: Config) -> Iterator[str]:
    if answer != history.baseline and any(
        map(history.brief.space.is_at_its_longest, answer.drafters)
    ):
        yield "The best draft length is the longest one searched. A wider --space may gain more."
    if room_in(history).is_active and history.fit:
        yield from _on_slots(history, answer)
        yield from _on_context(history, answer)


def _on_slots(history: History, answer: Config) -> Iterator[str]:
    setup, slots, room = history.brief.machine.setup, history.brief.concurrency, room_in(history)
    if setup.slots <= slots:
        return
    fewer = replace(setup, slots=slots, caches=min(setup.caches, slots))
    there, placement = Room(history, fewer), room.spelled_out(answer).placement
    assert placement
    now, then = (sum(r.ladder.predict_at(answer, placement).vram_bytes) for r in (room, there))
    gain = math.exp(_best_gain(history, fewer) - _best_gain(history, setup))
    if now - then >= _WORTH_SAYING_BYTES:
        worth = f"be {gain:.2f} times as fast" if gain > _WORTH_SAYING_GAIN else "be no faster"
        yield (
            f"Your command has {count(setup.slots, 'slot')}, and was tuned for {slots} in use. "
            f"With `-np {slots}` it is predicted to take {size(now - then)} less, and to {worth}."
        )


def _best_gain(history: History, setup: Setup) -> float:
    proposer = Proposer(history, lambda config: True, None, setup)
    return max((each.hope for each in proposer.climbed()), default=0)


def _on_context(history: History, answer: Config) -> Iterator[str]:
    """Names the longest shorter context, if any, at which every layer would fit on the GPU."""
    room, context = room_in(history), history.brief.context_tokens or 0
    ladder, limits = room.ladder, room.limits(answer)
    own = answer.placement and ladder.rung_at(answer.placement)
    if ladder.top in (own, ladder.highest(answer, limits)):
        return
    shorter = range(_LEAST_CONTEXT + CONTEXT_STEP, context, CONTEXT_STEP)

    def is_over(tokens: int) -> bool:
        there = ladder.at_context(tokens)
        return not there.is_within(there.predict(answer, there.top, limits), limits)

    if fitting := bisect.bisect_left(shorter, True, key=is_over):
        yield f"With --ctx {shorter[fitting - 1]}, every layer is predicted to fit on the GPU."
