"""What a launch of llama-server varies (a Config) and what a run holds fixed (a Scenario).

Both hold meanings, never flags: `tuner.llama.template` spells them for a build.
"""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any

from tuner.core.settings import (
    DRAFT_MODEL,
    DRAFTERS,
    DRAFTING,
    PLACEMENT,
    RUNTIME,
    Cost,
    Setting,
    values_set,
)

CONTEXT_STEP = 256  # llama.cpp rounds a context up to this


def _flags(settings: tuple[Setting, ...], part: object) -> str:
    return " ".join(each.as_flags(value) for each, value in values_set(settings, part))


@dataclass(frozen=True)
class Drafter:
    """One source of draft tokens. A setting left as None takes the build's default."""

    type: str
    model: str | None = None
    lookup: int | None = None
    n_max: int | None = None
    n_min: int | None = None
    p_min: float | None = None
    gpu_layers: int | None = None

    @property
    def is_ngram(self) -> bool:
        return self.type.startswith("ngram-")

    @property
    def source(self) -> tuple[str, str | None]:
        """The type and model file, which identify the drafter whatever its settings."""
        return self.type, self.model

    @property
    def name(self) -> str:
        """A short name to show to people. Two drafters with different files may have the same."""
        kind = "draft" if self.type == DRAFT_MODEL else self.type
        return f"{kind} {PurePath(self.model).stem}" if self.model else self.type

    @property
    def label(self) -> str:
        """The name, and each setting by the end of its flag, as in `ngram-mod (n-match 8)`."""
        words, flags = [], DRAFTERS.get(self.type, {})
        for each, value in values_set(DRAFTING, self):
            flag = flags[each.name][0] if each.name in flags else each.name.replace("_", "-")
            words.append(f"{'-'.join(flag.split('-')[-2:])} {each.show(value)}")
        if self.gpu_layers is not None:
            words.append("on the GPU" if self.gpu_layers else "in RAM")
        return f"{self.name} ({', '.join(words)})" if words else self.name


Drafters = tuple[Drafter, ...]
LossyParts = tuple[str | None, ...]


@dataclass(frozen=True)
class Placement:
    """Where the weights go. With nothing set, llama.cpp's own fitting places them."""

    gpu_layers: int | None = None
    cpu_moe_layers: int | None = None
    tensor_split: tuple[float, ...] | None = None  # between the devices that are used
    devices: tuple[str, ...] | None = None  # where some of the command's GPUs are left unused

    @property
    def label(self) -> str:
        return _flags(PLACEMENT, self)


@dataclass(frozen=True)
class Runtime:
    """Engine settings. One left as None stays as the user's command has it."""

    threads: int | None = None
    batch_tokens: int | None = None
    micro_batch_tokens: int | None = None
    flash_attention: bool | None = None
    split_mode: str | None = None
    kv_type: str | None = None
    mmap: bool | None = None
    moe_cache_mib: int | None = None
    moe_cache_cpu_share: float | None = None
    draft_micro_batch_tokens: int | None = None
    draft_sampling: str | None = None
    batch_threads: int | None = None
    draft_kv_type: str | None = None

    @property
    def label(self) -> str:
        return _flags(RUNTIME, self)

    def values_that_cost(self, cost: Cost) -> tuple[Any, ...]:
        return tuple(getattr(self, each.name) for each in RUNTIME if each.cost is cost)


@dataclass(frozen=True)
class Config:
    """One point of the search: a quant file (`model`), drafters, a placement and engine settings.

    With no placement, the layers go where the user's own command puts them.
    """

    model: str
    drafters: Drafters = ()
    placement: Placement | None = None
    runtime: Runtime = Runtime()
    # The name to show for the model file, if that is not the user's own.
    quant: str | None = field(default=None, compare=False)
    # Set only while `--ctx max` tries context sizes other than the scenario's.
    context_tokens: int | None = None

    @cached_property
    def lossy_parts(self) -> LossyParts:
        """The parts that can change the model's predictions: the file and the KV cache type."""
        return self.model, *self.runtime.values_that_cost(Cost.QUALITY)

    @property
    def slot_format(self) -> object:
        """Equal for configs that can restore each other's saved slots."""
        return self.lossy_parts, self.runtime.flash_attention

    @property
    def has_a_draft_file(self) -> bool:
        return any(drafter.model for drafter in self.drafters)

    @property
    def unplaced(self) -> "Config":
        return replace(self, placement=None)

    @property
    def ngram(self) -> Drafter | None:
        return next((drafter for drafter in self.drafters if drafter.is_ngram), None)

    @property
    def guesser(self) -> Drafter | None:
        """The drafter that runs a model (a head, such as MTP, or a draft model), if any."""
        return next((drafter for drafter in self.drafters if not drafter.is_ngram), None)

    @property
    def sources(self) -> tuple[tuple[str, str | None], ...]:
        return tuple(drafter.source for drafter in self.drafters)

    @property
    def drafting(self) -> Drafters:
        """The drafters without their GPU layer counts, to compare them whatever their placement."""
        return tuple(replace(drafter, gpu_layers=None) for drafter in self.drafters)

    @property
    def drafter_label(self) -> str:
        return " + ".join(drafter.label for drafter in self.drafters) or "no drafter"

    @property
    def label(self) -> str:
        placement = self.placement.label if self.placement else ""
        context = f"--ctx {self.context_tokens}" if self.context_tokens else ""
        flags = " ".join(filter(None, [context, placement, self.runtime.label]))
        return ", ".join(filter(None, [self.quant, self.drafter_label, flags]))

    @property
    def complexity(self) -> int:
        """A score that breaks ties between configs; lower is simpler.

        Each changed setting or quant counts 1, an n-gram drafter 1, and a model drafter 2.
        """
        changes = sum(value is not None for value in (self.quant, *astuple(self.runtime)))
        return changes + sum(1 if drafter.is_ngram else 2 for drafter in self.drafters)


@dataclass(frozen=True)
class Scenario:
    """What every launch of a run shares. None means that the server has not said yet."""

    context_tokens: int | None = None  # the most that one request may use
    slots: int | None = None
    shared_context: bool = False  # the slots draw on one context, rather than one each
    concurrency: int = 1
    seed: int = 0
    pinned: tuple[str, ...] = ()
    depth_tokens: int = 0  # with `--depth`, the tokens in the context before a request
    filler_tokens: int = 0  # how many of those are filler, and not the request's own

    @property
    def contexts(self) -> int:
        return 1 if self.shared_context else self.slots or 1


@dataclass(frozen=True)
class DrafterOffer:
    """A drafter that the build and the files at hand make possible."""

    type: str
    path: str | None = None  # none for an n-gram drafter, or a head inside the model
    settings: frozenset[str] = frozenset()  # the drafter settings that the build has a flag for
    pinned: Mapping[str, float] = field(default_factory=dict)


# The fitted parameters of the timing models, by name: the mean and standard deviation of each.
Learned = Mapping[str, tuple[float, float]]
