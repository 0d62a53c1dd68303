"""A model on disk, with all of its shards."""

import math
import os
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gguf.constants import GGMLQuantizationType, LlamaFileType

from tuner.core.cache import remembered
from tuner.core.errors import InputError
from tuner.core.settings import DFLASH, EAGLE3, MTP
from tuner.models.header import MAX_TENSORS, Header, UnreadableModel, check_limit, read_header
from tuner.models.layouts import shard_names

_MAX_SHARDS = 1000
_THINKING = re.compile(r"think>|\[THINK\]|enable_thinking|reasoning_(content|effort)")
_HEAD_ARCHITECTURES = {"eagle3": EAGLE3, "dflash": DFLASH, "gemma4-assistant": MTP}
_FILE_TYPES = {int(kind): kind.name.partition("_")[2] for kind in LlamaFileType if "_" in kind.name}
_TENSOR_TYPES = {int(kind): kind.name for kind in GGMLQuantizationType}


@dataclass(frozen=True)
class Model:
    path: Path
    header: Header
    later_shards: tuple[Path, ...] = ()
    cut_files: tuple[Path, ...] = ()  # those that are shorter than their headers say

    @property
    def architecture(self) -> str:
        return str(self.header.metadata.get("general.architecture", ""))

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.header.shapes.values()))

    @property
    def training_context_tokens(self) -> int | None:
        return self.number("context_length") or None

    @property
    def has_chat_template(self) -> bool:
        return "tokenizer.chat_template" in self.header.metadata

    @property
    def thinks(self) -> bool:
        """Whether its chat template has a place for thinking."""
        return bool(_THINKING.search(str(self.header.metadata.get("tokenizer.chat_template", ""))))

    @property
    def quant_name(self) -> str:
        """The quant's name, such as Q4_K_M. If the header has none, the type of most weights."""
        if name := _FILE_TYPES.get(self.header.metadata.get("general.file_type", -1)):
            return name
        weights: Counter[int] = Counter()
        for tensor, kind in self.header.tensor_types.items():
            weights[kind] += math.prod(self.header.shapes[tensor])
        kind = max(weights, key=weights.__getitem__, default=0)
        return _TENSOR_TYPES.get(kind, f"type {kind}")

    @property
    def trunk_blocks(self) -> int:
        """The blocks before any MTP head. The header's own count includes the head."""
        return self.number("block_count") - self.number("nextn_predict_layers")

    @property
    def head_blocks(self) -> int:
        """The trailing MTP blocks that the file really holds."""
        is_held = f"blk.{self.trunk_blocks}.nextn.eh_proj.weight" in self.header.shapes
        return self.number("nextn_predict_layers") if is_held else 0

    @property
    def is_stripped(self) -> bool:
        """The header announces an MTP head whose tensors are gone."""
        return bool(self.number("nextn_predict_layers")) and not self.head_blocks

    @property
    def head_type(self) -> str | None:
        """The type of drafter, if the file is only a head for another model."""
        if self.architecture in _HEAD_ARCHITECTURES:
            return _HEAD_ARCHITECTURES[self.architecture]
        return MTP if self.head_blocks and self._lacks_first_block else None

    @property
    def other_kind(self) -> str | None:
        """What the file is, if it is not a model that writes text by itself."""
        metadata = self.header.metadata
        if metadata.get("split.no"):
            return "a later shard of a split model"
        if self.architecture == "clip" or metadata.get("general.type") in ("mmproj", "projector"):
            return "a multimodal projector"
        if (kind := metadata.get("general.type")) in ("adapter", "imatrix"):
            return f"an {kind} file"
        if self.head_type or self._lacks_first_block:
            return "a draft head"
        if self.number("pooling_type") or self._property("attention.causal") is False:
            return "an embedding model"
        return None

    def number(self, name: str) -> int:
        """One of the architecture's sizes, or 0 where the header gives no single one."""
        value = self._property(name)
        return max(value, 0) if isinstance(value, int) else 0

    def _property(self, name: str) -> Any:
        return self.header.metadata.get(f"{self.architecture}.{name}")

    @property
    def _lacks_first_block(self) -> bool:
        blocks = {name.split(".")[1] for name in self.header.shapes if name.startswith("blk.")}
        return bool(blocks) and "0" not in blocks


def read_model(path: Path) -> Model:
    header = remembered(read_header, path)
    later, cut = _later_shards(path, header), [path] * (not header.is_complete)
    for number, shard_path in enumerate(later, start=1):
        try:
            shard = remembered(read_header, shard_path)
            if shard.metadata.get("split.no") != number:
                raise UnreadableModel("holds another part")
        except UnreadableModel as error:
            raise UnreadableModel(f"needs the shard {shard_path.name}, which {error}") from error
        cut += [shard_path] * (not shard.is_complete)
        header = replace(
            header,
            shapes={**header.shapes, **shard.shapes},
            tensor_types={**header.tensor_types, **shard.tensor_types},
            tensor_bytes={**header.tensor_bytes, **shard.tensor_bytes},
            norms={**header.norms, **shard.norms},
            size_bytes=header.size_bytes + shard.size_bytes,
            is_complete=header.is_complete and shard.is_complete,
        )
        check_limit(len(header.shapes), MAX_TENSORS, "tensors")
    return Model(path, header, later, tuple(cut))


def open_model(path: Path, role: str = "model") -> Model:
    """Read a model that the user named, or say why it cannot be used."""
    if not os.path.isfile(path):
        problem = "is a folder" if os.path.isdir(path) else "does not exist"
        raise InputError(f"The {role} {path} {problem}. Give the path of a .gguf file.")
    try:
        return read_model(path)
    except UnreadableModel as error:
        raise InputError(
            f"The {role} {path} {error}. Give a whole .gguf file, or download it again."
        ) from error


def _later_shards(path: Path, header: Header) -> tuple[Path, ...]:
    """The paths of the shards after the first.

    As in llama.cpp, the header gives the count, and the names follow from the first shard's.
    """
    count = header.metadata.get("split.count")
    if header.metadata.get("split.no") or not isinstance(count, int) or count < 2:
        return ()
    check_limit(count, _MAX_SHARDS, "shards")
    first, *later = shard_names(path.name)
    if first != path.name or len(later) != count - 1:
        raise UnreadableModel(
            f"is the first of {count} shards, so llama.cpp needs its name to end in "
            f"-00001-of-{count:05d}.gguf"
        )
    return tuple(map(path.with_name, later))
