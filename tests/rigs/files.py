"""Writes the small models and workloads that tests need."""

import json

import gguf
import numpy as np

WORDS = [f"word{index}" for index in range(300)]


def write_model(
    path,
    *,
    blocks=range(4),
    tokens=WORDS,
    architecture="llama",
    half=False,
    keys=None,
    tensors=None,
):
    """A GGUF with a sound header. It is not meant to be loaded."""
    path.parent.mkdir(parents=True, exist_ok=True)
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
    for name, values in (tensors or {}).items():
        writer.add_tensor(name, np.array(values, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_headed(path, form="full", *, architecture="qwen35", trunk=4, width=32, **options):
    """A model of a family with MTP heads: "full", "no-mtp", "stripped" or "head-only"."""
    announced, held = int(form != "no-mtp"), form in ("full", "head-only")
    sizes = {
        "block_count": trunk + announced,
        "nextn_predict_layers": announced or None,
        "embedding_length": width,
        "attention.head_count": 1,
    }
    return write_model(
        path,
        architecture=architecture,
        blocks=range(trunk if form == "head-only" else 0, trunk + held),
        keys={f"{architecture}.{key}": value for key, value in sizes.items()},
        tensors={f"blk.{trunk}.nextn.eh_proj.weight": [0] * 8} if held else None,
        **options,
    )


def write_shards(stem, **options):
    """The model that `write_model` writes, as two shards."""
    return [
        write_model(
            stem.with_name(f"{stem.name}-{number + 1:05d}-of-00002.gguf"),
            blocks=blocks,
            keys={"split.no": number, "split.count": 2},
            **options,
        )
        for number, blocks in enumerate(([0], [1, 2, 3]))
    ]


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
