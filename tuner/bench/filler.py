"""Puts filler before each request for `--depth`, and has it cached without a prefill each time.

One launch reads the filler and saves its slot to a file, and later launches restore that.
"""

import hashlib
import os
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from tuner.core.config import Config
from tuner.core.machine import Machine, Setup
from tuner.core.request import Request
from tuner.llama.client import Client, Refused, Unparsed
from tuner.llama.template import Template
from tuner.predict.buffers import kv_bytes
from tuner.workload.agent_context import listing

_OPENING = "Background notes, which may have no bearing on what follows."
_CLOSING = "\n\nThat is the end of the background notes."
_MOST_CHARACTERS_A_TOKEN = 6
_LOOSE_TOKENS = 4  # at the filler's end, which may merge with the text after it
_MOST_FILES, _SPARE_DISK_BYTES = 4, 2 << 30
SAVING_FLAG = "--slot-save-path"


@dataclass
class Filler:
    """For one run. Without a `folder`, every launch reads the filler."""

    tokens: int
    folder: Path | None
    slot_bytes: float  # at most
    can_rewind: bool  # a recurrent or windowed cache cannot go back to the filler's end
    _text: str = ""

    def flags(self, template: Template) -> list[str]:
        if not template.build.accepts(SAVING_FLAG):
            self.folder = None
        return [SAVING_FLAG, f"{self.folder}{os.sep}"] if self.folder else []

    def text(self, client: Client) -> str:
        if not self._text:
            notes = listing(_MOST_CHARACTERS_A_TOKEN * self.tokens, seed=1)
            while notes and (tokens := len(client.tokenize(_framed(notes)))) > self.tokens:
                notes = notes[: len(notes) * self.tokens // tokens]
            self._text = _framed(notes)
        return self._text

    def file_for(self, name: str) -> Path | None:
        """Where a slot may be saved, once the least recently used ones have made room."""
        if self.folder is None:
            return None
        files = sorted(self.folder.iterdir(), key=lambda path: path.stat().st_mtime_ns)
        while (is_full := self._is_full(self.folder)) or len(files) >= _MOST_FILES:
            if is_full and not files:
                return None
            files.pop(0).unlink()
        return self.folder / name

    def _is_full(self, folder: Path) -> bool:
        return shutil.disk_usage(folder).free < self.slot_bytes + _SPARE_DISK_BYTES


def _framed(notes: str) -> str:
    return f"{_OPENING}{notes}{_CLOSING}"


@contextmanager
def open_filler(tokens: int, parent: Path, machine: Machine, model: str) -> Iterator[Filler | None]:
    """None for no tokens. Its files go at the end, and so do those of runs that were killed."""
    for old in parent.glob("*-*"):
        if (pid := old.name.partition("-")[0]).isdecimal() and not psutil.pid_exists(int(pid)):
            shutil.rmtree(old, ignore_errors=True)
    if not tokens:
        yield None
        return
    shape = machine.shapes.get(model)
    blocks = shape.blocks if shape else ()
    size = sum(kv_bytes(block, Setup(tokens)) + block.state_bytes for block in blocks)
    is_plain = not any(block.state_bytes or block.window_tokens for block in blocks)
    filler = Filler(tokens, None, size, bool(shape and is_plain and not shape.is_rough))
    try:
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        scratch = TemporaryDirectory(prefix=f"{os.getpid()}-", dir=parent)
    except OSError:
        yield filler
        return
    with scratch as folder:
        yield replace(filler, folder=Path(folder))


@dataclass
class Slots:
    """The slots of one launch."""

    filler: Filler
    client: Client
    config: Config
    count: int
    is_for_a_claim: bool = False
    saving_seconds: float = 0
    _held: dict[int, str] = field(default_factory=dict)  # by slot, the name of what it starts with
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def prepare(self, request: Request, place: int = 0) -> Request:
        """The request to send, once its slot holds all that should be cached."""
        slot = place % self.count
        request = _after(self.filler.text(self.client), request, slot)
        with suppress(Refused):  # the request itself will show why
            self._prime(request, slot)
        return request

    def hold_the_filler(self, request: Request) -> list[int]:
        """Leaves the first slot with the request's tokens up to the filler's end. Gives those."""
        return self._hold(_after(self.filler.text(self.client), request, 0), 0)

    def _prime(self, request: Request, slot: int) -> None:
        earlier = request.earlier_turns
        if request.media or request.is_infill:  # whose tokens only the server knows
            if earlier:
                self.client.complete(earlier)
        elif request.body.get("cache_prompt") is not False:
            head = self._hold(request, slot)
            known = self.client.tokens_in_common(request, earlier) if earlier else []
            if len(known) > len(head):
                self._read(known, slot)

    def _hold(self, request: Request, slot: int) -> list[int]:
        before, closing, _ = self.client.render(request).partition(_CLOSING)
        head = self.client.tokenize(before + closing, add_special=True)[:-_LOOSE_TOKENS]
        name = hashlib.sha256(repr((self.config.slot_format, before)).encode()).hexdigest()[:16]
        with self._lock:
            if not (self._held.get(slot) == name and self.filler.can_rewind):
                self._restore_or_read(head, name, slot)
            self._held[slot] = name
        return head

    def _restore_or_read(self, head: Sequence[int], name: str, slot: int) -> None:
        """A file lacks the drafter's own cache. That of a head is small enough to search without.

        Where a drafter has read the filler, the server's checkpoints take it back to the end.
        """
        config, folder = self.config, self.filler.folder
        needs_drafts = config.has_a_draft_file or (config.guesser and self.is_for_a_claim)
        is_saved = bool(folder and (folder / name).exists())
        if folder and is_saved and not needs_drafts:
            with suppress(Refused):
                self.client.use_slot_file("restore", slot, name)
                (folder / name).touch()
                return
        started = time.monotonic()
        self._read(head, slot)
        if not is_saved and (path := self.filler.file_for(name)):
            try:
                self.client.use_slot_file("save", slot, name)
                self.saving_seconds += (time.monotonic() - started) * (not needs_drafts)
            except Refused:
                path.unlink(missing_ok=True)
                self.filler.folder = None

    def _read(self, tokens: Sequence[int], slot: int) -> None:
        body = {"prompt": list(tokens), "max_tokens": 1, "cache_prompt": True, "id_slot": slot}
        with suppress(Unparsed):
            self.client.complete(Request("filler", body))


def _after(filler: str, request: Request, slot: int) -> Request:
    """With the filler at the start of its system prompt, or else of its text."""
    body = {**request.body, "id_slot": slot}
    if request.is_infill:
        body["input_extra"] = [{"filename": "NOTES", "text": filler}, *body.get("input_extra", ())]
    elif not request.is_chat:
        body["prompt"] = f"{filler}\n\n{body['prompt']}"
    else:
        first, *rest = body["messages"]
        if first["role"] not in ("system", "developer"):
            first, rest = {"role": "system", "content": ""}, [first, *rest]
        own = first["content"]
        parts = [{"type": "text", "text": filler}, *own]
        content = f"{filler}\n\n{own}".rstrip() if isinstance(own, str) else parts
        body["messages"] = [first | {"content": content}, *rest]
    return replace(request, body=body, shares_prefix=request.shares_prefix or bool(request.media))
