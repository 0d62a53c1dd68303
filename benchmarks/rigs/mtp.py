"""Writes a small model with an MTP head whose guesses are right as often as you choose.

Its blocks add almost nothing, so each word's embedding alone picks the next word of a fixed
cycle. The head holds the same table, with a share of its rows wrong.
"""

import string
from pathlib import Path
from typing import Any, Literal

import gguf
import numpy as np

Form = Literal["full", "headless", "stripped", "head-only"]

_WIDTH, _HEADS, _HEAD_WIDTH, _KERNEL = 64, 2, 32, 4
_LETTERS = string.ascii_lowercase
# Three-letter words, and the pieces from which the tokenizer merges them.
_PIECES = [f"\u2581{a}" for a in _LETTERS] + [f"\u2581{a}{b}" for a in _LETTERS for b in "aeiou"]
_WORDS = [f"\u2581{a}{b}{c}" for a in _LETTERS for b in "aeiou" for c in _LETTERS[:15]]
_TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *_PIECES, *_WORDS]
_KINDS = [2, 3, 3, *[6] * 256, *[1] * (len(_PIECES) + len(_WORDS))]
_ATTENTION_EVERY = 4


def prompts(number: int, max_tokens: int, skip: int = 0) -> list[dict[str, Any]]:
    """Each ends in another word, and so starts its reply elsewhere in the cycle."""
    words = [word[1:] for word in _WORDS[skip::17]][:number]
    return [{"prompt": f"go {w}", "max_tokens": max_tokens, "temperature": 0} for w in words]


def write_mtp_model(
    path: Path, form: Form = "full", *, right: float = 0.8, blocks: int = 4, feed_forward: int = 128
) -> Path:
    rng = np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, "qwen35")
    _describe(writer, blocks, feed_forward, has_head=form != "headless")

    embeddings = rng.normal(size=(len(_TOKENS), _WIDTH))
    embeddings /= np.sqrt(np.mean(embeddings**2, axis=1, keepdims=True))
    cycle = rng.permutation(np.arange(len(_TOKENS) - len(_WORDS), len(_TOKENS)))
    output = np.zeros_like(embeddings)
    output[np.roll(cycle, -1)] = embeddings[cycle] / 2
    guesses, wrong = output.copy(), cycle[rng.random(len(cycle)) >= right]
    guesses[wrong] = output[np.roll(wrong, 1)]

    tensors = {"token_embd.weight": embeddings, "output.weight": output}
    tensors["output_norm.weight"] = np.ones(_WIDTH)
    for index in range(blocks if form != "head-only" else 0):
        tensors |= _block(rng, index, feed_forward, (index + 1) % _ATTENTION_EVERY == 0)
    if form in ("full", "head-only"):
        tensors |= _block(rng, blocks, feed_forward, has_attention=True)
        head = {
            "eh_proj": np.eye(_WIDTH, 2 * _WIDTH),  # keeps the token, and drops the hidden state
            "enorm": np.ones(_WIDTH),
            "hnorm": np.ones(_WIDTH),
            "shared_head_head": guesses,
        }
        tensors |= {f"blk.{blocks}.nextn.{name}.weight": each for name, each in head.items()}
    for name, values in tensors.items():
        writer.add_tensor(name, values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _describe(writer: gguf.GGUFWriter, blocks: int, feed_forward: int, *, has_head: bool) -> None:
    writer.add_block_count(blocks + has_head)
    if has_head:
        writer.add_nextn_predict_layers(1)
    writer.add_context_length(4096)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(feed_forward)
    writer.add_head_count(_HEADS)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_dimension_sections([6, 5, 5, 0])
    writer.add_ssm_conv_kernel(_KERNEL)
    writer.add_ssm_inner_size(_WIDTH)
    writer.add_ssm_state_size(_HEAD_WIDTH)
    writer.add_ssm_time_step_rank(_HEADS)
    writer.add_ssm_group_count(_HEADS)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(_TOKENS)
    writer.add_token_types(_KINDS)
    writer.add_token_scores([0.0] * len(_TOKENS))


def _block(
    rng: np.random.Generator, index: int, feed_forward: int, has_attention: bool
) -> dict[str, Any]:
    norms = {"attn_norm": _WIDTH, "post_attention_norm": _WIDTH}
    rows = {"ffn_gate": feed_forward, "ffn_up": feed_forward}
    tensors = {"ffn_down.weight": rng.normal(0, 0.002, (_WIDTH, feed_forward))}
    if has_attention:
        norms |= {"attn_q_norm": _HEAD_WIDTH, "attn_k_norm": _HEAD_WIDTH}
        rows |= {"attn_q": 2 * _WIDTH, "attn_k": _WIDTH, "attn_v": _WIDTH, "attn_output": _WIDTH}
    else:
        norms["ssm_norm"] = _HEAD_WIDTH
        rows |= {"attn_qkv": 3 * _WIDTH, "attn_gate": _WIDTH, "ssm_out": _WIDTH}
        rows |= {"ssm_alpha": _HEADS, "ssm_beta": _HEADS}
        tensors["ssm_conv1d.weight"] = rng.normal(0, 0.002, (3 * _WIDTH, _KERNEL))
        tensors |= {"ssm_dt.bias": np.zeros(_HEADS), "ssm_a": -np.ones(_HEADS)}
    tensors |= {f"{name}.weight": np.ones(size) for name, size in norms.items()}
    tensors |= {f"{name}.weight": rng.normal(0, 0.002, (n, _WIDTH)) for name, n in rows.items()}
    return {f"blk.{index}.{name}": values for name, values in tensors.items()}
