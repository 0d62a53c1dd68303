"""Writes the small models and workloads that tests need."""

import json

import gguf
import numpy as np

WORDS = [f"word{index}" for index in range(300)]


def write_model(
    path, *, blocks=range(4), tokens=WORDS, architecture="llama", half=False, keys=None
):
    """A GGUF with a sound header. It is not meant to be loaded."""
    writer = gguf.GGUFWriter(path, architecture)
    defaults = {
        f"{architecture}.context_length": 65536,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.chat_template": "{{ messages }}",
    }
    for key, value in (defaults | (keys or {})).items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    writer.add_token_list(tokens)
    writer.add_token_types([1] * len(tokens))
    for block in blocks:
        weights = np.zeros((8, 32), np.float16 if half else np.float32)
        writer.add_tensor(f"blk.{block}.attn_q.weight", weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_workload(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def echo_records(number, max_tokens=24):
    """Requests whose replies copy the prompt, so that any n-gram drafter has work."""
    return [
        {
            "prompt": f"Stock list {n}:\n" + f"crate {n * 7}, shelf {n + 3}, bay {n % 5}; " * 4,
            "raw": True,
            "temperature": 0,
            "max_tokens": max_tokens,
        }
        for n in range(number)
    ]
