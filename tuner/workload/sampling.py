"""Draws a seeded sample of requests across categories and lengths, and orders it in two halves.

The search takes requests from the first half, and the rest are held out. A *group* is a set of
related requests, such as near duplicates or the turns of one chat, and stays within one half.
"""

import hashlib
import heapq
import itertools
import random
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from tuner.core.request import Request
from tuner.workload.records import canonical

_LEAST_POOL = 2048
_MOST_CATEGORIES = 256
_PER_CATEGORY = 2  # one for each half


@dataclass(frozen=True, slots=True)
class Candidate:
    """What sampling needs to know of a request. Its text is read again if it is chosen."""

    ordinal: int
    category: str | None
    has_code: bool
    length: int
    turns: int
    group: str  # a hash of the chat's opening, until `_related` settles it
    ending: str
    prefix: str | None  # a hash of its tools, and of the messages before its first question
    shares_prefix: bool = False
    opens_a_chat: bool = False
    weight: float = 1


class Pool:
    """A uniform sample of the distinct prompts offered, in bounded memory.

    A prompt's rank is a seeded hash of it, and the lowest ranks stay, so a repeat changes nothing.
    """

    def __init__(self, seed: int, limit: int) -> None:
        self._seed, self._limit = seed, limit
        self._room = max(_LEAST_POOL, 8 * limit)
        self._lowest: dict[int, Candidate] = {}
        self._bar = 1 << 64
        # The first prompts of each category, so that rare categories are not lost.
        self._firsts: dict[str | None, dict[int, Candidate]] = {}
        self._ranks = array("Q")

    def offer(self, ordinal: int, request: Request, prompt: bytes) -> None:
        digest = hashlib.blake2b(prompt, digest_size=8, key=str(self._seed).encode()).digest()
        rank = int.from_bytes(digest)
        self._ranks.append(rank)
        if len(self._firsts) < _MOST_CATEGORIES:
            self._firsts.setdefault(request.category, {})
        firsts = self._firsts.get(request.category)
        if rank in self._lowest:
            return
        if firsts is not None and len(firsts) < _PER_CATEGORY:
            firsts.setdefault(rank, _describe(ordinal, request))
        if rank <= self._bar:
            self._lowest[rank] = _describe(ordinal, request)
        if len(self._lowest) >= 2 * self._room:
            self._lowest = dict(heapq.nsmallest(self._room, self._lowest.items()))
            self._bar = max(self._lowest)

    def count_repeats(self) -> int:
        import numpy

        ranks = numpy.frombuffer(self._ranks, numpy.uint64)
        ranks.sort()
        return int((ranks[1:] == ranks[:-1]).sum())

    def draw(self) -> list[Candidate]:
        """Return the sample as two halves, one after the other, that share no group.

        Any stretch of either half covers the categories and the lengths.
        """
        rng = random.Random(self._seed)
        kept = {rank: each for firsts in self._firsts.values() for rank, each in firsts.items()}
        pool = _related([each for _, each in sorted((self._lowest | kept).items())])
        halves = _halves(_weighted(_choose(_spread(pool, rng), self._limit), pool), rng)
        return [each for half in halves for each in _in_turn(_spread(half, rng))]


def _describe(ordinal: int, request: Request) -> Candidate:
    messages = request.body.get("messages", [])
    spoken = [each for each in messages if each["role"] not in ("system", "developer")] or messages
    prefix = [request.body.get("tools"), *_unanswered(messages)[:-1]]
    return Candidate(
        ordinal=ordinal,
        category=request.category,
        has_code=request.has_code,
        length=len(request.text),
        turns=len(spoken),
        group=_gist(_unanswered(spoken) or spoken[:2])
        if spoken
        else _gist_of_text(_landmark(request)),
        ending=_gist(spoken[-1:]) if spoken else _gist_of_text(_landmark(request)),
        prefix=_short_hash(canonical(prefix)) if any(prefix) else None,
    )


def _unanswered(messages: list[Any]) -> list[Any]:
    return list(itertools.takewhile(lambda each: each["role"] != "assistant", messages))


def _landmark(request: Request) -> str:
    """The text that groups raw or infill requests: the text after the cursor, if there is any.

    An editor asks again after each keystroke, and that text stays the same.
    """
    return str(request.body.get("input_suffix", "")).strip() or request.text


def _gist(messages: list[Any]) -> str:
    request = Request("", {"messages": messages})
    return _gist_of_text(request.text + "".join(map(str, request.media)))


def _gist_of_text(text: str) -> str:
    return _short_hash("".join(text.casefold().split()).encode())


def _short_hash(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=6).hexdigest()


def _related(pool: list[Candidate]) -> list[Candidate]:
    """Settle each candidate's `group`, `shares_prefix` and `opens_a_chat`.

    Requests that open alike and differ in their number of messages are turns of one chat. If they
    are equally long, they only share their examples, so they are grouped by their last message.
    Where several chats start at the lowest message count of all, those requests are taken to open
    their chats, rather than to be where a recording began.
    """
    turns = {group: {c.turns for c in members} for group, members in _by(pool, _group).items()}
    prefixes = Counter(each.prefix for each in pool)
    fewest = min((each.turns for each in pool), default=0)
    opened = {group for group, numbers in turns.items() if len(numbers) > 1 and fewest in numbers}
    return [
        replace(
            each,
            opens_a_chat=len(opened) > 1 and each.group in opened and each.turns == fewest,
            group=each.group if len(turns[each.group]) > 1 else each.ending,
            shares_prefix=each.prefix is not None and prefixes[each.prefix] > 1,
        )
        for each in pool
    ]


def _spread(pool: list[Candidate], rng: random.Random) -> list[Candidate]:
    """An order in which any stretch holds the categories in proportion, at all their lengths.

    So it does the prompts with and without code, on which drafters differ most.
    """
    placed = []
    for members in _by(pool, lambda each: (each.category, each.has_code)).values():
        order = _long_and_short(sorted(members, key=lambda each: each.length), rng)
        offset = rng.random()
        placed += [((n + offset) / len(order), each) for n, each in enumerate(order)]
    return [each for _, each in sorted(placed, key=lambda pair: pair[0])]


def _long_and_short(ranked: list[Candidate], rng: random.Random) -> list[Candidate]:
    """Reorder candidates that are sorted by length, so that long and short ones alternate.

    The first two come one from each half, the first four one from each quarter, and so on.
    """
    if len(ranked) <= 1:
        return ranked
    middle = len(ranked) // 2
    halves = [_long_and_short(half, rng) for half in (ranked[:middle], ranked[middle:])]
    rng.shuffle(halves)
    return [each for pair in itertools.zip_longest(*halves) for each in pair if each]


def _choose(order: list[Candidate], limit: int) -> list[Candidate]:
    """Take the first `limit` candidates, but assure each category of up to two places.

    The assured places take at most half of `limit`.
    """
    categories = _by(order, _category).values()
    least = min(_PER_CATEGORY, limit // (2 * len(categories))) if order else 0
    assured = [each for members in categories for each in members[:least]]
    return list(dict.fromkeys([*assured, *order]))[:limit]


def _weighted(chosen: list[Candidate], pool: list[Candidate]) -> list[Candidate]:
    """Weight the candidates so that each category counts for its share of `pool`.

    Otherwise the places assured to a rare category would make it count for too much.
    """
    ours, all_of = (Counter(map(_category, each)) for each in (chosen, pool))
    scale = len(chosen) / max(len(pool), 1)
    return [replace(c, weight=scale * all_of[c.category] / ours[c.category]) for c in chosen]


def _halves(chosen: list[Candidate], rng: random.Random) -> list[list[Candidate]]:
    """Deal out whole groups, the largest first, each to the half with less of its category."""
    halves: list[list[Candidate]] = [[], []]
    held: Counter[tuple[int, str | None]] = Counter()
    groups = _by(chosen, _group).values()
    for group in sorted(
        groups, key=lambda g: (-len(g), g[0].category or "", g[0].has_code, g[0].length)
    ):
        needs = [(held[n, group[0].category], len(halves[n]), rng.random()) for n in (0, 1)]
        side = needs.index(min(needs))
        halves[side] += group
        held.update((side, each.category) for each in group)
    return sorted(halves, key=len, reverse=True)  # the search takes up to half, from the front


def _in_turn(order: list[Candidate]) -> list[Candidate]:
    """Reorder each group's requests among their places, so that a chat's turns come in order.

    A later turn holds an earlier one's prompt and answer, so it must never be sent first.
    """
    waiting = {
        group: iter(sorted(members, key=lambda each: (each.turns, each.ordinal)))
        for group, members in _by(order, _group).items()
    }
    return [next(waiting[each.group]) for each in order]


def _by(
    candidates: Iterable[Candidate], key: Callable[[Candidate], Hashable]
) -> dict[Hashable, list[Candidate]]:
    sorted_out = defaultdict(list)
    for each in candidates:
        sorted_out[key(each)].append(each)
    return sorted_out


def _group(candidate: Candidate) -> str:
    return candidate.group


def _category(candidate: Candidate) -> str | None:
    return candidate.category
