"""What launches yield: timings, quality scores, and tokens to replay drafters on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from tuner.core.config import Config
from tuner.core.machine import GpuUse
from tuner.core.request import Request

_LEAST_DEEP_TOKENS, _MOST_DEEP_TOKENS = 4096, 5632


class Outcome(StrEnum):
    OK = "ok"
    OUT_OF_MEMORY = "out_of_memory"
    SPILLED = "spilled"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    DID_NOT_DRAFT = "did_not_draft"
    BAD_OUTPUT = "bad_output"
    RACED_OUT = "raced_out"

    @property
    def is_failure(self) -> bool:
        return self not in (Outcome.OK, Outcome.RACED_OUT)


class Flaw(StrEnum):
    """Something about a reply that makes its timing a poor guide."""

    EMPTY = "empty"
    LOOPS = "loops"
    ENDS_IN_THINKING = "ends_in_thinking"


@dataclass(frozen=True)
class Sample:
    """One timed request. It holds no text, so a profile may keep it."""

    request: str
    seconds: float  # as the client saw it, from sending to the whole reply
    prefill_tokens: int
    prefill_seconds: float
    generated_tokens: int
    decode_seconds: float  # from the first generated token to the last
    drafted_tokens: int = 0
    accepted_tokens: int = 0
    tool_calls: int = 0
    flaw: Flaw | None = None
    cached_tokens: int = 0  # the prompt tokens that were cached, and so needed no prefill
    natural_tokens: int | None = None  # the likely length of a reply that was cut short

    @property
    def reply_tokens(self) -> int:
        return self.natural_tokens or self.generated_tokens

    @property
    def prompt_tokens(self) -> int:
        return self.cached_tokens + self.prefill_tokens

    @property
    def first_token_seconds(self) -> float:
        return max(self.seconds - self.decode_seconds, 0)


class Ability(StrEnum):
    """Something that a drafter may break. The value completes "It breaks ..."."""

    PROMPT_CACHE = "the prompt cache on a follow-up turn"
    IMAGES = "requests with an image"


@dataclass(frozen=True)
class Quality:
    """How far a config's predictions are from the baseline's, on the user's own text."""

    kl_divergence: float
    top_token_agreement: float
    perplexity: float
    reference_perplexity: float
    tokens: int
    depth_tokens: int | None = None  # in the context before a scored token, on average
    kl_error: float = 0  # the standard error of `kl_divergence`

    @property
    def most_divergence(self) -> float:
        """The KL divergence with two standard errors added, which is what a limit applies to."""
        return self.kl_divergence + 2 * self.kl_error


def deep_score_tokens(context_tokens: int | None) -> int:
    """The length of the text on whose second half a KV type is scored.

    Its error grows with the context, so the text is long, unless the context itself is shorter.
    """
    return min(max(context_tokens or _MOST_DEEP_TOKENS, _LEAST_DEEP_TOKENS), _MOST_DEEP_TOKENS)


@dataclass(frozen=True)
class Stop:
    """A request to time while a context is being filled, with its prompt ending at this depth."""

    tokens: int
    request: Request


@dataclass(frozen=True)
class DepthGoal:
    """Asks a launch to fill its context after its requests, and to check each `Ability`."""

    seconds: float  # the time allowed for filling; with 0, only the abilities are checked
    after_samples: int = 0  # if the launch timed fewer requests than this, neither is done
    stops: tuple[Stop, ...] = ()  # the shallowest first
    ends_at_the_last_stop: bool = False


@dataclass(frozen=True)
class Depth:
    """How far a launch's context was filled, and its speed there."""

    tokens: int
    is_full: bool = False
    tokens_per_second: float | None = None
    failed: bool = False
    seconds: float = 0


@dataclass(frozen=True)
class Measurement:
    """One launch. A failed launch is a measurement too, with its reason."""

    config: Config
    outcome: Outcome
    reason: str | None = None
    argv: tuple[str, ...] = ()
    samples: tuple[Sample, ...] = ()
    elapsed_seconds: float = 0  # the whole launch, from start to exit
    serving_seconds: float = 0  # the part of it spent on the workload
    peak_ram_bytes: int | None = None
    gpus: tuple[GpuUse, ...] = ()  # empty unless it finished loading, on a machine with some
    depth: Depth | None = None
    replies: Mapping[str, str] = field(default_factory=dict, repr=False)
    refusals: Mapping[str, str] = field(default_factory=dict)  # request id -> the server's error
    log: str | None = None  # the file that keeps a failed launch's output
    priming_seconds: float = 0  # the time of the slowest untimed request to fill the prompt cache
    abilities: Mapping[Ability, bool] = field(default_factory=dict)  # those that were checked
    stops: Mapping[int, Sample] = field(default_factory=dict)  # by the depth that was asked for
    saving_seconds: float = 0  # the time to fill and save a slot that later launches only restore


@dataclass(frozen=True)
class Transcript:
    request: str
    prompt: Sequence[int]
    reply: Sequence[int]
    max_tokens: int


@dataclass(frozen=True)
class Batch:
    tokens: int
    depth_tokens: int  # in the context before it
    seconds: float


@dataclass
class Trace:
    transcripts: list[Transcript] = field(default_factory=list)
    batches: list[Batch] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)  # of the replies that it had written
