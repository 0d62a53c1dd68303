"""Reads a workload's records twice: to sample its requests, and then for the chosen ones' text.

A *record* is one item of a file, and gives one request or one for each turn of a chat. A *place*
names it for the user, such as "line 7", and an *ordinal* is one number for a record and a turn.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from tuner.core.command import Route
from tuner.core.errors import InputError
from tuner.core.profile import Skipped
from tuner.core.request import Request
from tuner.core.units import count
from tuner.workload.fields import Entry, Unusable, refusal
from tuner.workload.records import (
    DEFAULT_MAX_TOKENS,
    Record,
    canonical,
    estimated_tokens,
    read_record,
)
from tuner.workload.sampling import Candidate, Pool
from tuner.workload.shapes import NoPrompt
from tuner.workload.sources import Entries

_Digest = Callable[[bytes], None]
_INFILL_KEYS = ("tokenizer.ggml.fim_pre_token_id", "tokenizer.ggml.prefix_token_id")
# llama.cpp also knows these tokens by name. This matches more than it does; the server decides.
_INFILL_TOKEN = re.compile(rb"<.*(fim|prefix|PRE).*>")
_LONGEST_TOKEN = 128
_NAMED_PLACES = 5
_MOST_REASONS = 20
_TURNS_A_RECORD = 1 << 20  # more turns than any record has, so an ordinal can hold both
# A hosted model's log runs far past a local one's context, and should not choose that context.
_USUAL_LOG_TOKENS = 32768


@dataclass(frozen=True)
class Abilities:
    """What a model can serve, as far as that is known before a launch."""

    media: bool = True
    infill: bool = True
    context_tokens: int | None = None
    has_stated_context: bool = False

    @property
    def log_tokens(self) -> int:
        """The most tokens that a request from a logged chat may take, with its reply."""
        tokens = self.context_tokens or _USUAL_LOG_TOKENS
        return tokens if self.has_stated_context else min(tokens, _USUAL_LOG_TOKENS)

    def why_not(self, request: Request) -> str | None:
        if request.is_infill:  # the server trims an infill to fit the context
            return None if self.infill else "it is an infill, and the model has no tokens for that"
        if not self.media and request.media:
            return "it has an image or sound, and the command has no projector (--mmproj)"
        if self.context_tokens and _surely_overflows(request.text, self.context_tokens):
            return f"its words do not fit the context of {self.context_tokens} tokens"
        return None


def has_infill_tokens(metadata: Mapping[str, Any], tokens: Iterable[bytes]) -> bool:
    return any(key in metadata for key in _INFILL_KEYS) or any(map(_INFILL_TOKEN.search, tokens))


def _surely_overflows(text: str, tokens: int) -> bool:
    """Whether `text` is certain to need more than `tokens`, given that a word is at least one."""
    if len(text) < tokens:
        return False
    return len(text) > tokens * _LONGEST_TOKEN or len(text.split(maxsplit=tokens)) > tokens


class _LeftOut:
    """Counts records by the reason they are left out for, and names the first few."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._places: dict[str, list[str]] = defaultdict(list)

    def add(self, place: str, why: str) -> None:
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
            self.add(place, str(reason).encode(errors="replace").decode())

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
    has_logs: bool = False


@dataclass(frozen=True)
class Reader:
    name: str
    entries: Entries
    route: Route
    has_chat_template: bool
    abilities: Abilities
    models: Collection[str] = ()  # if not empty, a request for any other model is left out
    is_alone: bool = False  # the workload has one record

    def scan(self, pool: Pool) -> Scan:
        found, digest = Scan(pool), hashlib.sha256()
        for found.records, entry in enumerate(self.entries(), 1):
            with found.left_out.catching(entry.place):
                record = self._read(entry)
                offer = self._offer_requests if record.log_lacks is None else self._offer_log
                offer(found, entry.place, record, digest.update)
        found.digest = digest.hexdigest()
        return found

    def _offer_requests(self, found: Scan, source: str, whole: Record, digest: _Digest) -> None:
        for ordinal, place, end in self._turns(found.records, source, whole):
            record = whole.up_to(end)
            found.models.update(filter(None, [record.model]))
            found.is_recording |= record.is_recorded
            with found.left_out.catching(place):
                if self.models and record.model and record.model not in self.models:
                    raise Unusable("it asks for another model")
                prompt, rest = record.encode()
                digest(prompt + rest + b"\n")
                request = record.request(place, self.has_chat_template)
                if why := self.abilities.why_not(request):
                    raise Unusable(why)
                found.pool.offer(ordinal, request, prompt)

    def _offer_log(self, found: Scan, source: str, whole: Record, digest: _Digest) -> None:
        """Offer each turn of a logged chat to the sample, until the chat outgrows the context.

        Each turn holds all those before it, so only what it adds is measured and hashed.
        """
        digest(b"".join(whole.encode()) + b"\n")
        found.has_logs = True
        so_far, most, start, why = hashlib.sha256(), self.abilities.log_tokens, 0, None
        tokens = estimated_tokens(whole.up_to(1).request("", True)) + DEFAULT_MAX_TOKENS
        for ordinal, place, end in self._turns(found.records, source, whole):
            if why is None:
                added = Request("", {"messages": whole.prompt["messages"][start or 1 : end]})
                so_far.update(canonical(whole.prompt["messages"][start:end]))
                tokens, start = tokens + estimated_tokens(added), end
                request = whole.up_to(end).request(place, self.has_chat_template)
                if tokens > most:
                    why = f"by then the chat has outgrown a context of {most} tokens (see --ctx)"
                why = why or replace(self.abilities, context_tokens=None).why_not(request)
            if why:
                found.left_out.add(place, why)
            else:
                found.pool.offer(ordinal, request, so_far.digest())

    def fetch(self, drawn: Sequence[Candidate]) -> list[tuple[Candidate, str, Record]]:
        """Reread the workload, and return each drawn candidate with its place and record."""
        ordinals = {candidate.ordinal for candidate in drawn}
        wanted = {ordinal // _TURNS_A_RECORD for ordinal in ordinals}
        found: dict[int, tuple[str, Record]] = {}
        for number, entry in enumerate(self.entries(), 1):
            if number in wanted:
                record = self._read(entry)
                for ordinal, place, end in self._turns(number, entry.place, record):
                    found |= {ordinal: (place, record.up_to(end))} if ordinal in ordinals else {}
        if len(found) < len(ordinals):
            raise InputError(f"The workload {self.name} shrank while it was read. Try again.")
        return [(candidate, *found[candidate.ordinal]) for candidate in drawn]

    def _turns(self, number: int, place: str, record: Record) -> Iterator[tuple[int, str, int]]:
        """Yield the ordinal, the place and the number of messages of each request in a record."""
        ends = record.turn_ends(is_alone=self.is_alone)
        for turn, end in enumerate(ends):
            name = f"{place}, turn {turn + 1}" if ends[1:] else place
            yield number * _TURNS_A_RECORD + turn, name, end

    def _read(self, entry: Entry) -> Record:
        try:
            return read_record(entry.value, self.route)
        except NoPrompt as error:
            raise InputError(
                f"{self.name} {entry.place} has no prompt. Add `prompt` or `messages`, with some "
                "text."
            ) from error
        except ValueError as error:
            raise refusal(f"{self.name} {entry.place}", error) from error
