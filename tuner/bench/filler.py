"""Implements `--depth` with filler: unrelated text that is put before each request.

To avoid a prefill of it in every launch, one launch processes the filler and saves its slot to a
file, and later launches restore that.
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
_LOOSE_TOKENS = 4  # not cached at the filler's end, as they may merge with the text after it
_MOST_FILES, _SPARE_DISK_BYTES = 4, 2 << 30
SAVING_FLAG = "--slot-save-path"


@dataclass
class Filler:
    """The filler text of one run. Without a `folder` for saved slots, every launch prefills it."""

    tokens: int
    folder: Path | None
    slot_bytes: float  # an upper bound on the size of a saved slot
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
    """Yields a Filler with a temporary folder for saved slots, or None if `tokens` is 0.

    The folder is deleted on exit. Folders that killed runs left behind are deleted on entry.
    """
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
    """Keeps the filler cached in the server slots of one launch."""

    filler: Filler
    client: Client
    config: Config
    count: int
    is_for_a_claim: bool = False
    saving_seconds: float = 0
    # Maps each slot to the hash that names the cached prefix that it holds.
    _held: dict[int, str] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def prepare(self, request: Request, place: int = 0) -> Request:
        """Caches the filler and any earlier turns in a slot, and returns the request to send."""
        slot = place % self.count
        request = _after(self.filler.text(self.client), request, slot)
        with suppress(Refused):  # the request itself will show why
            self._prime(request, slot)
        return request

    def hold_the_filler(self, request: Request) -> list[int]:
        """Caches the request's tokens up to the filler's end in slot 0, and returns them."""
        return self._hold(_after(self.filler.text(self.client), request, 0), 0)

    def _prime(self, request: Request, slot: int) -> None:
        earlier = request.earlier_turns
        if request.media or request.is_infill:  # only the server knows the tokens of these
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
        """Puts the tokens `head` into the slot, from a saved file or else by a prefill and a save.

        A slot file lacks the drafter's own cache, so a drafter with its own model file always
        prefills. A built-in head's cache is small enough to do without in the search, but not where
        a gain is confirmed. After such a prefill, the server's checkpoints rewind the slot to the
        filler's end.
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
    """The request, bound to `slot`, with the filler before its system prompt or other text."""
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
