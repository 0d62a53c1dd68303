"""A model on disk, with all of its shards."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tuner.core.errors import InputError
from tuner.models.header import Header, UnreadableModel, read_header

_SHARD_NAME = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")
_HEAD_ARCHITECTURES = {"eagle3", "dflash", "gemma4-assistant"}


@dataclass(frozen=True)
class Model:
    path: Path
    header: Header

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
    def other_kind(self) -> str | None:
        """What the file is, if it is not a model that writes text by itself."""
        metadata = self.header.metadata
        if metadata.get("split.no"):
            return "a later shard of a split model"
        if self.architecture == "clip":
            return "a multimodal projector"
        if (kind := metadata.get("general.type")) in ("adapter", "imatrix"):
            return f"an {kind} file"
        blocks = {name.split(".")[1] for name in self.header.shapes if name.startswith("blk.")}
        if self.architecture in _HEAD_ARCHITECTURES or (
            blocks and "0" not in blocks and self.header.is_complete
        ):
            return "a draft head"
        if self._property("pooling_type") or self._property("attention.causal") is False:
            return "an embedding model"
        return None

    def number(self, name: str) -> int:
        """One of the architecture's sizes, or 0 where the header gives no single one."""
        value = self._property(name)
        return max(value, 0) if isinstance(value, int) else 0

    def _property(self, name: str) -> Any:
        return self.header.metadata.get(f"{self.architecture}.{name}")


def read_model(path: Path) -> Model:
    header = read_header(path)
    match = _SHARD_NAME.search(path.name)
    if match and not header.metadata.get("split.no"):
        for number in range(2, int(match[1]) + 1):
            name = f"{path.name[: match.start()]}-{number:05d}-of-{match[1]}.gguf"
            try:
                shard = read_header(path.with_name(name))
            except UnreadableModel as error:
                raise UnreadableModel(f"needs the shard {name}, which {error}") from error
            header = replace(
                header,
                shapes={**header.shapes, **shard.shapes},
                tensor_bytes={**header.tensor_bytes, **shard.tensor_bytes},
                size_bytes=header.size_bytes + shard.size_bytes,
                is_complete=header.is_complete and shard.is_complete,
            )
    return Model(path, header)


def open_model(path: Path, role: str = "model") -> Model:
    """Read a model that the user named, or say why it cannot be used."""
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"The {role} {path} {problem}. Give the path of a .gguf file.")
    try:
        return read_model(path)
    except UnreadableModel as error:
        raise InputError(
            f"The {role} {path} {error}. Give a whole .gguf file, or download it again."
        ) from error
