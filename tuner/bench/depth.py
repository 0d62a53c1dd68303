"""Fills a server's context, to see whether it still works and how fast it then is."""

import random
import time
from contextlib import suppress
from dataclasses import replace

from tuner.core.measurement import Depth
from tuner.core.request import Request
from tuner.llama.client import Client, Refused, Unparsed

# The filler is these words at random, so that an n-gram drafter has nothing to copy.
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


class Filling:
    """Goes in growing steps on the prompt cache, so it can stop when its time is up.

    `depth` says how far it got, and stays marked as failed unless `run` ends normally.
    """

    def __init__(self, context_tokens: int) -> None:
        self.depth: Depth | None = None
        self._context_tokens = context_tokens

    def run(self, client: Client, seconds: float, step_seconds: float) -> None:
        started = time.monotonic()
        try:
            self._fill(client, started + seconds, step_seconds)
        except Refused as refusal:
            if refusal.is_the_servers_fault:
                raise
            self.depth = None  # it takes no such request, which proves nothing either way
        finally:
            if self.depth:
                self.depth = replace(self.depth, seconds=time.monotonic() - started)

    def _fill(self, client: Client, deadline: float, step_seconds: float) -> None:
        words, ending = client.tokenize(_WORDS), client.tokenize(_ENDING)
        target = self._context_tokens - len(ending) - _REPLY_TOKENS - _SPARE_TOKENS
        if target < 1 or not words:
            return
        filler = random.Random(0).choices(words, k=target)
        done, step = 0, _FIRST_STEP
        while done < target and step >= _LEAST_STEP:
            self.depth = Depth(done, failed=True)
            step = min(step, target - done)
            started = time.perf_counter()
            with suppress(Unparsed):
                client.complete(_ask(filler[: done + step], 1))
            done, rate = done + step, step / (time.perf_counter() - started)
            left = (deadline - time.monotonic()) * rate - _REPLY_AS_PREFILL_TOKENS
            step = int(min(2 * step, _MOST_STEP, min(left, step_seconds * rate) / _SLOWING))

        self.depth = Depth(done, failed=True)
        generated, speed = _REPLY_TOKENS, None
        with suppress(Unparsed):
            last = client.complete(_ask(filler[:done] + ending, _REPLY_TOKENS)).sample
            generated = last.generated_tokens
            if generated > 1 and last.decode_seconds > 0:
                speed = (generated - 1) / last.decode_seconds
        tokens = done + len(ending) + generated
        self.depth = Depth(tokens, is_full=done == target, tokens_per_second=speed)


def _ask(tokens: list[int], reply_tokens: int) -> Request:
    settings = {"temperature": 0, "ignore_eos": True, "cache_prompt": True}
    return Request("full context", {"prompt": tokens, "max_tokens": reply_tokens, **settings})
