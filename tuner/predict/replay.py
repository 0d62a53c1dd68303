"""Simulates an n-gram drafter over a finished reply, to count the batches that it would cost.

Such a simulation is a *replay*. It needs only the tokens of the prompt and the reply.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tuner.core.config import Drafter
from tuner.core.measurement import Transcript

# llama.cpp's default lookup length, longest draft and shortest draft.
_DEFAULTS, _MOD_DEFAULTS = (12, 48, 0), (24, 64, 48)
_LONGEST_LOOKUP, _NO_TOKEN = 64, -1
_COPYING_TOKENS = 4  # a match of this length is seldom chance


@dataclass(frozen=True)
class Rule:
    lookup: int
    n_max: int
    n_min: int


def _simple(rule: Rule, history: int, available: int) -> int:
    length = min(rule.n_max, available)
    return length if length >= rule.lookup and history > rule.lookup + rule.n_max + 1 else 0


def _mod(rule: Rule, history: int, available: int) -> int:
    return min(rule.n_max, available) if available >= rule.n_min else 0


def _map(rule: Rule, history: int, available: int) -> int:
    return rule.n_max if available > rule.n_max else 0


# By type of drafter, a function that gives the length of a draft. It takes the number of tokens so
# far, and the number that follow the latest match.
_LENGTHS: dict[str, Callable[[Rule, int, int], int]] = {
    "ngram-simple": _simple,
    "ngram-mod": _mod,
    "ngram-map-k": _map,
    "ngram-map-k4v": _map,
}
_CAUTIOUS = "ngram-map-k4v"  # drafts nothing where earlier matches go on in different ways


@dataclass(frozen=True)
class Steps:
    """Counts the decoding steps that would have made a reply, after its first token."""

    drafts: Counter[int]  # by length
    undrafted: int  # steps in which the drafter had nothing
    accepted: int
    misses: int = 0  # drafts that were not kept whole
    accepted_in_misses: int = 0

    @property
    def drafted(self) -> int:
        return sum(length * number for length, number in self.drafts.items())

    @property
    def tokens(self) -> int:
        return self.undrafted + self.drafts.total() + self.accepted


def together(replies: Sequence[Steps]) -> Steps:
    drafts: Counter[int] = Counter()
    for steps in replies:
        drafts.update(steps.drafts)
    counts = ([s.undrafted, s.accepted, s.misses, s.accepted_in_misses] for s in replies)
    return Steps(drafts, *map(sum, zip([0, 0, 0, 0], *counts, strict=True)))


def can_replay(drafter: Drafter) -> bool:
    return drafter.type in _LENGTHS


def rule_of(drafter: Drafter) -> Rule:
    given = drafter.lookup, drafter.n_max, drafter.n_min
    defaults = _MOD_DEFAULTS if remembers(drafter) else _DEFAULTS
    return Rule(*(b if a is None else a for a, b in zip(given, defaults, strict=True)))


def remembers(drafter: Drafter) -> bool:
    """Whether the drafter also drafts from earlier requests.

    A replay gives it only the previous reply, and not all of them.
    """
    return drafter.type == "ngram-mod"


def forgets(drafter: Drafter) -> bool:
    """Whether a replay gives only an upper bound on what the drafter does.

    The `ngram-map` types can overlook a prompt that replaces another.
    """
    return _LENGTHS.get(drafter.type) is _map


class Replay:
    """One request's tokens, indexed so that any n-gram drafter can be simulated on its reply.

    `before` is the previous request. Prompts end alike, so a drafter that remembers earlier
    requests may draft that one's reply.
    """

    def __init__(self, transcript: Transcript, before: Transcript | None = None) -> None:
        self.request = transcript.request
        self.tokens = max(len(transcript.reply) - 1, 0)  # the first comes with the prefill
        earlier = [*before.prompt[-_LONGEST_LOOKUP:], *before.reply, _NO_TOKEN] if before else []
        self._text = [*earlier, *transcript.prompt, *transcript.reply]
        self._start, self._first = len(earlier), len(earlier) + len(transcript.prompt)
        self._limit = self._first + transcript.max_tokens
        self._matches, self._runners_up = _matches(self._text, self._start, self._first)
        self._latest: dict[int, list[int]] = {}
        self._runs: dict[tuple[int, int], int] = {}
        self._played: dict[tuple[Drafter, int | None], Steps] = {}

    def copied_tokens(self, cut: int | None = None) -> int:
        """Counts the reply's tokens, up to `cut`, that continue a copy of earlier text."""
        matches = self._matches[1:cut]
        return sum(bool(each) and each[-1][1] > _COPYING_TOKENS for each in matches)

    def steps(self, drafter: Drafter, cut: int | None = None) -> Steps:
        """Simulates the drafter on the whole reply, or on its first `cut` tokens."""
        if (drafter, cut) not in self._played:
            self._played[drafter, cut] = self._play(drafter, cut)
        return self._played[drafter, cut]

    def _play(self, drafter: Drafter, cut: int | None) -> Steps:
        rule = rule_of(drafter)
        length_of, latest = _LENGTHS[drafter.type], self._latest_matches(rule.lookup)
        drafts: Counter[int] = Counter()
        position, undrafted, accepted, misses, in_misses = self._first, 0, 0, 0, 0
        limit, is_cautious = self._first + cut if cut else self._limit, drafter.type == _CAUTIOUS
        start, oldest = self._start, 0 if remembers(drafter) else self._start
        while position < min(len(self._text), limit) - 1:
            end = latest[position - self._first]
            if end < oldest or (
                is_cautious and self._runners_up[position - self._first] >= rule.lookup
            ):
                end = 0
            available = (start - 1 if end < start else position) - end - 1
            length = end and length_of(rule, position - start, available)
            if length and (length := min(length, limit - position - 2)) > 0:
                kept = min(length, self._run(end, position))
                drafts[length] += 1
                accepted, position = accepted + kept, position + kept
                misses, in_misses = misses + (kept < length), in_misses + kept * (kept < length)
            else:
                undrafted += 1
            position += 1
        return Steps(drafts, undrafted, accepted, misses, in_misses)

    def _latest_matches(self, lookup: int) -> list[int]:
        """Returns, for each token of the reply, where the latest earlier match ends, or 0.

        A match is another occurrence of the `lookup` tokens that end at that token.
        """
        if lookup not in self._latest:
            self._latest[lookup] = [
                next((end for end, length in matches if length >= lookup), 0)
                for matches in self._matches
            ]
        return self._latest[lookup]

    def _run(self, end: int, position: int) -> int:
        """Counts how many tokens in a row after `end` equal those after `position`."""
        if (end, position) not in self._runs:
            text, run = self._text, 1
            while position + run < len(text) and text[end + run] == text[position + run]:
                run += 1
            self._runs[end, position] = run - 1
        return self._runs[end, position]


def _matches(
    text: list[int], start: int, first: int
) -> tuple[list[list[tuple[int, int]]], list[int]]:
    """Finds the earlier matches of the text that ends at each position from `first` on.

    The first list has, for each position, the end and length of its matches, each older and longer
    than the one before. The second has the length of its second longest match since `start`.
    """
    places = defaultdict(list)
    for position in range(first):
        places[text[position]].append(position)
    found, runners_up = [], []
    lengths: dict[int, int] = {}
    for position in range(first, len(text)):
        lengths = {
            end: lengths.get(end - 1, 0) + 1 if position > first else _common(text, end, position)
            for end in reversed(places[text[position]])
        }
        longer, longest = [], 0
        for end, length in lengths.items():
            if length > longest and end < position - 1:
                longer.append((end, longest := length))
        found.append(longer)
        own = (length for end, length in lengths.items() if end >= start)
        runners_up.append(heapq.nlargest(2, [0, 0, *own])[1])
        places[text[position]].append(position)
    return found, runners_up


def _common(text: list[int], end: int, position: int) -> int:
    length = 1
    while length <= end and text[end - length] == text[position - length]:
        length += 1
    return length
