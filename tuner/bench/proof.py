"""The full-context test, or proof: fills a running server's context to see that it survives.

It then checks two things that a drafter might have broken: the prompt cache, and image input.
"""

import base64
import random
import struct
import time
import zlib
from contextlib import suppress
from dataclasses import replace

from tuner.core.measurement import Ability, Depth, DepthGoal, Sample, Stop
from tuner.core.request import Request
from tuner.llama.client import Client, Late, Refused, Unparsed, Unreachable
from tuner.llama.options import last_value
from tuner.llama.template import Template

# The context is filled with these words at random, so that an n-gram drafter has nothing to copy.
_WORDS = (
    " harbour lantern tide rope keeper stone gull chart north fog bell oar signal reef mast dusk"
    " copper window letter winter market river engine garden ladder pocket thread valley whistle"
)
_ENDING = "\n\nA short history of the lighthouse. The first lighthouses were"
_REPLY_TOKENS = 16
_SPARE_TOKENS = 8
_FIRST_STEP, _LEAST_STEP, _MOST_STEP = 64, 32, 8192
# Prefill slows with depth, and a step can double the depth.
_SLOWING = 2
_REPLY_AS_PREFILL_TOKENS = 16 * _REPLY_TOKENS
# Long enough for a server that keeps checkpoints, rather than every token, to make one.
_QUESTION = "Which of these is the odd one out? " + ", ".join(f"shelf {n}" for n in range(10, 28))
_OF_A_CHAT = ("messages", "tools", "tool_choice", "response_format")
_CHECK_TOKENS = 4
_IMAGE_SIDE = 64


class Filling:
    """Fills the context in growing steps on the prompt cache, so it can stop when its time is up.

    `depth` says how far it got, and stays marked as failed unless `run` ends normally.
    """

    def __init__(self, context_tokens: int) -> None:
        self.depth: Depth | None = None
        self.stops: dict[int, Sample] = {}
        self._context_tokens = context_tokens
        self._done, self._step, self._deadline, self._step_seconds = 0, _FIRST_STEP, 0.0, 0.0

    def run(self, client: Client, goal: DepthGoal, step_seconds: float) -> None:
        started = time.monotonic()
        self._deadline, self._step_seconds = started + goal.seconds, step_seconds
        try:
            self._fill(client, goal)
        except Refused as refusal:
            if refusal.is_the_servers_fault:
                raise
            self.depth = None  # the server refuses such requests, which proves nothing
        finally:
            if self.depth:
                self.depth = replace(self.depth, seconds=time.monotonic() - started)

    def _fill(self, client: Client, goal: DepthGoal) -> None:
        words, ending = client.tokenize(_WORDS), client.tokenize(_ENDING)
        target = self._context_tokens - len(ending) - _REPLY_TOKENS - _SPARE_TOKENS
        if target < 1 or not words:
            return
        text = random.Random(0).choices(words, k=target)
        for stop in goal.stops:
            self._stop_at(client, text, stop)
        if not goal.ends_at_the_last_stop:
            self._advance(client, text, target)

        self.depth = Depth(self._done, failed=True)
        generated, speed = _REPLY_TOKENS, None
        with suppress(Unparsed):
            last = client.complete(_ask(text[: self._done] + ending, _REPLY_TOKENS)).sample
            generated = last.generated_tokens
            if generated > 1 and last.decode_seconds > 0:
                speed = (generated - 1) / last.decode_seconds
        tokens = self._done + len(ending) + generated
        self.depth = Depth(tokens, is_full=self._done == target, tokens_per_second=speed)

    def _stop_at(self, client: Client, text: list[int], stop: Stop) -> None:
        """Times the stop's request, with its prompt placed in `text` to end at the stop's depth.

        As much of the prompt is cached first as usually is. If the previous stop is too near for
        the whole prompt, the start of that cached part is left out.
        """
        request, earlier, end = stop.request, stop.request.earlier_turns, stop.tokens
        prompt = client.tokenize(client.render(request), add_special=True)
        cached = len(client.tokens_in_common(request, earlier)) if earlier else 0
        start = max(end - len(prompt), self._done)
        cached -= len(prompt) - (end - start)
        if cached < 0 or end > len(text) or end + request.max_tokens >= self._context_tokens:
            return
        text[start:end] = prompt[start - end :]
        if not self._advance(client, text, start + cached):
            return
        self.depth = Depth(self._done, failed=True)
        sampling = {key: value for key, value in request.body.items() if key not in _OF_A_CHAT}
        with suppress(Unparsed):
            body = sampling | {"prompt": text[:end], "cache_prompt": True}
            self.stops[stop.tokens] = sample = client.complete(Request(request.id, body)).sample
            self._deadline += sample.decode_seconds
        self._done = end

    def _advance(self, client: Client, text: list[int], end: int) -> bool:
        """Prefills `text` up to `end`. Returns False if the time ran out first."""
        while self._done < end and self._step >= _LEAST_STEP:
            self.depth = Depth(self._done, failed=True)
            step, started = min(self._step, end - self._done), time.perf_counter()
            with suppress(Unparsed):
                client.complete(_ask(text[: self._done + step], 1))
            self._done += step
            if step == self._step:  # a shorter one would make prefill look slow
                rate = step / (time.perf_counter() - started)
                left = (self._deadline - time.monotonic()) * rate - _REPLY_AS_PREFILL_TOKENS
                most = min(left, self._step_seconds * rate) / _SLOWING
                self._step = int(min(2 * step, _MOST_STEP, most))
        return self._done >= end


def few_checkpoints(template: Template, most: int) -> list[str]:
    """The flags that limit the checkpoints of a hybrid model's state, where they are needed."""
    names = ["-ctxcp", "--ctx-checkpoints", "--swa-checkpoints"]
    own = last_value(template.given, names) or ""
    has_few = own.isdecimal() and int(own) <= most
    name = next(filter(template.build.accepts, names), None)
    return [name, str(most)] if name and not has_few else []


def _ask(tokens: list[int], reply_tokens: int) -> Request:
    settings = {"temperature": 0, "ignore_eos": True, "cache_prompt": True}
    return Request("full context", {"prompt": tokens, "max_tokens": reply_tokens, **settings})


def check_abilities(client: Client, deadline: float, *, has_projector: bool) -> dict[Ability, bool]:
    """Checks that the prompt cache works and, with a projector, that an image can be read.

    A check that could not be made is left out of the result. If the server dies or hangs, it fails.
    """
    checks = {Ability.PROMPT_CACHE: _reuses_a_turn}
    checks |= {Ability.IMAGES: _reads_an_image} if has_projector else {}
    abilities = {}
    for ability, check in checks.items():
        try:
            abilities[ability] = check(client)
        except Unparsed:
            continue
        except (Refused, Unreachable):
            abilities[ability] = False
        except Late:
            return abilities | ({ability: False} if time.monotonic() + 1 < deadline else {})
    return abilities


def _reuses_a_turn(client: Client) -> bool:
    messages: list[object] = [{"role": "user", "content": _QUESTION}]
    first = client.complete(_chat(messages))
    messages += [{"role": "assistant", "content": first.text}, {"role": "user", "content": "Why?"}]
    prompt_tokens = first.sample.prefill_tokens + first.sample.cached_tokens
    return client.complete(_chat(messages)).sample.cached_tokens >= prompt_tokens / 4


def _reads_an_image(client: Client) -> bool:
    url = f"data:image/png;base64,{base64.b64encode(_grey_png()).decode()}"
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Colour?"}]
    return bool(
        client.complete(_chat([{"role": "user", "content": parts}])).sample.generated_tokens
    )


def _chat(messages: list[object]) -> Request:
    return Request("check", {"messages": messages, "max_tokens": _CHECK_TOKENS, "temperature": 0})


def _grey_png() -> bytes:
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", _IMAGE_SIDE, _IMAGE_SIDE, 8, 0, 0, 0, 0),
        b"IDAT" + zlib.compress((b"\0" + b"\x80" * _IMAGE_SIDE) * _IMAGE_SIDE),
        b"IEND",
    )
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
