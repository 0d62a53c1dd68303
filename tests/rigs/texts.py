"""Made-up token streams, and llama.cpp's n-gram drafters on them. The search shares none of it."""

import math
import random
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import accumulate

from tuner.core.config import Drafter

_VOCABULARY = range(1, 3000)
_WEIGHTS = list(accumulate(1 / rank for rank in _VOCABULARY))
_MOD_CHUNK = 32


@dataclass(frozen=True, eq=False)
class Text:
    prompt: tuple[int, ...]
    reply: tuple[int, ...]

    @cached_property
    def tokens(self) -> tuple[int, ...]:
        return self.prompt + self.reply


def make_text(rng: random.Random, reply_tokens: int, *, copies: bool) -> Text:
    """An edit copies the prompt's code, with anything from no change to one every ten tokens."""

    def fresh(tokens: int) -> list[int]:
        return rng.choices(_VOCABULARY, cum_weights=_WEIGHTS, k=tokens)

    if not copies:
        return Text(tuple(fresh(60)), tuple(fresh(reply_tokens)))
    idioms = [fresh(rng.randint(3, 9)) for _ in range(10)]
    code: list[int] = []
    while len(code) < reply_tokens * rng.uniform(1, 1.6):
        code += rng.choice(idioms) if rng.random() < 0.3 else fresh(4)
    change = math.exp(rng.uniform(math.log(0.001), math.log(0.1)))
    reply = fresh(rng.randint(0, 12))
    for token in code:
        reply += fresh(rng.randint(1, 4)) if rng.random() < change else [token]
    return Text((*fresh(50), *code, *fresh(5)), tuple(reply[:reply_tokens]))


@cache
def play(text: Text, drafter: Drafter, max_tokens: int) -> tuple[tuple[tuple[int, int], ...], int]:
    """Each draft's length and accepted tokens, and the number of steps without a draft."""
    tokens = (*text.prompt, *text.reply[:max_tokens])
    is_cache = drafter.type == "ngram-cache"
    lookup, longest = (3, 8) if is_cache else (drafter.lookup or 12, drafter.n_max or 48)
    earlier = _earlier_ends(text, lookup)
    drafts, undrafted, last = [], 0, len(text.prompt)
    while last < len(tokens) - 1:
        draft: tuple[int, ...] = ()
        if ends := earlier[last]:
            draft = _draft(drafter, text, ends, last, lookup, longest)
            draft = draft[: len(text.prompt) + max_tokens - last - 2]
        kept = 0
        while kept < len(draft) and tokens[last + kept + 1 : last + kept + 2] == (draft[kept],):
            kept += 1
        drafts += [(len(draft), kept)] if draft else []
        undrafted += not draft
        last += kept + 1
    return tuple(drafts), undrafted


def _draft(
    drafter: Drafter, text: Text, ends: list[int], last: int, lookup: int, longest: int
) -> tuple[int, ...]:
    tokens = text.tokens[:last]
    if drafter.type == "ngram-mod":  # a token at a time, from a table that is filled in chunks
        known = max(last - (last - len(text.prompt)) % _MOD_CHUNK, len(text.prompt))
        following = _following(text, lookup, known)
        chain = list(text.tokens[last + 1 - lookup : last + 1])
        while len(chain) < lookup + longest and (token := following.get(tuple(chain[-lookup:]))):
            chain.append(token)
        least = min(48 if drafter.n_min is None else drafter.n_min, longest)
        return tuple(chain[lookup:]) if len(chain) - lookup >= least else ()
    if drafter.type.startswith("ngram-map"):
        ends = [end for end in ends if end + longest < last - 1]
        if drafter.type == "ngram-map-k4v" and len(ends) > 1:
            return ()
        return tokens[ends[-1] + 1 :][:longest] if ends else ()
    draft = tokens[ends[-1] + 1 :][:longest]
    return draft if len(draft) >= lookup and last > lookup + longest + 1 else ()


@cache
def _earlier_ends(text: Text, lookup: int) -> dict[int, list[int]]:
    tokens = text.tokens
    seen: dict[tuple[int, ...], list[int]] = defaultdict(list)
    earlier = {}
    for end in range(lookup - 1, len(tokens)):
        key = tokens[end + 1 - lookup : end + 1]
        earlier[end] = list(seen[key])
        seen[key].append(end)
    return earlier


@lru_cache(2000)
def _following(text: Text, lookup: int, known: int) -> dict[tuple[int, ...], int]:
    tokens = text.tokens
    return {tokens[end - lookup : end]: tokens[end] for end in range(lookup, known)}
