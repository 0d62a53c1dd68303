"""Times a command on the twin's exact clock, with no code from spectune."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from benchmarks.timing import call, serving
from benchmarks.twin.install import Twin

# A server that does not start raises the first, and one that dies later raises the second.
FAILURES = (RuntimeError, OSError)

_FILLER, _LAST_TOKENS = 270, 16
_SEED = {"seed": 1}


@dataclass(frozen=True)
class Lap:
    tokens: int = 0
    seconds: float = 0  # of whole requests,
    generating_seconds: float = 0  # and of their generation alone

    def __add__(self, other: "Lap") -> "Lap":
        return Lap(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.seconds


@dataclass(frozen=True)
class Stopwatch:
    twin: Twin
    url: str

    def time(self, chats: Sequence[Mapping[str, Any]], *, together: bool = False) -> Lap:
        """One after another, or else `together`, as many at a time as the server has slots."""
        started = self.twin.skipped_seconds()
        if together:
            replies = self._queue(chats)
        else:
            replies = [call(f"{self.url}/v1/chat/completions", _SEED | dict(c)) for c in chats]
        timings = [reply["timings"] for reply in replies]
        return Lap(
            sum(each["predicted_n"] for each in timings),
            self.twin.skipped_seconds() - started,
            sum(each["predicted_ms"] for each in timings) / 1000,
        )

    def fill(self, tokens: int | None = None) -> tuple[float, ...]:
        """Fill one slot's context, or this much of it. Gives the peak of bytes on each card."""
        tokens = tokens or call(f"{self.url}/props")["default_generation_settings"]["n_ctx"]
        prompt = [_FILLER] * (tokens - _LAST_TOKENS)
        call(f"{self.url}/completion", {"prompt": prompt, "n_predict": _LAST_TOKENS // 2})
        return self.twin.peak_bytes()

    def _queue(self, chats: Sequence[Mapping[str, Any]]) -> Any:
        """In one request, at their mean temperature: a client's threads would arrive by chance."""
        body = {
            "prompt": [call(f"{self.url}/apply-template", chat)["prompt"] for chat in chats],
            "n_predict": max(chat["max_tokens"] for chat in chats),
            "temperature": fmean(chat["temperature"] for chat in chats),
        }
        return call(f"{self.url}/completion", _SEED | body)


@contextmanager
def launched(twin: Twin, flags: Sequence[str]) -> Iterator[Stopwatch]:
    command = f"exec {shlex.join([str(twin.server), *flags])}"
    with serving(command, twin.environment("exact")) as url:
        yield Stopwatch(twin, url)
