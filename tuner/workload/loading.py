"""Chooses the requests of a run from the user's workload, or from the built-in ones."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from tuner.core.errors import InputError
from tuner.core.profile import Skipped, WorkloadSummary
from tuner.core.request import Request
from tuner.core.units import count
from tuner.workload.abilities import Abilities
from tuner.workload.entries import Entry, refusal
from tuner.workload.fields import Unusable
from tuner.workload.records import DEFAULT_MAX_TOKENS, Record, read_record
from tuner.workload.sampling import Candidate, Pool
from tuner.workload.shapes import NoPrompt
from tuner.workload.sources import Entries, open_entries

_MIX = ("code", "chat", "prose")
BUILT_IN = (*_MIX, "agent")
_BUILT_IN_FOLDER = Path(__file__).parent / "builtin"
_BYTES_PER_TOKEN = 3
_TEMPLATE_TOKENS = 64
_MEDIA_TOKENS = 1024
_NAMED_PLACES = 5
_MOST_REASONS = 20
_ANY_MODEL = Abilities()


@dataclass(frozen=True)
class Workload:
    """Requests in a seeded order. The search takes them from the front; the rest are held out."""

    source: str
    records: int
    digest: str
    requests: tuple[Request, ...]
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]

    @property
    def summary(self) -> WorkloadSummary:
        return WorkloadSummary(self.source, self.records, len(self.requests), self.digest)

    @property
    def estimated_context_tokens(self) -> int:
        """The longest request with its reply, guessed from bytes."""
        return max(_estimated_tokens(request) + request.max_tokens for request in self.requests)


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

    def __str__(self) -> str:
        return " ".join(f"{each.what}: {each.why}." for each in self.skipped)

    @property
    def skipped(self) -> list[Skipped]:
        return [Skipped(self._name(why), why) for why in self._counts]

    def _name(self, why: str) -> str:
        more = self._counts[why] - len(self._places[why])
        places = "; ".join(self._places[why]) + (f"; and {more} more" if more else "")
        return f"{count(self._counts[why], 'record')} ({places})"


def load_workload(
    source: str | Path | None,
    *,
    seed: int,
    limit: int,
    has_chat_template: bool = True,
    abilities: Abilities = _ANY_MODEL,
) -> Workload:
    """At most `limit` distinct requests from a file, a folder, a built-in name, or (None) a mix."""
    digest, pool, left_out, records = hashlib.sha256(), Pool(seed, limit), _LeftOut(), 0
    with ExitStack() as stack:
        name, entries = _open(source, stack)
        for records, entry in enumerate(entries(), 1):
            try:
                record = _read(entry, name)
                prompt, rest = record.encode()
                digest.update(prompt + rest + b"\n")
                request = record.request(entry.place, has_chat_template)
                if why := abilities.why_not(request):
                    raise Unusable(why)
                pool.offer(records, request, prompt)
            except Unusable as reason:
                left_out.add(entry.place, str(reason).encode(errors="replace").decode())
        chosen = _fetch(pool.draw(), entries, name)

    skipped = left_out.skipped
    if not chosen:
        raise InputError(
            f"The workload {name} has no request that can be used. {left_out} "
            "Give other requests, or a model and command that can serve these."
        )
    if repeats := pool.count_repeats():
        why = "drafters and caches remember a prompt, so its repeat would be timed too fast"
        skipped.append(Skipped(count(repeats, "repeated prompt"), why))
    requests = tuple(
        replace(
            record.request(place, has_chat_template),
            group=candidate.group,
            shares_prefix=candidate.shares_prefix,
        )
        for candidate, place, record in chosen
    )
    notes = _notes([record for _, _, record in chosen], is_mix=source is None)
    return Workload(name, records, digest.hexdigest(), requests, tuple(skipped), tuple(notes))


def _open(source: str | Path | None, stack: ExitStack) -> tuple[str, Entries]:
    if source is None:
        return "built-in mix", lambda: (
            Entry(f"{name} {place}", value) for name in _MIX for place, value in _built_in(name)
        )
    path = Path(source).expanduser().absolute()
    # A folder that happens to be called `code` is likelier a project than a workload.
    if source in BUILT_IN and not path.is_file():
        return f"built-in {source}", lambda: _built_in(str(source))
    if not str(source) or not path.exists():
        raise InputError(
            f"The workload {source} does not exist. "
            f"Give a file or a folder of requests, or one of {', '.join(BUILT_IN)}."
        )
    return str(path), stack.enter_context(open_entries(path))


def _built_in(name: str) -> Iterator[Entry]:
    """What all of a workload's requests have in common is kept once, in a file beside it."""
    beside = _BUILT_IN_FOLDER / f"{name}.common.json"
    common = json.loads(beside.read_bytes()) if beside.exists() else {}
    with open_entries(_BUILT_IN_FOLDER / f"{name}.jsonl") as entries:
        yield from (Entry(place, common | value) for place, value in entries())


def _read(entry: Entry, name: str) -> Record:
    try:
        return read_record(entry.value)
    except NoPrompt as error:
        raise InputError(
            f"{name} {entry.place} has no prompt. Add `prompt` or `messages`, with some text."
        ) from error
    except ValueError as error:
        raise refusal(f"{name} {entry.place}", error) from error


def _fetch(
    drawn: Sequence[Candidate], entries: Entries, name: str
) -> list[tuple[Candidate, str, Record]]:
    wanted = {candidate.ordinal for candidate in drawn}
    found = {n: entry for n, entry in enumerate(entries(), 1) if n in wanted}
    if len(found) < len(wanted):
        raise InputError(f"The workload {name} shrank while it was read. Try again.")
    return [(c, found[c.ordinal].place, _read(found[c.ordinal], name)) for c in drawn]


def _notes(records: Sequence[Record], *, is_mix: bool) -> list[str]:
    notes = []
    if is_mix:
        notes.append(
            "No workload was given, so this run uses a built-in mix of code, chat and prose. "
            "The best drafter depends on the text: pass --workload with your own prompts."
        )
    if unlimited := sum("max_tokens" not in record.settings for record in records):
        notes.append(
            f"Using max_tokens {DEFAULT_MAX_TOKENS} for {count(unlimited, 'request')} without one."
        )
    if cut := sum(record.has_later_turns for record in records):
        notes.append(
            f"Only the first turn of {count(cut, 'request')} is sent, since the later ones "
            "follow answers that the file does not hold."
        )
    for key in sorted({key for record in records for key in record.left_out}):
        notes.append(f"`{key}` is left out of the requests, since it would distort timings.")
    for key in sorted({key for record in records for key in record.unread}):
        notes.append(
            f"The model does not see the text under `{key}`. To send it, add it to the prompt."
        )
    return notes


def _estimated_tokens(request: Request) -> int:
    calls = [each.get("tool_calls", "") for each in request.body.get("messages", ())]
    tools = [each for each in (request.body.get("tools"), *calls) if each]
    size_bytes = len(request.text.encode()) + sum(len(json.dumps(each)) for each in tools)
    return size_bytes // _BYTES_PER_TOKEN + _TEMPLATE_TOKENS + _MEDIA_TOKENS * len(request.media)
