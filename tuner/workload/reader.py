"""Reads a workload's records twice: to sample its requests, and then for the chosen ones' text."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tuner.core.command import Route
from tuner.core.errors import InputError
from tuner.core.profile import Skipped
from tuner.core.request import Request
from tuner.core.units import count
from tuner.workload.fields import Entry, Unusable, refusal
from tuner.workload.records import MOST_TURNS, Record, read_record
from tuner.workload.sampling import Candidate, Pool
from tuner.workload.shapes import NoPrompt
from tuner.workload.sources import Entries

_INFILL_KEYS = ("tokenizer.ggml.fim_pre_token_id", "tokenizer.ggml.prefix_token_id")
# llama.cpp also knows these tokens by name. This matches more than it does; the server decides.
_INFILL_TOKEN = re.compile(rb"<.*(fim|prefix|PRE).*>")
_LONGEST_TOKEN = 128
_NAMED_PLACES = 5
_MOST_REASONS = 20


@dataclass(frozen=True)
class Abilities:
    """What a model can serve, as far as that is known before a launch."""

    media: bool = True
    infill: bool = True
    context_tokens: int | None = None

    def why_not(self, request: Request) -> str | None:
        if request.is_infill:  # which the server trims to fit
            return None if self.infill else "it is an infill, and the model has no tokens for that"
        if not self.media and request.media:
            return "it has an image or sound, and the command has no projector (--mmproj)"
        if self.context_tokens and _surely_overflows(request.text, self.context_tokens):
            return f"its words do not fit the context of {self.context_tokens} tokens"
        return None


def has_infill_tokens(metadata: Mapping[str, Any], tokens: Iterable[bytes]) -> bool:
    return any(key in metadata for key in _INFILL_KEYS) or any(map(_INFILL_TOKEN.search, tokens))


def _surely_overflows(text: str, tokens: int) -> bool:
    """A word is at least one token."""
    if len(text) < tokens:
        return False
    return len(text) > tokens * _LONGEST_TOKEN or len(text.split(maxsplit=tokens)) > tokens


class _LeftOut:
    """Counts records by the reason they are left out for, and names the first few."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._places: dict[str, list[str]] = defaultdict(list)

    def _add(self, place: str, why: str) -> None:
        if why not in self._counts and len(self._counts) >= _MOST_REASONS:
            why = "llama-server cannot take it"
        self._counts[why] += 1
        if self._counts[why] <= _NAMED_PLACES:
            self._places[why].append(place)

    @contextmanager
    def catching(self, place: str) -> Iterator[None]:
        try:
            yield
        except Unusable as reason:
            self._add(place, str(reason).encode(errors="replace").decode())

    def __str__(self) -> str:
        return " ".join(f"{each.what}: {each.why}." for each in self.skipped)

    @property
    def skipped(self) -> list[Skipped]:
        return [Skipped(self._name(why), why) for why in self._counts]

    def _name(self, why: str) -> str:
        more = self._counts[why] - len(self._places[why])
        places = "; ".join(self._places[why]) + (f"; and {more} more" if more else "")
        return f"{count(self._counts[why], 'record')} ({places})"


@dataclass
class Scan:
    """What one pass over the records found."""

    pool: Pool
    left_out: _LeftOut = field(default_factory=_LeftOut)
    records: int = 0
    digest: str = ""
    models: Counter[str] = field(default_factory=Counter)
    is_recording: bool = False


@dataclass(frozen=True)
class Reader:
    name: str
    entries: Entries
    route: Route
    has_chat_template: bool
    abilities: Abilities
    models: Collection[str] = ()  # if there are any, a request for another is left out
    is_alone: bool = False  # the workload has one record

    def scan(self, pool: Pool) -> Scan:
        found, digest = Scan(pool), hashlib.sha256()
        for found.records, entry in enumerate(self.entries(), 1):
            turns = []
            with found.left_out.catching(entry.place):
                turns = self._turns(entry)
            for ordinal, (place, record) in enumerate(turns, found.records * MOST_TURNS):
                found.models.update(filter(None, [record.model]))
                found.is_recording |= record.is_recorded
                with found.left_out.catching(place):
                    if self.models and record.model and record.model not in self.models:
                        raise Unusable("it asks for another model")
                    prompt, rest = record.encode()
                    digest.update(prompt + rest + b"\n")
                    request = record.request(place, self.has_chat_template)
                    if why := self.abilities.why_not(request):
                        raise Unusable(why)
                    pool.offer(ordinal, request, prompt)
        found.digest = digest.hexdigest()
        return found

    def fetch(self, drawn: Sequence[Candidate]) -> list[tuple[Candidate, str, Record]]:
        """Each with its place and its record."""
        wanted = {candidate.ordinal // MOST_TURNS for candidate in drawn}
        found = {
            ordinal: turn
            for number, entry in enumerate(self.entries(), 1)
            if number in wanted
            for ordinal, turn in enumerate(self._turns(entry), number * MOST_TURNS)
        }
        if any(candidate.ordinal not in found for candidate in drawn):
            raise InputError(f"The workload {self.name} shrank while it was read. Try again.")
        return [(candidate, *found[candidate.ordinal]) for candidate in drawn]

    def _turns(self, entry: Entry) -> list[tuple[str, Record]]:
        try:
            turns = read_record(entry.value, self.route).turns(is_alone=self.is_alone)
        except NoPrompt as error:
            raise InputError(
                f"{self.name} {entry.place} has no prompt. Add `prompt` or `messages`, with some "
                "text."
            ) from error
        except ValueError as error:
            raise refusal(f"{self.name} {entry.place}", error) from error
        if len(turns) == 1:
            return [(entry.place, turns[0])]
        return [(f"{entry.place}, turn {n}", turn) for n, turn in enumerate(turns, 1)]
