"""Chooses the requests of a run from the user's workload, or from the built-in ones."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from tuner.core.command import Route
from tuner.core.errors import InputError
from tuner.core.profile import Skipped, WorkloadSummary
from tuner.core.provenance import digest_of
from tuner.core.request import Request
from tuner.core.units import count
from tuner.workload import logs
from tuner.workload.agent_context import in_sessions, repository_notes
from tuner.workload.fields import Entry
from tuner.workload.reader import Abilities, Reader, Scan
from tuner.workload.records import DEFAULT_MAX_TOKENS, Record, estimated_tokens
from tuner.workload.sampling import Pool
from tuner.workload.sources import Entries, open_entries

_MIX = ("code", "chat", "prose")
BUILT_IN = (*_MIX, "agent")
_BUILT_IN_FOLDER = Path(__file__).parent / "builtin"
# A thinking reply gets 4096 tokens, or a quarter of the context if that is less.
_THINKING_TOKENS, THINKING_PARTS = 4096, 4
_NAMED_MODELS = 5
_ANY_MODEL = Abilities()
_WITHOUT = {
    logs.SYSTEM_PROMPT: (
        "has no system prompt. If your app sends one, your real context is fuller, by 10,000 "
        "tokens or more for a coding agent, and the speeds here are too high. Add --depth for "
        "that, or capture whole requests with `spectune record`."
    ),
    logs.TOOLS: (
        "does not define its tools, so short stand-ins are made from its calls. The model may "
        "call them less often, which changes what a drafter gains."
    ),
    logs.FILES: "names files or images that it does not hold, so their prefill is not timed.",
}


@dataclass(frozen=True)
class Workload:
    """The chosen requests, in a seeded order.

    The search takes them from the front, and the rest are held out to confirm its result.
    """

    source: str
    records: int
    digest: str
    requests: tuple[Request, ...]
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]
    models: tuple[str, ...] = ()  # the model names that the requests were filtered by, if any
    thinking_tokens: int | None = None  # the replies' limit, where it was raised for thinking

    @property
    def is_built_in(self) -> bool:
        return self.source.startswith("built-in ")

    @property
    def summary(self) -> WorkloadSummary:
        return WorkloadSummary(self.source, self.records, len(self.requests), self.digest)

    @property
    def estimated_context_tokens(self) -> int:
        """The longest request with its reply, guessed from bytes."""
        return max(estimated_tokens(request) + request.max_tokens for request in self.requests)


def load_workload(
    source: str | Path | None,
    *,
    seed: int,
    limit: int,
    has_chat_template: bool = True,
    abilities: Abilities = _ANY_MODEL,
    route: Route | None = None,
    may_mix_models: bool = False,
    reply_tokens: int | None = None,
    thinks: bool = False,
) -> Workload:
    """Load at most `limit` distinct requests from a file, a folder or a built-in workload.

    A `source` of None is the built-in mix. If the requests ask for several models, and
    `route.names` (the names that clients use for this one) has any of them, requests for the others
    are left out. A model that `thinks` gets longer replies, wherever the user has not said how
    long.
    """
    with ExitStack() as stack:
        name, entries = _open(source, stack, abilities.context_tokens)
        reader = Reader(name, entries, route or Route(), has_chat_template, abilities)
        found = reader.scan(Pool(seed, limit))
        models = _own_models(name, found, reader.route, may_mix=may_mix_models)
        if models or (found.records == 1 and not found.has_logs):
            reader = replace(reader, models=models, is_alone=found.records == 1)
            found = reader.scan(Pool(seed, limit))
        chosen = reader.fetch(found.pool.draw())

    skipped = found.left_out.skipped
    if not chosen:
        raise InputError(
            f"The workload {name} has no request that can be used. {found.left_out} "
            "Give other requests, or a model and command that can serve these."
        )
    if repeats := found.pool.count_repeats():
        why = "drafters and caches remember a prompt, so its repeat would be timed too fast"
        skipped.append(Skipped(count(repeats, "repeated prompt"), why))
    requests = tuple(
        replace(
            record.request(place, has_chat_template),
            group=candidate.group,
            shares_prefix=candidate.shares_prefix,
            opens_a_chat=candidate.opens_a_chat,
            weight=candidate.weight,
        )
        for candidate, place, record in chosen
    )
    digest, records = found.digest, [record for _, _, record in chosen]
    is_open = [name.startswith("built-in ") or "max_tokens" not in r.settings for r in records]
    notes = _notes(records, is_mix=source is None, has_length=bool(reply_tokens) or thinks)
    room = None
    if reply_tokens:
        requests = tuple(request.with_reply_of(reply_tokens) for request in requests)
        digest = digest_of([digest, reply_tokens])
    elif thinks and any(is_open):
        room = min(_THINKING_TOKENS, (abilities.context_tokens or sys.maxsize) // THINKING_PARTS)
        requests = tuple(
            request.with_reply_of(max(room, request.max_tokens)) if may_grow else request
            for request, may_grow in zip(requests, is_open, strict=True)
        )
        notes.append(
            f"This model thinks, so replies may run to {room} tokens. "
            "Give --reply-tokens for another limit."
        )
    return Workload(
        name, found.records, digest, requests, tuple(skipped), tuple(notes), tuple(models), room
    )


def _own_models(name: str, found: Scan, route: Route, *, may_mix: bool) -> list[str]:
    """Of the model names in the requests, those that mean the model being tuned.

    The list is empty, and no request is filtered out, if there is only one name or none matches.
    """
    if len(found.models) < 2:
        return []
    known = {each.casefold() for each in route.names}
    ours = [model for model in found.models if model.casefold() in known]
    if found.is_recording and not ours and not may_mix:
        listed = ", ".join(f"{m[:80]} ({n})" for m, n in found.models.most_common(_NAMED_MODELS))
        raise InputError(
            f"The recording {name} has requests for several models: {listed}. Say which this model "
            "answers by adding `-- --alias NAME`, or `-- --alias NAME,NAME` for more than one."
        )
    return ours


def _open(
    source: str | Path | None, stack: ExitStack, context_tokens: int | None
) -> tuple[str, Entries]:
    if source is None:
        return "built-in mix", lambda: (
            Entry(f"{name} {place}", value) for name in _MIX for place, value in _built_in(name)
        )
    path = Path(source).expanduser().absolute()
    # A folder that happens to be called `code` is likelier a project than a workload.
    if source in BUILT_IN and not path.is_file():
        return f"built-in {source}", lambda: _built_in(str(source), context_tokens)
    if not str(source) or not path.exists():
        raise InputError(
            f"The workload {source} does not exist. "
            f"Give a file or a folder of requests, or one of {', '.join(BUILT_IN)}."
        )
    return str(path), stack.enter_context(open_entries(path))


def _built_in(name: str, context_tokens: int | None = None) -> Iterator[Entry]:
    """Yield a built-in workload's records, each merged with any `NAME.common.json` beside it."""
    beside = _BUILT_IN_FOLDER / f"{name}.common.json"
    common = json.loads(beside.read_bytes()) if beside.exists() else {}
    with open_entries(_BUILT_IN_FOLDER / f"{name}.jsonl") as entries:
        places, values = zip(*entries(), strict=True)
    if "system" in common:
        common["system"] += (notes := repository_notes(context_tokens))
        chats = in_sessions([value["messages"] for value in values], len(notes))
        values = tuple(v | {"messages": chat} for v, chat in zip(values, chats, strict=True))
    yield from (Entry(place, common | value) for place, value in zip(places, values, strict=True))


def _notes(records: Sequence[Record], *, is_mix: bool, has_length: bool) -> list[str]:
    notes = []
    if is_mix:
        notes.append(
            "No workload was given, so this run uses a built-in mix of code, chat and prose. "
            "The best drafter depends on the text: pass --workload with your own prompts."
        )
    if not has_length and (unlimited := sum("max_tokens" not in r.settings for r in records)):
        notes.append(
            f"Using max_tokens {DEFAULT_MAX_TOKENS} for {count(unlimited, 'request')} without one."
        )
    if cut := sum(record.has_later_turns for record in records):
        notes.append(
            f"Only the first turn of {count(cut, 'request')} is sent, since the later ones "
            "follow answers that the file does not hold."
        )
    for lack, effect in _WITHOUT.items():
        if lacking := sum(lack in (record.log_lacks or ()) for record in records):
            notes.append(f"For {count(lacking, 'request')}, the log {effect}")
    for key in sorted({key for record in records for key in record.left_out}):
        notes.append(f"`{key}` is left out of the requests, since it would distort timings.")
    for key in sorted({key for record in records for key in record.unread}):
        notes.append(
            f"The model does not see the text under `{key}`. To send it, add it to the prompt."
        )
    return notes
