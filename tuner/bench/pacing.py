"""Fits the wait for each reply to the speed that the same launch has shown."""

import json
import math
import threading
from collections.abc import Callable

from tuner.core.request import Request
from tuner.llama.client import Client, Reply

_LEAST_SECONDS = 60
# Prompt tokens are charged like generated ones, which leaves much slack besides this.
_SLACK = 5
_BYTES_A_TOKEN = 3


class PacedClient(Client):
    """Catches a hang in the first launch, when `patience` cannot know the machine's speed yet."""

    def __init__(self, port: int, seed: int, patience: Callable[[], float], at_once: int) -> None:
        super().__init__(port, seed, self._allow)
        self.allowed_seconds = math.inf  # what the latest call was given
        # Until a reply says better, the load's length bounds this: a load ends with one pass.
        self.token_seconds = math.inf
        self._has_timed = False
        self._outer_patience, self._at_once = patience, at_once
        self._fitted = threading.local()

    def complete(self, request: Request) -> Reply:
        slowest = _SLACK * self._at_once * self.token_seconds * _most_tokens(request)
        self._fitted.seconds = _LEAST_SECONDS + slowest
        try:
            reply = super().complete(request)
        finally:
            self._fitted.seconds = math.inf
        if not self._has_timed:
            self._has_timed = True
            self.token_seconds = reply.sample.seconds / max(reply.sample.generated_tokens, 1)
        return reply

    def _allow(self) -> float:
        seconds = min(self._outer_patience(), getattr(self._fitted, "seconds", math.inf))
        self.allowed_seconds = seconds
        return seconds


def _most_tokens(request: Request) -> int:
    body = request.body
    if isinstance(prompt := body.get("prompt"), list):
        return len(prompt) + max(request.max_tokens, 1)
    return len(json.dumps(dict(body))) // _BYTES_A_TOKEN + max(request.max_tokens, 1)
