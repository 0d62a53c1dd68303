"""The shapes of well-known models and of their drafters, and the quants that they come in."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gguf import GGMLQuantizationType as Type

Shapes = dict[str, tuple[int, ...]]  # in GGUF's order

_ATTENTION_EVERY = 4  # a hybrid's other blocks are recurrent
_STATE_WIDTH, _STATE_GROUPS, _KERNEL = 128, 16, 4
_EXPERTS_USED = 8
_QUERY_RANK, _ROTATED_WIDTH = 768, 64  # of latent attention
_NORMS = {
    "llama": ("ffn_norm",),
    "gemma3": ("post_attention_norm", "ffn_norm", "post_ffw_norm"),
    "qwen35": ("post_attention_norm",),
    "qwen35moe": ("post_attention_norm",),
    "deepseek2": ("ffn_norm",),
    "eagle3": ("ffn_norm", "attn_norm_2"),
    "dflash": ("ffn_norm",),
}


class Quant(NamedTuple):
    most: Type
    down: Type  # for every other `ffn_down`
    output: Type
    divergence: float  # from F16, as llama.cpp's perplexity README gives it for Llama 3 8B


QUANTS = {
    "Q8_0": Quant(Type.Q8_0, Type.Q8_0, Type.Q8_0, 0.001),
    "Q6_K": Quant(Type.Q6_K, Type.Q6_K, Type.Q6_K, 0.005),
    "Q5_K_M": Quant(Type.Q5_K, Type.Q6_K, Type.Q6_K, 0.011),
    "Q4_K_M": Quant(Type.Q4_K, Type.Q6_K, Type.Q6_K, 0.028),
    "IQ4_XS": Quant(Type.IQ4_XS, Type.IQ4_XS, Type.Q6_K, 0.036),
    "Q3_K_M": Quant(Type.Q3_K, Type.Q5_K, Type.Q6_K, 0.084),
    "Q2_K": Quant(Type.Q2_K, Type.Q3_K, Type.Q6_K, 0.332),
}


@dataclass(frozen=True)
class Model:
    architecture: str
    vocabulary: int
    blocks: int  # without an MTP head's
    width: int
    heads: int
    kv_heads: int
    feed_forward: int
    head_width: int = 128
    is_tied: bool = False  # the embeddings serve as the output layer
    recurrent_heads: int = 0  # a hybrid's. The hybrids here think, and come with an MTP head
    experts: int = 0
    latent_width: int = 0  # with latent attention (MLA), what the cache keeps of a token
    target_layers: tuple[int, ...] = ()  # those that a head reads in the model it drafts for
    more_keys: Mapping[str, int] = field(default_factory=dict)
    misses: float = 1  # its wrong guesses as a drafter, against an MTP head's
    lookahead: int = 1  # the logits at a position are for the token this far after it

    @property
    def is_hybrid(self) -> bool:
        return self.recurrent_heads > 0

    def keys(self, *, with_mtp: bool) -> dict[str, int | list[int]]:
        keys: dict[str, int | list[int]] = {
            "block_count": self.blocks + with_mtp,
            "context_length": 262144 if self.is_hybrid else 131072,
            "embedding_length": self.width,
            "feed_forward_length": self.feed_forward,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_width,
            "attention.value_length": self.head_width,
            **self.more_keys,
        }
        if with_mtp:
            keys["nextn_predict_layers"] = 1
        if self.target_layers:
            keys["target_layers"] = list(self.target_layers)
        if self.is_hybrid:
            keys["rope.dimension_count"], keys["rope.dimension_sections"] = 64, [11, 11, 10, 0]
            keys["ssm.conv_kernel"], keys["ssm.state_size"] = _KERNEL, _STATE_WIDTH
            keys["ssm.group_count"], keys["ssm.time_step_rank"] = (
                _STATE_GROUPS,
                self.recurrent_heads,
            )
            keys["ssm.inner_size"] = self.recurrent_heads * _STATE_WIDTH
        if self.latent_width:
            keys["attention.q_lora_rank"] = _QUERY_RANK
            keys["attention.kv_lora_rank"] = keys["attention.value_length"] = self.latent_width
            keys["attention.key_length"] = self.latent_width + _ROTATED_WIDTH
            keys["attention.key_length_mla"] = keys["attention.value_length_mla"] = self.head_width
            keys["rope.dimension_count"], keys["expert_shared_count"] = _ROTATED_WIDTH, 1
        if self.experts:
            keys["expert_count"], keys["expert_used_count"] = self.experts, _EXPERTS_USED
            keys["expert_feed_forward_length"] = self.feed_forward
            keys["expert_shared_feed_forward_length"] = self.feed_forward
        return keys

    def outer_tensors(self) -> Shapes:
        """A head borrows its target's embeddings and output layer."""
        shapes: Shapes = {"output_norm": (self.width,)}
        if self.target_layers:
            shapes["fc"] = (len(self.target_layers) * self.width, self.width)
            return shapes | ({"enc.output_norm": (self.width,)} if self.lookahead == 0 else {})
        names = ["token_embd"] if self.is_tied else ["token_embd", "output"]
        return shapes | dict.fromkeys(names, (self.width, self.vocabulary))

    def block_tensors(self, index: int) -> Shapes:
        """The block after the last is the MTP head."""
        is_mtp = index == self.blocks
        is_recurrent = self.is_hybrid and not is_mtp and (index + 1) % _ATTENTION_EVERY > 0
        norms = ["attn_norm", *_NORMS[self.architecture]]
        norms += ["nextn.enorm", "nextn.hnorm", "nextn.shared_head_norm"] if is_mtp else []
        shapes: Shapes = dict.fromkeys(norms, (self.width,))
        shapes |= (self._recurrence() if is_recurrent else self._attention()) | self._feed_forward()
        if is_mtp:
            shapes["nextn.eh_proj"] = (2 * self.width, self.width)
        return {f"blk.{index}.{name}": shape for name, shape in shapes.items()}

    def _attention(self) -> Shapes:
        if self.latent_width:
            return self._latent_attention()
        queries, values = self.head_width * self.heads, self.head_width * self.kv_heads
        inputs = self.width * (2 if self.architecture == "eagle3" else 1)
        shapes: Shapes = {
            "attn_q": (inputs, queries * (2 if self.is_hybrid else 1)),  # a hybrid's has a gate
            "attn_k": (inputs, values),
            "attn_v": (inputs, values),
            "attn_output": (queries, self.width),
        }
        if self.architecture not in ("llama", "eagle3"):
            shapes |= dict.fromkeys(["attn_q_norm", "attn_k_norm"], (self.head_width,))
        return shapes

    def _latent_attention(self) -> Shapes:
        return {
            "attn_q_a": (self.width, _QUERY_RANK),
            "attn_q_a_norm": (_QUERY_RANK,),
            "attn_q_b": (_QUERY_RANK, self.heads * self.head_width),
            "attn_kv_a_mqa": (self.width, self.latent_width + _ROTATED_WIDTH),
            "attn_kv_a_norm": (self.latent_width,),
            "attn_k_b": (self.head_width - _ROTATED_WIDTH, self.latent_width, self.heads),
            "attn_v_b": (self.latent_width, self.head_width, self.heads),
            "attn_output": (self.heads * self.head_width, self.width),
        }

    def _recurrence(self) -> Shapes:
        inner = self.recurrent_heads * _STATE_WIDTH
        mixed = inner + 2 * _STATE_WIDTH * _STATE_GROUPS
        return {
            "attn_qkv": (self.width, mixed),
            "attn_gate": (self.width, inner),
            "ssm_conv1d": (_KERNEL, mixed),
            "ssm_dt.bias": (self.recurrent_heads,),
            "ssm_a": (self.recurrent_heads,),
            "ssm_alpha": (self.width, self.recurrent_heads),
            "ssm_beta": (self.width, self.recurrent_heads),
            "ssm_norm": (_STATE_WIDTH,),
            "ssm_out": (inner, self.width),
        }

    def _feed_forward(self) -> Shapes:
        widening = (self.width, self.feed_forward)
        dense: Shapes = {"ffn_gate": widening, "ffn_up": widening, "ffn_down": widening[::-1]}
        if not self.experts:
            return dense
        return {
            "ffn_gate_inp": (self.width, self.experts),
            **({"ffn_gate_inp_shexp": (self.width,)} if self.is_hybrid else {}),
            **{f"{name}_exps": (*shape, self.experts) for name, shape in dense.items()},
            **{f"{name}_shexp": shape for name, shape in dense.items()},
        }


def _qwen(blocks: int, width: int, heads: int, feed_forward: int, recurrent_heads: int) -> Model:
    model = Model("qwen35", 248320, blocks, width, heads, 4, feed_forward, head_width=256)
    return replace(model, recurrent_heads=recurrent_heads)


def _gemma(blocks: int, width: int, heads: int, kv_heads: int, ff: int, window: int) -> Model:
    model = Model("gemma3", 262208, blocks, width, heads, kv_heads, ff, is_tied=True)
    return replace(model, more_keys={"attention.sliding_window": window})


_EAGLE3 = Model("eagle3", 128256, 1, 5120, 40, 8, 13824, target_layers=(2, 24, 45), lookahead=2)
_DFLASH = Model("dflash", 248320, 5, 4096, 32, 8, 12288, target_layers=(1, 8, 15, 22, 29))
MODELS = {
    "qwen-9b": _qwen(32, 4096, 16, 12288, 32),
    "qwen-27b": _qwen(64, 5120, 24, 17408, 48),
    "qwen-35b-a3b": replace(
        _qwen(40, 2048, 16, 512, 32), architecture="qwen35moe", kv_heads=2, experts=256
    ),
    "gemma-27b": _gemma(62, 5376, 32, 16, 21504, 1024),
    "gemma-1b": replace(_gemma(26, 1152, 4, 1, 6912, 512), head_width=256, misses=1.15),
    "glm-30b-a3b": Model(
        "deepseek2", 154880, 47, 2048, 20, 1, 1536, 256, experts=64, latent_width=512
    ),
    "llama-70b": Model("llama", 128256, 80, 8192, 64, 8, 28672),
    "llama-14b": Model("llama", 128256, 48, 5120, 40, 8, 13824),
    "llama-1b": Model("llama", 128256, 16, 2048, 32, 8, 8192, 64, is_tied=True, misses=1.15),
    "llama-14b-eagle3": replace(_EAGLE3, more_keys={"target_hidden_size": 5120}, misses=1.1),
    "qwen-9b-dflash": replace(_DFLASH, more_keys={"block_size": 16}, lookahead=0),
}


def model_of(file: str) -> Model:
    """A file is named for its model and its quant, as in `qwen-27b-Q4_K_M`."""
    return MODELS[file.rpartition("-")[0]]


def quant_of(file: str) -> Quant:
    return QUANTS[file.rpartition("-")[2]]
