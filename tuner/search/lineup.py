"""Chooses the requests for each pair of launches in a race, and says how long a race may take.

A race sets the *finalist*, the search's best config, against the baseline. Requests go out in
*waves* of as many as are served at once. In a *lean* race the baseline runs only some of them, and
its time for the rest is worked out from the finalist's token counts.
"""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from tuner.core.config import Config
from tuner.core.request import Request
from tuner.core.timing import comparable_seconds, seconds_per_token
from tuner.predict.plain import PlainTimes
from tuner.search.budget import Pace
from tuner.search.cutting import tokens_to_time
from tuner.search.history import History

# The finalist's fresh waves in each pair. The first two pairs are short, to settle a large gain.
_WAVES = (2, 2, 6, 8, 10, 12)
# The same for a lean race, in which the baseline times only one wave in `_LEAN_STEP`.
_LEAN_WAVES = (4, 4, 8, 10, 12, 12)
_LEAN_STEP = 4
MAX_PAIRS = len(_WAVES)
# A race is lean only if the baseline's times can be predicted within this share of their mean.
_PREDICTABLE = 0.1
# A config that was this much faster on every request of the search needs only a short race.
_LARGE_GAIN, _LEAST_REQUESTS = 1.5, 3
_SHORT_PAIRS, _LONG_PAIRS = 3, 5


@dataclass(frozen=True)
class Lineup:
    """How a race's pairs are sized. The paces are of the two sides' launches."""

    baseline: Pace
    finalist: Pace
    width: int  # the requests in a wave
    is_lean: bool

    @classmethod
    def of(cls, history: History, finalist: Config, theirs: Pace, ours: Pace) -> "Lineup":
        if pairs := history.pairs_of(finalist):
            theirs, ours = (
                Pace.mean([Pace.of(launch) for launch in side])
                for side in ([p.baseline for p in pairs], [p.finalist for p in pairs])
            )
        elif tokens := baseline_tokens(history):
            samples = list(history.reference.values())
            spared = fmean(max(sample.reply_tokens - tokens, 0) for sample in samples)
            seconds = spared * (seconds_per_token(samples) or 0)
            theirs = replace(theirs, request_seconds=theirs.request_seconds - seconds)
        return cls(theirs, ours, history.brief.concurrency, _is_predictable(history, finalist))

    def waves(self, pair: int) -> int:
        return (_LEAN_WAVES if self.is_lean else _WAVES)[min(pair, MAX_PAIRS - 1)]

    def shared_waves(self, waves: int) -> int:
        """How many of the finalist's fresh waves the baseline gets too."""
        return math.ceil(waves / _LEAN_STEP) if self.is_lean else waves

    def pair_seconds(self, waves: int) -> float:
        """Returns the time of a pair with this many new waves, plus the one that all repeat."""
        theirs, ours = ((1 + each) * self.width for each in (self.shared_waves(waves), waves))
        return self.baseline.seconds(theirs) + self.finalist.seconds(ours)

    def affordable_waves(self, pair: int, seconds: float) -> int:
        waves = range(self.waves(pair), 0, -1)
        return next((each for each in waves if self.pair_seconds(each) <= seconds), 0)


def baseline_tokens(history: History) -> int | None:
    """Returns the length to which a race cuts the baseline's replies, or None for no cut.

    They are cut only if the rest would come at the same speed.
    """
    has_tools = any(request.body.get("tools") for request in history.brief.requests)
    has_drafts = history.baseline.drafters and history.brief.goal.counts_generation
    if has_drafts or history.brief.concurrency > 1 or has_tools:
        return None
    rate = seconds_per_token(list(history.reference.values()))
    return 2 * tokens_to_time(history.baseline, rate) if rate else None


def seconds_to_keep(history: History, finalist: Config, ours: Pace) -> float:
    """Returns the time to set aside for the race that this config is likely to need."""
    lineup = Lineup.of(history, finalist, history.usual_pace, ours)
    if _is_far_ahead(history, finalist):
        return _SHORT_PAIRS * lineup.pair_seconds(lineup.waves(0))
    left, seconds = len(history.held_out) // lineup.width - 1, 0.0
    for pair in range(_LONG_PAIRS):
        if left > 0 or pair < _SHORT_PAIRS:
            seconds += lineup.pair_seconds(max(min(lineup.waves(pair), left), 1))
        left -= lineup.waves(pair)
    return seconds


def in_racing_order(pool: Sequence[Request]) -> list[Request]:
    """Shuffles each chat's turns, so that a short race does not meet only the first ones."""
    turns = _by_chat(pool)
    for each in turns.values():
        random.Random(0).shuffle(each)
    return [turns[request.family].pop() for request in pool]


def in_sending_order(chosen: Sequence[Request], pool: Sequence[Request]) -> list[Request]:
    """Returns the chosen requests with each chat's turns back in their own order.

    A later turn holds an earlier one's prompt and answer, so it must not be sent first.
    """
    ids = {request.id for request in chosen}
    turns = _by_chat([request for request in pool if request.id in ids])
    return [turns[request.family].pop(0) for request in chosen]


def _by_chat(requests: Sequence[Request]) -> dict[str, list[Request]]:
    chats = defaultdict(list)
    for request in requests:
        chats[request.family].append(request)
    return chats


def _searched_seconds(history: History, config: Config) -> dict[str, float]:
    samples = history.searched_samples(config)
    return comparable_seconds(samples, history.reference, history.brief.goal)


def _is_far_ahead(history: History, finalist: Config) -> bool:
    theirs, ours = (_searched_seconds(history, each) for each in (history.baseline, finalist))
    gains = [theirs[request] / ours[request] for request in theirs.keys() & ours]
    return len(gains) >= _LEAST_REQUESTS and min(gains) >= _LARGE_GAIN


def _is_predictable(history: History, finalist: Config) -> bool:
    """Whether the finalist's token counts predicted the baseline's times well in the search."""
    theirs = _searched_seconds(history, history.baseline)
    ours = history.searched_samples(finalist)
    if history.baseline.drafters or history.brief.concurrency > 1 or not (ours and theirs):
        return False
    plain = PlainTimes.fit(list(history.reference.values()))
    expected = comparable_seconds(list(map(plain.of, ours)), history.reference, history.brief.goal)
    errors = [(expected[r] - theirs[r]) ** 2 for r in expected.keys() & theirs]
    return len(errors) > 1 and math.sqrt(fmean(errors)) < _PREDICTABLE * fmean(theirs.values())
