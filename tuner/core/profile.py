"""The profile: the saved result of a run.

Field names are the saved format: see docs/reference.md. The *baseline* is the command that the run
started from, and a *trial* is one launch of llama-server. The *finalist* is the best config of the
search, which then *races* the baseline in fresh pairs of launches.
"""

from dataclasses import dataclass, field
from enum import StrEnum

from tuner.core.command import Changes, Command, is_same_command
from tuner.core.config import Config, Placement, Scenario
from tuner.core.goal import Goal
from tuner.core.machine import Gpu, GpuUse
from tuner.core.measurement import Depth, Outcome, Quality, Sample
from tuner.core.provenance import Provenance

FORMAT = 1


class Verdict(StrEnum):
    FASTER = "faster"
    KEEP = "keep"
    FIXED = "fixed"
    UNCONFIRMED = "unconfirmed"


class Step(StrEnum):
    BASELINE = "baseline"
    PLACEMENT = "placement"  # a search trial that differs from the baseline only in placement
    PROBE = "probe"  # puts more on the GPU than should fit, to see what happens
    SEARCH = "search"
    PROOF = "proof"  # tests a config with a nearly full context
    CONFIRM = "confirm"
    FRONT = "front"  # tries less memory than the recommended config takes, for the Pareto front
    CONTEXT = "context"  # tries a longer context, for `--ctx max`

    @property
    def is_ranked(self) -> bool:
        """Whether this step's trials time the search's requests, and so can be compared."""
        return self in (Step.BASELINE, Step.PLACEMENT, Step.SEARCH, Step.FRONT, Step.CONTEXT)


class CliffKind(StrEnum):
    OUT_OF_MEMORY = "out_of_memory"
    SPILLED = "spilled"
    FULL_CONTEXT = "full_context"


@dataclass(frozen=True)
class Speedup:
    """The baseline's time over another config's, with a 90% interval."""

    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class Speed:
    """The first two figures are for whole requests, at the baseline's token counts."""

    seconds_per_request: float
    tokens_per_second: float
    prefill_tokens_per_second: float | None
    generation_tokens_per_second: float | None
    acceptance: float | None
    first_token_seconds: float | None = None  # missing from early profiles

    @property
    def parts(self) -> tuple[float, float]:
        """The seconds before a request's first token, and those after it."""
        waiting = self.first_token_seconds or 0
        return waiting, max(self.seconds_per_request - waiting, 0)

    def seconds_for(self, goal: Goal) -> float:
        return float(goal.seconds(*self.parts))

    def rate_for(self, goal: Goal) -> float:
        """Returns the tokens a second that stand for this goal: overall, generation or prefill."""
        if goal is Goal.TIME:
            return self.tokens_per_second
        prefill, generation = self.prefill_tokens_per_second, self.generation_tokens_per_second
        return (generation if goal.counts_generation else prefill) or 0


@dataclass(frozen=True)
class AtDepth:
    """The baseline's and the recommended command's speeds with `tokens` in the context."""

    tokens: int
    # None if the baseline does not work.
    baseline: Speed | None
    recommended: Speed


@dataclass(frozen=True)
class AtContext:
    """The fastest config that was found for a size of context."""

    tokens: int
    config: Config | None  # None if nothing works there
    # Its speed as a share of the best speed with a short context, from one launch of each.
    share: float | None


@dataclass(frozen=True)
class Trial:
    number: int
    step: Step
    config: Config
    argv: list[str]
    outcome: Outcome
    reason: str | None
    speed: Speed | None
    ram_bytes: int | None
    vram_bytes: int | None
    elapsed_seconds: float
    samples: list[Sample]
    gpus: list[GpuUse]
    depth: Depth | None
    excluded: str | None  # why it may not be recommended, although it ran
    log: str | None = None  # the file that keeps a failed launch's output
    # The time that was predicted for each sample before it ran. Only a config's first launch has
    # it.
    predicted_seconds: list[float] | None = None

    @property
    def is_sound(self) -> bool:
        return not (self.outcome.is_failure or self.excluded)

    @property
    def fault(self) -> str | None:
        return self.excluded if self.outcome is Outcome.OK else self.reason


@dataclass(frozen=True)
class CategoryGain:
    category: str
    requests: int
    speedup: float


@dataclass(frozen=True)
class Confirmation:
    """The race between the finalist and the baseline."""

    finalist: Config
    speedup: Speedup
    is_win: bool
    pairs: int
    requests: int
    launch_noise: float
    replies_differed: int
    baseline_speed: Speed
    finalist_speed: Speed
    categories: list[CategoryGain] = field(default_factory=list)
    is_likely: bool = False  # a gain is about 85% likely or more, whether or not it is shown
    baseline_requests: int | None = None  # how many of the requests the baseline timed too
    prompts: int | None = None  # as `requests`, but the turns of a chat count as one
    # How many times the race ran out of time or prompts. 0 if its result was clear before that.
    last_looks: int = 1
    is_from_the_tune: bool = False  # a retune found both sides as fast as then, and kept this race


@dataclass(frozen=True)
class ParetoPoint:
    trial: int
    config: Config
    argv: list[str]
    tokens_per_second: float
    vram_bytes: int | None
    ram_bytes: int | None
    proved: bool  # whether it was run with a nearly full context
    picks: list[str]  # which of fastest, balanced and smallest it is
    quality: Quality | None = None  # as `Profile.quality`, but for this config


@dataclass(frozen=True)
class Cliff:
    model: str
    drafter: str | None
    last_good_ngl: int | None
    kind: CliffKind
    last_good: Placement | None
    first_bad: Placement
    description: str


@dataclass(frozen=True)
class Skipped:
    what: str
    why: str


@dataclass(frozen=True)
class Quant:
    path: str
    size_bytes: int
    name: str | None = None  # such as Q4_K_M, from the header
    quality: Quality | None = None  # against the file that the user gave; None if not scored


@dataclass(frozen=True)
class TradeOff:
    """A config that was faster or smaller, and is refused for its quality."""

    trial: int
    config: Config
    argv: list[str]
    tokens_per_second: float
    vram_bytes: int | None
    ram_bytes: int | None
    quality: Quality | None
    why: str


@dataclass(frozen=True)
class Finding:
    """Why a drafter, a quant or a setting won or lost."""

    what: str
    won: bool
    why: str
    # For a change that won: how many times as fast the recommended config is with it as without it.
    # None if that config cannot run without it.
    gain: float | None = None
    is_measured: bool = False  # whether that gain is from launches, and not predicted


@dataclass(frozen=True)
class FoundDrafter:
    type: str
    path: str | None


@dataclass(frozen=True)
class WorkloadSummary:
    source: str
    records: int
    requests: int
    digest: str


@dataclass(frozen=True)
class Overview:
    """What a run is about to do; `--dry-run` prints it."""

    name: str
    workload: WorkloadSummary
    scenario: Scenario
    gpus: list[Gpu]
    baseline: Command
    quants: list[Quant]
    drafters: list[FoundDrafter]
    skipped: list[Skipped]
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class Profile:
    """A verdict, the command that it recommends, and the measurements behind both."""

    format: int = FORMAT
    name: str
    created: str
    verdict: Verdict
    reason: str
    interrupted: bool
    speedup: Speedup | None
    recommended: Command
    baseline: Command
    changes: Changes
    confirmation: Confirmation | None
    pareto: list[ParetoPoint]
    cliffs: list[Cliff]
    proof: Depth | None  # of the recommended command
    trials: list[Trial]
    scenario: Scenario
    gpus: list[Gpu]
    workload: WorkloadSummary
    quants: list[Quant]
    drafters: list[FoundDrafter]
    skipped: list[Skipped]
    notes: list[str]
    study: str | None
    budget_seconds: float
    elapsed_seconds: float
    findings: list[Finding]
    trade_offs: list[TradeOff]
    provenance: Provenance
    # Those of `notes` that say how it was measured. They quote nothing that the user wrote.
    measuring_notes: list[str] = field(default_factory=list)
    is_slower_at_depth: bool = False  # than the baseline, with a long text in the context
    finalist: Config | None = None  # one that looked faster and was left unconfirmed
    # After a retune, the race of the recommended command against the user's first one.
    first_race: Confirmation | None = None
    # How far the recommended quant and KV type are from those of the user's first command.
    quality: Quality | None = None
    # The fitted parameters of the timing models, from which a retune starts.
    learned: dict[str, tuple[float, float]] = field(default_factory=dict)
    goal: Goal = Goal.TIME
    depths: list[AtDepth] = field(default_factory=list)  # the shallowest first
    # With `--ctx max`: a short context, the one that was chosen, and any next step up.
    contexts: list[AtContext] = field(default_factory=list)
    # The slowest load of the model in the launches before the search.
    load_seconds: float | None = None

    @property
    def starts_from_an_answer(self) -> bool:
        """Whether its baseline is an earlier answer, and not the user's first command."""
        retune = self.provenance.retune
        if retune is None or retune.starts_from_the_original:
            return False
        return not is_same_command(self.baseline, retune.original)

    @property
    def goes_back(self) -> bool:
        """Whether a retune found the user's first command to be faster than the tuned one."""
        return self.verdict is Verdict.KEEP and self.recommended != self.baseline

    @property
    def gain(self) -> Speedup | None:
        """The speed-up to show, which is always against the user's first command.

        None for a retune that started from an earlier answer and, like early ones, saved no race
        against that command.
        """
        return None if self.starts_from_an_answer and not self.first_race else self.speedup
