"""How Hugging Face, LM Studio, Ollama and llama.cpp arrange model files."""

import os
import re
from pathlib import Path

_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf", re.DOTALL)
_UNFINISHED = re.compile(r"[.-](part|partial|incomplete|crdownload|downloadInProgress)$")
_LM_STUDIO_HOMES = (".lmstudio", "lm-studio")


def shard_names(name: str) -> list[str]:
    """Every shard of the model that a file belongs to. An unsplit model has one."""
    if not (match := _SHARD.fullmatch(name)):
        return [name]
    numbers = range(1, int(match[2]) + 1)
    return [f"{match[1]}-{number:05d}-of-{match[2]}.gguf" for number in numbers] or [name]


def is_unfinished(path: Path) -> bool:
    """Whether the file is still being downloaded, going by its name or aria2's control file.

    Its size does not tell, since some downloaders allocate the whole length first.
    """
    return bool(_UNFINISHED.search(path.name)) or os.path.exists(f"{path}.aria2")


def hub_cache_folder(path: Path) -> Path | None:
    """The `models--owner--repo` folder of a Hugging Face cache that holds the file."""
    for folder in path.parents:
        if folder.name in ("snapshots", "blobs") and folder.parent.name.startswith("models--"):
            return folder.parent
    return None


def lm_studio_folder(path: Path) -> Path | None:
    """The `publisher/model` folder of LM Studio's that holds the file."""
    for folder in path.parents:
        store = folder.parent.parent
        if store.name == "models" and store.parent.name in _LM_STUDIO_HOMES:
            return folder
    return None


def ollama_store(path: Path) -> Path | None:
    store = path.parent.parent
    return store if path.parent.name == "blobs" and os.path.isdir(store / "manifests") else None


def repository_folder(path: Path) -> Path | None:
    """The top of the downloaded repository that holds the file, whose quants may lie deeper."""
    # `hf download --local-dir` leaves this mark.
    marked = (f for f in path.parents[:2] if os.path.isdir(f / ".cache/huggingface/download"))
    return hub_cache_folder(path) or lm_studio_folder(path) or next(marked, None)
