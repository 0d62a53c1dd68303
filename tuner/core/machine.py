"""The memory that a machine has, and the memory that a model needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tuner.core.config import Placement, Runtime


@dataclass(frozen=True)
class Gpu:
    """A device as llama-server names it, before any launch."""

    name: str
    description: str
    total_bytes: int
    free_bytes: int  # the rest is held by other programs
    source: str  # where those two figures came from
    reserve_bytes: int = 0
    is_unified: bool = False  # it shares the machine's RAM
    # The free part of the memory that is reserved for an APU, which the system does not count as
    # RAM.
    set_aside_bytes: int = 0


@dataclass(frozen=True)
class GpuUse:
    """What one launch took of one device."""

    gpu: str
    peak_bytes: int
    source: str
    weight_bytes: int | None = None  # the target's weights alone
    free_before_bytes: int | None = None

    @property
    def may_have_spilled(self) -> bool:
        """Whether the launch took all that was free, so that it may need more than its peak."""
        return self.free_before_bytes is not None and self.peak_bytes >= self.free_before_bytes


@dataclass(frozen=True)
class Block:
    """One layer of a model, described by the memory that it takes."""

    weight_bytes: int  # without the experts
    expert_bytes: int = 0
    key_items: float = 0  # the numbers that the KV cache stores for each token
    value_items: float = 0
    window_tokens: int = 0  # the size of its sliding attention window, or 0 for none
    state_bytes: float = 0  # the recurrent state for one slot, if the layer has one
    is_head: bool = False  # an MTP head, which only the drafter runs


@dataclass(frozen=True)
class Shape:
    """What a model's header says that bears on its memory."""

    blocks: tuple[Block, ...]
    input_bytes: int = 0  # the embeddings, which stay in RAM
    output_bytes: int = 0
    kept_bytes: int = 0  # the bytes of layer tensors that the user's flags keep in RAM
    vocabulary_tokens: int = 0
    width: int = 0
    heads: int = 0
    working_items: float = 0  # the most numbers that one token needs at once inside a layer
    # The size of a layer's largest tensor. For a long batch, a GPU copies such tensors from RAM.
    largest_weight_bytes: int = 0
    largest_expert_bytes: int = 0
    expert_share: float = 1  # the share of a layer's experts that one token uses
    tapped_layers: int = 0  # how many of its target's layers an EAGLE-3 or DFlash head reads
    # With a head as drafter, the model keeps a copy of its recurrent state for each draft token.
    copies_state: bool = False
    is_rough: bool = False  # the architecture is unknown, so its cache and scratch are guessed

    @property
    def weight_bytes(self) -> int:
        layers = sum(block.weight_bytes + block.expert_bytes for block in self.blocks)
        return self.input_bytes + self.kept_bytes + layers + self.output_bytes


@dataclass(frozen=True)
class Setup:
    """What the user's command and build say that bears on memory. A config changes some of it."""

    context_tokens: int = 4096  # of each KV cache
    caches: int = 1  # one for each slot, unless they share it
    slots: int = 1
    runtime: Runtime = field(default_factory=Runtime)  # with every value that the command has
    kv_types: tuple[str, str] = ("f16", "f16")
    draft_kv_types: tuple[str, str] = ("f16", "f16")
    placement: Placement | None = None  # if flags state it, and not llama.cpp's own fitting
    offloads_draft: bool = True
    offloads_cache: bool = True
    keeps_whole_windows: bool = False
    locks_weights: bool = False
    # The share of the weights in RAM that the CPU back end repacks, and so copies despite mmap.
    repacked_share: float = 0
    projector_bytes: int = 0  # with its scratch space
    projector_is_offloaded: bool = True
    default_draft_tokens: int = 3
    default_p_min: float = 0
    # Newer builds reserve logits only for the tokens of a draft, and not for a whole micro-batch.
    limits_logits: bool = False
    skips_unused_head: bool = False
    # Whether a hybrid model keeps a state for each draft token even when an n-gram drafter is
    # combined with the head. Older builds do not.
    copies_state_in_stacks: bool = False

    @property
    def batch_tokens(self) -> int:
        return min(self.runtime.batch_tokens or 2048, self.context_tokens * self.caches)

    @property
    def micro_batch_tokens(self) -> int:
        return min(self.runtime.micro_batch_tokens or 512, self.batch_tokens)


@dataclass(frozen=True)
class Machine:
    """What is known about memory before the search starts."""

    gpus: tuple[Gpu, ...] = ()
    shapes: Mapping[str, Shape] = field(default_factory=dict)  # by model path
    setup: Setup = field(default_factory=Setup)
    # By GPU, the VRAM that a launch takes beyond what the server's log lists.
    overhead_bytes: Mapping[str, float] = field(default_factory=dict)
    max_vram_bytes: int | None = None  # over all devices
    reserve_is_stated: bool = False
    can_freeze: bool = False  # on unified memory, running out of VRAM can freeze the machine
    may_place: bool = True  # no flag pins the target's layers
    may_place_draft: bool = True
    may_choose_devices: bool = True
    cores: int = 1
