"""Converts a SmolLM2 checkpoint to an F16 GGUF, with no need for PyTorch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Weights = NDArray[np.float32]


def convert_checkpoint(folder: Path, size_label: str, destination: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(destination, "llama")
    _describe(writer, config, size_label)
    _add_vocabulary(writer, folder)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary_heads = {
        "q_proj": config["num_attention_heads"],
        "k_proj": config["num_key_value_heads"],
    }
    for source_name, weights in _read_bfloat16(folder / "model.safetensors"):
        name = names.get_name(source_name, try_suffixes=(".weight",))
        if name is None:
            raise ValueError(f"the checkpoint has an unknown tensor, {source_name}")
        if heads := rotary_heads.get(source_name.split(".")[-2]):
            weights = _pair_neighbours(weights, heads)
        writer.add_tensor(name, weights.astype(np.float16) if weights.ndim > 1 else weights)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe(writer: gguf.GGUFWriter, config: dict[str, Any], size_label: str) -> None:
    writer.add_name(f"SmolLM2 {size_label} Instruct")
    writer.add_basename("SmolLM2")
    writer.add_finetune("Instruct")
    writer.add_size_label(size_label)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    for add, key in (
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_rope_freq_base, "rope_theta"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
    ):
        add(config[key])


def _add_vocabulary(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    kinds = [gguf.TokenType.NORMAL] * len(ids)
    for token in tokenizer["added_tokens"]:
        if token["special"]:
            kinds[token["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(kinds)
    writer.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _read_bfloat16(path: Path) -> Iterator[tuple[str, Weights]]:
    """Yield each tensor of a BF16 safetensors file as float32.

    NumPy has no bfloat16, but that is the top half of a float32.
    """
    with path.open("rb") as file:
        index = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    index.pop("__metadata__", None)
    for name, entry in index.items():
        if entry["dtype"] != "BF16":
            raise ValueError(f"the checkpoint's {name} is {entry['dtype']}, not BF16")
        offset = start + entry["data_offsets"][0]
        halves = np.memmap(path, "<u2", "r", offset, tuple(entry["shape"]))
        yield name, (np.asarray(halves, np.uint32) << 16).view(np.float32)


def _pair_neighbours(weights: Weights, heads: int) -> Weights:
    """The checkpoint pairs rotary rows half a head apart; llama.cpp pairs adjacent rows."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
