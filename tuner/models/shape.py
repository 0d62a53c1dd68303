"""Reads a model's shape from its header: the memory that each layer's weights and cache take."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from tuner.core.machine import Block, Shape
from tuner.models.model import Model

_MOST_BLOCKS = 4096
_FLOAT = 4
# In each group of this many layers, the last attends to the whole context, and the others to a
# sliding window.
_WINDOW_PERIODS = {
    **{"gemma2": 2, "gemma3": 6, "gemma3n": 5, "gpt-oss": 2, "plamo3": 8},
    **dict.fromkeys(("cohere2", "exaone4", "exaone-moe", "olmo2", "afmoe"), 4),
}
_DELTA_NETS = ("qwen35", "qwen35moe", "qwen3next")  # every fourth layer attends
# llama.cpp can roll these recurrent architectures back after a rejected draft, and keeps copies of
# their state to do so.
_COPY_THEIR_STATE = {
    *("qwen35", "qwen35moe", "qwen4exp", "nemotron_h", "nemotron_h_moe", "lfm2", "lfm2moe", "lfm3"),
    *("kimi-k3", "kimi-k31", "clover_moe", "deepseek4", "deepseek41", "glm5-next", "bailingmoe3"),
    *("inkling2", "inkling2_loop"),
}
_KNOWN = {
    *_WINDOW_PERIODS,
    *_DELTA_NETS,
    *("llama", "mistral3", "qwen2", "qwen2moe", "qwen2vl", "qwen3", "qwen3moe", "qwen3vl"),
    *("qwen3vlmoe", "granite", "granitemoe", "glm4", "glm4moe", "phi3", "smollm3", "seed_oss"),
    *("minimax-m2", "gemma", "gemma4", "gemma4-assistant", "deepseek2", "eagle3", "dflash"),
}
_RECURRENT_TENSORS = ("ssm_", "shortconv", "time_mix")
# The image that a projector of any resolution is warmed up with, in patches.
_LARGEST_WARM_UP = 46 * 46 * 4


def shape_of(model: Model, in_ram: Sequence[re.Pattern[str]] = ()) -> Shape:
    """The model's memory needs.

    Layer tensors that match `in_ram` are counted as kept in RAM. A layer whose tensors are in no
    shard at hand counts no weights, but still counts its cache.
    """
    tensors: dict[int, dict[str, int]] = defaultdict(dict)
    others: Counter[str] = Counter()
    parts, kept_bytes = [], 0
    for name, size in model.header.tensor_bytes.items():
        prefix, _, rest = name.partition(".")
        index, _, part = rest.partition(".")
        if prefix == "blk" and index.isdecimal():
            is_kept = any(pattern.search(name) for pattern in in_ram)
            tensors[int(index)][part] = 0 if is_kept else size
            kept_bytes += size * is_kept
            parts.append((part, size))
        else:
            others[prefix] += size
    count = min(model.number("block_count") or len(tensors), _MOST_BLOCKS)
    embeddings = others["token_embd"] + others["per_layer_token_embd"]
    # Without an output matrix of its own, the embeddings are held a second time.
    tied_bytes = 0 if others["output"] else others["token_embd"]
    return Shape(
        blocks=tuple(_block(model, index, tensors.get(index, {})) for index in range(count)),
        input_bytes=embeddings,
        output_bytes=others.total() - embeddings + tied_bytes,
        kept_bytes=kept_bytes,
        vocabulary_tokens=len(model.header.tokens),
        width=model.number("embedding_length"),
        heads=_of_block(model, "attention.head_count", None),
        working_items=_working_items(model),
        largest_weight_bytes=max((n for part, n in parts if not _is_expert(part)), default=0),
        largest_expert_bytes=max((n for part, n in parts if _is_expert(part)), default=0),
        expert_share=(model.number("expert_used_count") or 1) / (model.number("expert_count") or 1),
        tapped_layers=len(model.header.arrays.get(f"{model.architecture}.target_layers", ())),
        copies_state=model.architecture in _COPY_THEIR_STATE,
        is_rough=model.architecture not in _KNOWN,
    )


def projector_bytes(projector: Model) -> int:
    """The memory for a multimodal projector's weights, and its compute buffer for one image."""

    def size(name: str) -> int:
        return projector.number(f"vision.{name}")

    patches = (size("image_size") // max(size("patch_size"), 1)) ** 2
    if "qwen" in str(projector.header.metadata.get("clip.projector_type")):
        patches = _LARGEST_WARM_UP
    items = size("feed_forward_length") + 3 * size("embedding_length")
    return sum(projector.header.tensor_bytes.values()) + patches * items * _FLOAT


def _is_expert(part: str) -> bool:
    return "_exps" in part or "_chexps" in part


def _of_block(model: Model, name: str, index: int | None) -> int:
    """A size that the header gives for all layers or for each. No index gives the largest."""
    each = [n for n in model.header.arrays.get(f"{model.architecture}.{name}", ()) if n < 2**32]
    if index is not None:
        each = each[index : index + 1]
    return max(int(max(each, default=model.number(name))), 0)


def _block(model: Model, index: int, tensors: Mapping[str, int]) -> Block:
    experts = sum(size for part, size in tensors.items() if _is_expert(part))
    is_head = index >= model.trunk_blocks > 0
    is_recurrent = any(part.startswith(_RECURRENT_TENSORS) for part in tensors)
    if not tensors and model.architecture in _DELTA_NETS and not is_head:
        is_recurrent = (index + 1) % (model.number("full_attention_interval") or 4) > 0
    window = _window(model, index)
    # A recurrent layer may have attention too.
    has_own_keys = any(part.startswith("attn_k.") for part in tensors)
    keys, values = _kv_items(model, index, window) if has_own_keys or not is_recurrent else (0, 0)
    state = _state_bytes(model) if is_recurrent else 0
    return Block(sum(tensors.values()) - experts, experts, keys, values, window, state, is_head)


def _window(model: Model, index: int) -> int:
    name = "attention.sliding_window_pattern"
    if f"{model.architecture}.{name}" in model.header.arrays:
        has_window = bool(_of_block(model, name, index))
    else:
        period = model.number(name) or _WINDOW_PERIODS.get(model.architecture, 1)
        has_window = index % period < period - 1
    return model.number("attention.sliding_window") * has_window


def _kv_items(model: Model, index: int, window: int) -> tuple[int, int]:
    owners = model.number("block_count") - model.number("attention.shared_kv_layers")
    # These layers have no KV cache: they read an earlier layer's, or the target model's.
    if index >= owners > 0 or model.architecture.endswith("-assistant"):
        return 0, 0
    heads = kv_heads = _of_block(model, "attention.head_count", index)
    name = f"{model.architecture}.attention.head_count_kv"
    if name in model.header.metadata or name in model.header.arrays:
        kv_heads = _of_block(model, "attention.head_count_kv", index)
    key, value = (
        (window and model.number(f"attention.{part}_length_swa"))
        or model.number(f"attention.{part}_length")
        or model.number("embedding_length") // max(heads, 1)
        for part in ("key", "value")
    )
    is_latent = bool(model.number("attention.key_length_mla"))  # then only keys are kept
    return kv_heads * key, 0 if is_latent else kv_heads * value


def _state_bytes(model: Model) -> int:
    inner, state = model.number("ssm.inner_size"), model.number("ssm.state_size")
    mixed = inner + 2 * model.number("ssm.group_count") * state
    return (max(model.number("ssm.conv_kernel") - 1, 0) * mixed + state * inner) * _FLOAT


def _working_items(model: Model) -> int:
    """The most values that one token needs at once inside a layer.

    A feed-forward part holds three: its gate, its up projection and their product.
    """
    dense = 3 * _of_block(model, "feed_forward_length", None)
    if not (used := model.number("expert_used_count")):
        return dense
    expert = 3 * _of_block(model, "expert_feed_forward_length", None) or dense
    return max(dense, used * max(expert, 2 * model.number("embedding_length")))
