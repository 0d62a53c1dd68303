"""What n-gram drafters can be replayed on: tokens, and what a batch of them costs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from tuner.core.config import Config
from tuner.core.measurement import Limits
from tuner.core.request import Request


@dataclass(frozen=True)
class Transcript:
    request: str
    prompt: Sequence[int]
    reply: Sequence[int]
    max_tokens: int


@dataclass
class Trace:
    transcripts: list[Transcript] = field(default_factory=list)
    batch_seconds: dict[int, float] = field(default_factory=dict)  # by tokens in the batch


class Tracer(Protocol):
    def trace(
        self,
        config: Config,
        requests: Sequence[Request],
        replies: Mapping[str, str],
        limits: Limits,
        is_promising: Callable[[Transcript], bool],
    ) -> Trace:
        """One untimed launch, which gives what it has by the deadline.

        It turns the known replies into tokens, and has the other requests answered, in order.
        At the first promising one it times batches.
        """
