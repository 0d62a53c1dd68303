"""The interfaces through which the search launches servers and scores quality.

`tuner.bench` has the real implementations, and the tests have simulated ones.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from tuner.core.config import Config
from tuner.core.measurement import DepthGoal, Measurement, Quality, Sample, Trace, Transcript
from tuner.core.request import Request


@dataclass(frozen=True)
class Limits:
    deadline: float  # on the bench's clock; a launch still running then is `raced_out`
    request_seconds: float  # a reply that takes longer makes the launch `timed_out`
    # Applied to each request just before it is sent, to cut its reply short.
    shorten: Callable[[Request], Request] = lambda request: request
    # Whether the times go into a reported speed-up. If so, a model drafter must read the filler of
    # `--depth` itself, which it would skip if a saved slot were restored.
    is_for_a_claim: bool = False


class Bench(Protocol):
    """Something that can launch a config and time requests on it."""

    def now(self) -> float:
        """Seconds on a monotonic clock."""

    def ram_room_bytes(self) -> int:
        """How much RAM a launch may take now without pushing the machine into swap."""

    def measure(
        self,
        config: Config,
        requests: Sequence[Request],
        limits: Limits,
        keep_going: Callable[[Sequence[Sample]], bool],
        depth: DepthGoal | None = None,
    ) -> Measurement:
        """Launch `config` afresh and time each request once, in order.

        `keep_going` sees the samples so far after each reply, and ends the launch by
        returning False. A failure is returned, never raised.
        """


class Judge(Protocol):
    """Something that can score a quant or a KV cache type against the baseline's."""

    def score(
        self, config: Config, replies: Mapping[str, str], tokens: int, deadline: float
    ) -> Quality | str:
        """Scores `config` on about `tokens` of the requests and their `replies`.

        Returns the reason as text if it cannot be scored.
        """

    def release(self) -> None:
        """Delete whatever was kept for further scores."""


class Tracer(Protocol):
    def trace(
        self,
        config: Config,
        requests: Sequence[Request],
        replies: Mapping[str, str],
        limits: Limits,
        wants_more: Callable[[Sequence[Transcript]], bool],
    ) -> Trace:
        """Makes one untimed launch, and returns what it has gathered by the deadline.

        The launch turns the known replies into tokens, and times batches. It then has the other
        requests answered, in order, for as long as `wants_more` says so.
        """
