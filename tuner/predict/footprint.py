"""Estimates a model's memory from its header. A launch's log corrects the estimate."""

from collections import Counter

from tuner.core.machine import Footprint, Shape

_KV_ITEM_BYTES = 2
_FLOAT_BYTES = 4
_ACTIVATIONS_PER_TOKEN = 8  # in multiples of the model's width


def estimate_footprint(shape: Shape, context_tokens: int, micro_batch_tokens: int) -> Footprint:
    """`context_tokens` is the total over all slots."""
    blocks: Counter[int] = Counter()
    experts: Counter[int] = Counter()
    others: Counter[str] = Counter()
    recurrent = set()
    for name, size in shape.tensor_bytes.items():
        prefix, _, rest = name.partition(".")
        index, _, part = rest.partition(".")
        if prefix != "blk" or not index.isdecimal():
            others[prefix] += size
            continue
        (experts if "_exps" in part or "_chexps" in part else blocks)[int(index)] += size
        if part.startswith("ssm_"):
            recurrent.add(int(index))

    width, heads = shape.sizes["embedding_length"], shape.sizes["attention.head_count"] or 1
    head_width = sum(
        shape.sizes[f"attention.{part}_length"] or width // heads for part in ("key", "value")
    )
    kv_heads = shape.sizes["attention.head_count_kv"] or heads
    kv_bytes = kv_heads * head_width * context_tokens * _KV_ITEM_BYTES
    floats_per_token = shape.vocabulary_tokens + _ACTIVATIONS_PER_TOKEN * width
    indices = sorted(blocks)
    return Footprint(
        input_bytes=others.total() - others["output"] - others["output_norm"],
        # Without an output matrix of its own, the embeddings are held a second time.
        output_bytes=(others["output"] or others["token_embd"]) + others["output_norm"],
        block_bytes=tuple(blocks[index] for index in indices),
        expert_bytes=tuple(experts[index] for index in indices),
        context_bytes=tuple(0 if index in recurrent else kv_bytes for index in indices),
        compute_bytes=min(micro_batch_tokens, context_tokens) * floats_per_token * _FLOAT_BYTES,
    )


def has_plain_kv_cache(shape: Shape) -> bool:
    """Sliding windows, latent attention and per-layer head counts make the estimate too high."""
    is_compact = shape.sizes["attention.sliding_window"] or shape.sizes["attention.kv_lora_rank"]
    return bool(shape.sizes["attention.head_count_kv"]) and not is_compact
