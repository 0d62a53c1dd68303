"""Chooses the requests of a run from a workload file, or from the built-in ones."""

import hashlib
import itertools
import json
import random
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.core.errors import InputError
from tuner.core.profile import Skipped, WorkloadSummary
from tuner.core.request import Request
from tuner.core.units import count
from tuner.workload.records import Record, read_records

BUILT_IN = ("code", "chat", "prose")
DEFAULT_MAX_TOKENS = 256
_BUILT_IN_FOLDER = Path(__file__).parent / "builtin"
# Forced text loops and flatters drafters; several choices would be several requests.
_DISTORTING_KEYS = {"ignore_eos": False, "n": 1}  # with their harmless values
_BYTES_PER_TOKEN = 3
_TEMPLATE_TOKENS = 64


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
        return max(
            _text_bytes(request.body) // _BYTES_PER_TOKEN + _TEMPLATE_TOKENS + request.max_tokens
            for request in self.requests
        )


def load_workload(
    source: str | Path | None, *, seed: int, limit: int, has_chat_template: bool = True
) -> Workload:
    """At most `limit` distinct requests from a file, a built-in name, or (None) a mix."""
    name, records = _read(source)
    normalised = [record.model_dump(exclude_none=True) for record in records.values()]
    digest = hashlib.sha256(json.dumps(normalised, sort_keys=True).encode()).hexdigest()

    distinct: dict[str, Request] = {}
    for place, record in records.items():
        request = _request(place, record, has_chat_template)
        text = json.dumps(request.body.get("messages", request.body.get("prompt")), sort_keys=True)
        distinct.setdefault(text, request)
    skipped = []
    if repeats := len(records) - len(distinct):
        why = "drafters and caches remember a prompt, so its repeat would be timed too fast"
        skipped.append(Skipped(count(repeats, "repeated prompt"), why))

    requests = _deal(list(distinct.values()), seed)[:limit]
    notes = _notes([records[request.id] for request in requests], is_mix=source is None)
    return Workload(name, len(records), digest, tuple(requests), tuple(skipped), tuple(notes))


def _read(source: str | Path | None) -> tuple[str, dict[str, Record]]:
    if source is None:
        mix = {
            f"{name} line {line}": record
            for name in BUILT_IN
            for line, record in read_records(_BUILT_IN_FOLDER / f"{name}.jsonl").items()
        }
        return "built-in mix", mix
    path = Path(source).expanduser().absolute()
    name = str(path)
    if str(source) in BUILT_IN and not path.is_file():
        name, path = f"built-in {source}", _BUILT_IN_FOLDER / f"{source}.jsonl"
    elif path.is_dir() or not path.exists():
        raise InputError(
            f"The workload {source} {'is a folder' if path.is_dir() else 'does not exist'}. "
            f"Give a JSON Lines file, or one of {', '.join(BUILT_IN)}."
        )
    return name, {f"line {line}": record for line, record in read_records(path).items()}


def _request(place: str, record: Record, has_chat_template: bool) -> Request:
    body = record.model_dump(
        exclude_none=True, exclude={"system", "raw", "category", *_DISTORTING_KEYS}
    )
    body.setdefault("max_tokens", DEFAULT_MAX_TOKENS)
    if record.prompt is not None and has_chat_template and not record.raw:
        body["messages"] = [{"role": "user", "content": body.pop("prompt")}]
    if record.system and "messages" in body:
        body["messages"].insert(0, {"role": "system", "content": record.system})
    elif record.system:
        body["prompt"] = f"{record.system}\n\n{record.prompt}"
    return Request(place, body, record.category)


def _deal(requests: list[Request], seed: int) -> list[Request]:
    """Shuffle so that any stretch holds the categories in about the workload's proportions."""
    rng = random.Random(seed)
    categories = defaultdict(list)
    for request in requests:
        categories[request.category].append(request)
    positions = {}
    for members in categories.values():
        rng.shuffle(members)
        for position, request in zip(itertools.count(rng.random()), members):
            positions[request.id] = position / len(members)
    return sorted(requests, key=lambda request: positions[request.id])


def _notes(records: list[Record], *, is_mix: bool) -> list[str]:
    notes = []
    if is_mix:
        notes.append(
            "No workload was given, so this run uses a built-in mix of code, chat and prose. "
            "The best drafter depends on the text: pass --workload with your own prompts."
        )
    if unlimited := sum(record.max_tokens is None for record in records):
        notes.append(
            f"Using max_tokens {DEFAULT_MAX_TOKENS} for {count(unlimited, 'request')} without one."
        )
    for key, usual in _DISTORTING_KEYS.items():
        if any((record.model_extra or {}).get(key, usual) != usual for record in records):
            notes.append(f"`{key}` is left out of the requests, since it would distort timings.")
    return notes


def _text_bytes(value: Any) -> int:
    if isinstance(value, str):
        return 0 if value.startswith("data:") else len(value.encode(errors="replace"))
    if isinstance(value, dict):
        value = list(value.values())
    return sum(map(_text_bytes, value)) if isinstance(value, list) else 0
