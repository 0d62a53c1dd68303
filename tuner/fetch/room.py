"""Estimates the memory that a quant would need, before it is downloaded."""

from collections.abc import Callable
from dataclasses import dataclass

from tuner.core.machine import Setup
from tuner.models.model import Model
from tuner.models.shape import shape_of
from tuner.predict.buffers import kv_bytes, scratch_bytes


@dataclass(frozen=True)
class Room:
    devices: list[str]  # empty if the free memory is RAM
    free_bytes: int  # after the reserve is taken off


def memory_need(reference: Model | None, room: Room, context_tokens: int) -> Callable[[int], int]:
    """Return a function from a quant's file size to the bytes of memory that it needs.

    `reference` can be any quant of the model; without one, only the file's size counts.
    """
    if reference is None:
        return lambda size_bytes: size_bytes
    shape, setup = shape_of(reference), Setup(context_tokens)
    # A split model's first shard may tell of only some blocks, or of none.
    has_all = shape.blocks and all(block.weight_bytes or block.is_head for block in shape.blocks)
    weights = shape.weight_bytes - shape.input_bytes
    share = weights / reference.header.size_bytes if room.devices and has_all else 1
    trunk = [block for block in shape.blocks if not block.is_head]
    rest = sum(kv_bytes(block, setup) + block.state_bytes for block in trunk)
    rest += scratch_bytes(shape, setup, trunk, logits=setup.micro_batch_tokens)
    return lambda size_bytes: round(size_bytes * share + rest)
