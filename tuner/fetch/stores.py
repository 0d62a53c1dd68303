"""Finds a repository's files on this machine, and the repository of a file, with no network."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import platformdirs

from tuner.core.files import absolute_path
from tuner.fetch.repository import Entry, join_shards
from tuner.models.layouts import hub_cache_folder, lm_studio_folder, ollama_store
from tuner.models.model import Model

Environment = Mapping[str, str]

# The variables that name a cache, in llama.cpp's order, each with the subfolder that holds it.
_CACHE_VARIABLES = {
    "LLAMA_CACHE": "",
    "HF_HUB_CACHE": "",
    "HUGGINGFACE_HUB_CACHE": "",
    "HF_HOME": "hub",
    "XDG_CACHE_HOME": "huggingface/hub",
}
_MOST_LINKS = 8
_LM_STUDIO_STORES = ("~/.lmstudio/models", "~/.cache/lm-studio/models")
_REPOSITORY_KEYS = ("repo_url", "url", "source.repo_url", "source.url")
_REPOSITORY_URL = re.compile(r"https?://(?:huggingface|hf)\.co/([\w.-]+/[\w.-]+)")


def hub_caches(env: Environment) -> list[Path]:
    """The Hugging Face cache folders: the one for downloads, then any others to look in."""
    named = [Path(env[name], part) for name, part in _CACHE_VARIABLES.items() if env.get(name)]
    return [absolute_path(folder) for folder in (*named, Path("~/.cache/huggingface/hub"))]


def local_entries(repository: str, env: Environment) -> list[Entry]:
    """The whole files of a repository that are here already, the current ones first."""
    folders = [
        *(folder for cache in hub_caches(env) for folder in _snapshots(cache, repository)),
        *(absolute_path(store) / repository for store in _LM_STUDIO_STORES),
    ]
    listings = [{p.relative_to(f).as_posix(): p for p in f.rglob("*.gguf")} for f in folders]
    # Older builds keep one flat folder, and put the repository in front of each name.
    old_cache = env.get("LLAMA_CACHE") or platformdirs.user_cache_path("llama.cpp", appauthor=False)
    prefix = flat_name(repository, "")
    listings.append(
        {p.name.removeprefix(prefix): p for p in absolute_path(old_cache).glob(f"{prefix}*.gguf")}
    )
    return [
        replace(entry, path=paths[entry.name])
        for paths in listings
        for entry in join_shards(
            {name: path.stat().st_size for name, path in paths.items() if os.path.isfile(path)}
        )
    ]


def flat_name(repository: str, name: str) -> str:
    return f"{repository}/{name}".replace("/", "_")


def repository_of(model: Model) -> str | None:
    """Find the Hugging Face repository that a model came from, or None.

    The place where the file lies is tried first, since that is surer than what its header says.
    """
    for path in _links_from(absolute_path(model.path)):
        if folder := hub_cache_folder(path):
            return folder.name.removeprefix("models--").replace("--", "/", 1)
        if folder := lm_studio_folder(path):
            return f"{folder.parent.name}/{folder.name}"
        if repository := next(_from_manifests(path), None):
            return repository
    for key in _REPOSITORY_KEYS:
        if url := _REPOSITORY_URL.match(str(model.header.metadata.get(f"general.{key}"))):
            return url[1]
    return None


def _links_from(path: Path) -> Iterator[Path]:
    """Yield `path` and each step along its symbolic links.

    Every step matters, since a Hugging Face cache may keep the bytes outside the repository's
    folder.
    """
    for _ in range(_MOST_LINKS):
        yield from (path, path := path.parent.resolve() / path.name)
        if not path.is_symlink():
            return
        path = Path(os.path.normpath(path.parent / path.readlink()))


def _from_manifests(path: Path) -> Iterator[str]:
    for manifest in sorted(path.parent.glob("manifest=*=*=*.json"), reverse=True):
        repository = "/".join(manifest.name.split("=")[1:3])
        if path.name.startswith(flat_name(repository, "")):
            yield repository
    if store := ollama_store(path):
        for manifest in sorted(store.glob("manifests/h*.co/*/*/*")):
            with suppress(OSError, ValueError, LookupError, TypeError):
                digests = [layer["digest"] for layer in json.loads(manifest.read_bytes())["layers"]]
                if path.name.replace("-", ":") in digests:
                    yield "/".join(manifest.parts[-3:-1])


def _snapshots(cache: Path, repository: str) -> list[Path]:
    folder, current = cache / f"models--{repository.replace('/', '--')}", ""
    with suppress(OSError, ValueError):
        current = (folder / "refs" / "main").read_text().strip()
    return sorted(folder.glob("snapshots/*"), key=lambda path: (path.name != current, path.name))
