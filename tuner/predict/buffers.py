"""The sizes of the buffers that llama.cpp makes for one model: its caches, and its scratch space.

The caches are exact. Scratch space is the largest stage of a batch, and misses what the allocator
loses between tensors, which is up to about 150 MiB where weights are borrowed from RAM.
"""

from collections.abc import Sequence
from dataclasses import replace

from tuner.core.config import CONTEXT_STEP
from tuner.core.machine import Block, Setup, Shape

_FLOAT, _HALF = 4, 2
# Bytes for each item. The quantized types keep 32 items in a block.
_ITEM_BYTES = {
    **{"f32": 4, "f16": 2, "bf16": 2, "f8_e4m3": 1, "q8_0": 34 / 32, "q6_0": 26 / 32},
    **{"q5_1": 24 / 32, "q5_0": 22 / 32, "q4_1": 20 / 32, "q4_0": 18 / 32, "iq4_nl": 18 / 32},
}
# The hidden states that are alive beside each stage's own tensors.
_STATES_IN_ATTENTION, _STATES_IN_FEED_FORWARD, _STATES_IN_OUTPUT = 5, 3, 2


def cells(block: Block, setup: Setup) -> int:
    """The tokens that a layer keeps in each of the KV caches."""
    tokens = setup.context_tokens
    if block.window_tokens and not setup.keeps_whole_windows:
        windows = block.window_tokens * setup.slots // setup.caches
        tokens = min(tokens, windows + setup.micro_batch_tokens)
    return -(-tokens // CONTEXT_STEP) * CONTEXT_STEP


def kv_bytes(block: Block, setup: Setup) -> float:
    key, value = (_ITEM_BYTES.get(name, _HALF) for name in setup.kv_types)
    return (block.key_items * key + block.value_items * value) * cells(block, setup) * setup.caches


def widening_bytes(blocks: Sequence[Block], setup: Setup) -> float:
    """Returns the VRAM that a batch needs to convert one layer's quantized KV cache to F16.

    This is the size with a full context; it grows as the context fills.
    """
    is_quantized = any(_ITEM_BYTES.get(name, _HALF) < _HALF for name in setup.kv_types)
    # With latent attention, the values are a view of the keys, and are widened again.
    items = ((b.key_items + (b.value_items or b.key_items)) * cells(b, setup) for b in blocks)
    return max(items, default=0) * _HALF * is_quantized


def scratch_bytes(
    shape: Shape,
    setup: Setup,
    blocks: Sequence[Block],
    *,
    logits: int = 0,
    borrowed_bytes: float = 0,
    borrowed_cache_bytes: float = 0,
) -> float:
    """Returns the size of the compute buffer on a device that computes `blocks`.

    The device also computes the output for `logits` tokens of a batch. The `borrowed` sizes are of
    the weights and the cache that it copies from RAM.
    """
    tokens = setup.micro_batch_tokens
    state = shape.width * tokens * _FLOAT
    output = min(logits, tokens) * shape.vocabulary_tokens * _FLOAT + _STATES_IN_OUTPUT * state
    if not blocks:
        return output if logits else 0
    lengths = {cells(block, setup) for block in blocks if block.key_items}
    attention = _STATES_IN_ATTENTION * state + borrowed_cache_bytes
    masks = sum(lengths) * tokens * _HALF
    if setup.runtime.flash_attention is False:
        attention += max(lengths, default=0) * tokens * shape.heads * _FLOAT
        masks *= _FLOAT // _HALF
    masks *= 2 if borrowed_cache_bytes else 1  # they are copied again for the layers in RAM
    working = shape.working_items * tokens * _FLOAT + _STATES_IN_FEED_FORWARD * state
    return max(masks + max(attention, working + borrowed_bytes), output)


def with_caches_of(shape: Shape, setup: Setup, cache_bytes: float, state_bytes: float) -> Shape:
    """Returns `shape` rescaled to the sizes that llama.cpp reported for its caches.

    `cache_bytes` is the KV cache, and `state_bytes` the recurrent state of one slot.
    """
    trunk = [block for block in shape.blocks if not block.is_head]
    own_cache = sum(kv_bytes(block, setup) for block in trunk)
    own_state = sum(block.state_bytes for block in trunk)
    scale = cache_bytes / own_cache if own_cache else 1

    def scaled(block: Block) -> Block:
        share = block.state_bytes / own_state if own_state else (not block.is_head) / len(trunk)
        return replace(
            block,
            key_items=block.key_items * scale,
            value_items=block.value_items * scale,
            state_bytes=state_bytes * share,
        )

    return replace(shape, blocks=tuple(map(scaled, shape.blocks))) if trunk else shape
