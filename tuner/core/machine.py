"""The memory that a machine has, and the memory that a model needs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field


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


@dataclass(frozen=True)
class GpuUse:
    """What one launch took of one device."""

    gpu: str
    peak_bytes: int
    source: str
    weight_bytes: int | None = None  # the target's weights alone
    free_before_bytes: int | None = None


@dataclass(frozen=True)
class Shape:
    """What a model's header says that bears on its memory."""

    tensor_bytes: Mapping[str, int]
    sizes: Counter[str]  # by their GGUF keys, less the architecture's name
    vocabulary_tokens: int


@dataclass(frozen=True)
class Footprint:
    """A model's bytes, by the parts that can be placed. The tuples have one item a block."""

    input_bytes: int  # the embeddings, which stay in RAM
    output_bytes: int
    block_bytes: tuple[int, ...]  # without the experts
    expert_bytes: tuple[int, ...]
    context_bytes: tuple[int, ...]  # the KV cache or recurrent state, at the run's context
    compute_bytes: int  # scratch space, at the baseline's micro-batch
    recurrent_bytes: int = 0  # the part of the context that MTP keeps once for each draft token


@dataclass(frozen=True)
class Machine:
    """What the search knows about memory before it starts."""

    gpus: tuple[Gpu, ...] = ()
    footprints: Mapping[str, Footprint] = field(default_factory=dict)  # by model path
    overhead_bytes: Mapping[str, int] = field(default_factory=dict)  # by GPU: what no log shows
    max_vram_bytes: int | None = None  # over all devices
    reserve_is_stated: bool = False
    can_freeze: bool = False  # VRAM that runs out takes the machine's RAM with it
    may_place: bool = True  # no flag pins the target's layers
    may_place_draft: bool = True
    micro_batch_tokens: int = 512
    other_micro_batch_tokens: int | None = None  # worth trying, if experts stay in RAM
