"""Writes a hollow GGUF: a true header, and a sparse file's zeros for weights."""

import math
from pathlib import Path
from typing import Literal

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from benchmarks.twin.models import Quant, model_of, quant_of
from benchmarks.twin.vocabulary import add_vocabulary

# How a model with an MTP head is published. A stripped file has lost the tensors, but not the key.
Form = Literal["full", "headless", "stripped", "head-only"]

_SUPERBLOCK = 256


def write_hollow(folder: Path, file: str, form: Form = "full") -> Path:
    name, _, quant_name = file.rpartition("-")
    model = model_of(file)
    path = folder / f"{file}{'' if form == 'full' else f'-{form}'}.gguf"
    writer = gguf.GGUFWriter(path, model.architecture)
    writer.add_name(name)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quant_name}"])
    writer.add_layer_norm_rms_eps(1e-6)
    for key, value in model.keys(with_mtp=model.is_hybrid and form != "headless").items():
        if isinstance(value, list):
            writer.add_array(f"{model.architecture}.{key}", value)
        else:
            writer.add_uint32(f"{model.architecture}.{key}", value)
    writer.add_uint32("twin.lookahead", model.lookahead)
    writer.add_float32("twin.misses", model.misses)
    writer.add_float32("twin.divergence", quant_of(file).divergence)
    add_vocabulary(writer, model.vocabulary, thinks=model.is_hybrid)

    tensors = _tensors(file, form)
    for tensor, shape, kind, size in tensors:
        full_name = tensor if tensor.endswith(("ssm_a", ".bias")) else f"{tensor}.weight"
        writer.add_tensor_info(full_name, shape[::-1], np.dtype(np.float32), size, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("ab") as written:
        sizes = (written.tell(), *(size for *_, size in tensors))
        written.truncate(sum(writer.ggml_pad(size, writer.data_alignment) for size in sizes))
    return path


def weight_bytes(file: str) -> int:
    return sum(size for *_, size in _tensors(file, "full"))


def _tensors(file: str, form: Form) -> list[tuple[str, tuple[int, ...], Type, int]]:
    """Each one's name, shape, type and bytes."""
    model = model_of(file)
    blocks = [] if form == "head-only" else list(range(model.blocks))
    if model.is_hybrid and form in ("full", "head-only"):
        blocks.append(model.blocks)
    tensors = []
    for shapes in (model.outer_tensors(), *map(model.block_tensors, blocks)):
        for name, shape in shapes.items():
            kind = _type_of(name, shape, quant_of(file))
            values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
            tensors.append((name, shape, kind, math.prod(shape) // values * block_bytes))
    return tensors


def _type_of(tensor: str, shape: tuple[int, ...], quant: Quant) -> Type:
    if len(shape) == 1 or "conv1d" in tensor or "gate_inp" in tensor:
        return Type.F32
    if shape[0] % _SUPERBLOCK:
        return Type.Q8_0
    if tensor == "output":
        return quant.output
    return quant.down if "ffn_down" in tensor and int(tensor.split(".")[1]) % 2 else quant.most
