"""Shapes of simulated models."""

from tuner.core.machine import Block, Shape
from tuner.core.units import MIB


def shape_in_mib(setup, blocks, block, kv, output, compute, experts=0, embeddings=0):
    """`kv` is each block's cache, and `compute` the scratch space, with `setup` as it is."""
    mask = setup.context_tokens * 2
    each = Block(int(block * MIB), experts * MIB, key_items=kv * MIB / 2 / setup.context_tokens)
    working = max(compute * MIB / setup.micro_batch_tokens - mask, 0) / 4
    vocabulary = int(working)  # so that an MTP head's logits take as much again
    return Shape(
        (each,) * blocks,
        embeddings * MIB,
        int(output * MIB),
        vocabulary_tokens=vocabulary,
        working_items=working,
    )
