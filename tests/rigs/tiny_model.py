"""Writes small llama models with random weights, which a real llama-server loads and runs."""

import string

import gguf
import numpy as np

WIDTH, HEADS = 64, 2
LETTERS = [f"\u2581{letter}" for letter in string.ascii_lowercase]
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *LETTERS]
KINDS = [2, 3, 3, *[6] * 256, *[1] * len(LETTERS)]  # unknown, control, bytes, normal


def write_tiny_model(path, *, blocks, feed_forward):
    """A block's feed-forward takes 768 bytes for each `feed_forward`."""
    rng = np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(blocks)
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(feed_forward)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(TOKENS)
    writer.add_token_types(KINDS)
    writer.add_token_scores([0.0] * len(TOKENS))

    def add(name, *shape):
        writer.add_tensor(f"{name}.weight", rng.normal(0, 0.02, shape).astype(np.float32))

    def add_norm(name):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))

    output = np.zeros((len(TOKENS), WIDTH), np.float32)  # so that it only ever writes letters
    output[-len(LETTERS) :] = rng.normal(size=(len(LETTERS), WIDTH))
    writer.add_tensor("output.weight", output)
    add("token_embd", len(TOKENS), WIDTH)
    add_norm("output_norm")
    for block in (f"blk.{index}" for index in range(blocks)):
        add_norm(f"{block}.attn_norm")
        add_norm(f"{block}.ffn_norm")
        for part in ("q", "k", "v", "output"):
            add(f"{block}.attn_{part}", WIDTH, WIDTH)
        add(f"{block}.ffn_gate", feed_forward, WIDTH)
        add(f"{block}.ffn_up", feed_forward, WIDTH)
        add(f"{block}.ffn_down", WIDTH, feed_forward)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
