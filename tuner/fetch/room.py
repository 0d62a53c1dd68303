"""Whether a quant that is not here yet would fit whole."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tuner.models.model import Model
from tuner.predict.memory import estimate_footprint

_MICRO_BATCH_TOKENS = 512


@dataclass(frozen=True)
class Room:
    devices: list[str]  # none: the room is in RAM
    free_bytes: int  # less the reserve


def memory_need(reference: Model | None, room: Room, context_tokens: int) -> Callable[[int], int]:
    """From a quant's size to the bytes that it needs. Any quant of the model can be `reference`."""
    if reference is None:
        return lambda size_bytes: size_bytes
    parts = estimate_footprint(reference.shape, context_tokens, _MICRO_BATCH_TOKENS)
    weights = sum(parts.block_bytes) + sum(parts.expert_bytes) + parts.output_bytes
    # A split model's first shard may tell of only some blocks, or of none.
    has_all = len(parts.block_bytes) >= max(reference.trunk_blocks, 1)
    share = weights / reference.header.size_bytes if room.devices and has_all else 1
    context_bytes = sum(parts.context_bytes)
    if not has_all:
        context_bytes = _context_bytes_of_all_blocks(reference, context_tokens)
    return lambda size_bytes: round(size_bytes * share) + context_bytes + parts.compute_bytes


def _context_bytes_of_all_blocks(model: Model, context_tokens: int) -> int:
    one_block = replace(model.shape, tensor_bytes={"blk.0.attn": 0})
    each = sum(estimate_footprint(one_block, context_tokens, 0).context_bytes)
    return each * max(model.trunk_blocks, 0) // (model.number("full_attention_interval") or 1)
