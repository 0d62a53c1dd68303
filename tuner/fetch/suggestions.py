"""Lists what else a model's repository offers: drafting heads, and quants that would fit whole."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tuner.core.errors import InputError
from tuner.core.events import Say
from tuner.core.files import absolute_path
from tuner.fetch.hub import is_hub_name, local_contents, not_in_repository, split_name
from tuner.fetch.remote import Remote
from tuner.fetch.repository import Contents, Entry, join_shards
from tuner.fetch.room import Room, memory_need
from tuner.fetch.stores import flat_name, hub_caches, local_entries, repository_of
from tuner.models.discovery import find_neighbours
from tuner.models.layouts import hub_cache_folder, ollama_store
from tuner.models.model import Model, open_model
from tuner.models.scanning import list_files


@dataclass(frozen=True)
class Head:
    name: str
    type: str
    size_bytes: int
    path: str | None  # None until it is downloaded


@dataclass(frozen=True)
class Candidate:
    name: str
    quant: str | None
    size_bytes: int
    needs_bytes: int
    path: str | None


@dataclass(frozen=True)
class Suggestions:
    """Field names are the JSON of `spectune suggest`: see docs/reference.md."""

    repository: str
    room: Room
    context_tokens: int
    heads: list[Head]
    quants: list[Candidate]  # those that would fit whole, largest first
    too_large: list[Candidate]
    downloaded: list[str]
    notes: list[str]


@dataclass(frozen=True)
class Origin:
    repository: str
    quant: str | None = None
    model: Model | None = None  # None where nothing is downloaded yet


def find_origin(given: str) -> Origin:
    if is_hub_name(given):
        repository, quant = split_name(given)
        entry = local_contents(repository, os.environ, with_heads=False).model(quant)
        return Origin(repository, quant, open_model(entry.path) if entry and entry.path else None)
    model = open_model(absolute_path(given))
    if not (found := repository_of(model)):
        raise InputError(
            f"Neither the folder nor the header of {given} names its repository on Hugging Face. "
            "Run `spectune suggest OWNER/REPO`."
        )
    return Origin(split_name(found)[0], model=model)


def suggest(
    origin: Origin, room: Room, context_tokens: int, downloads: Sequence[str], say: Say
) -> Suggestions:
    remote = Remote(origin.repository, os.environ, say)
    contents = remote.contents()
    if origin.quant and not contents.model(origin.quant):
        raise not_in_repository(origin.repository, origin.quant, contents)
    wanted = [_named(origin.repository, contents, name) for name in downloads]
    paths = _paths_here(origin, contents)
    for entry in wanted:
        paths[entry] = paths.get(entry) or str(_download(remote, entry, origin.model))
    downloaded = list(dict.fromkeys(paths[entry] for entry in wanted))

    notes = _notes_on_use(origin.model, downloaded)
    projector = contents.projector(wanted[0]) if wanted and wanted[0] in contents.models else None
    if projector and not any(entry in paths for entry in contents.projectors):
        notes.append(f"For images, the model needs its projector: --download {projector.name}")
    reference = origin.model or _remote_model(remote, contents)
    if not reference and contents.models:
        notes.append("No header could be read, so the needs count the weights alone.")
    need = memory_need(reference, room, context_tokens)
    quants = [
        Candidate(e.name, e.quant, e.size_bytes, need(e.size_bytes), paths.get(e))
        for e in sorted(contents.models, key=lambda entry: -entry.size_bytes)
    ]
    return Suggestions(
        repository=origin.repository,
        room=room,
        context_tokens=context_tokens,
        heads=[
            Head(e.name, kind, e.size_bytes, paths.get(e)) for e, kind in contents.heads.items()
        ],
        quants=[quant for quant in quants if quant.needs_bytes <= room.free_bytes],
        too_large=[quant for quant in quants if quant.needs_bytes > room.free_bytes],
        downloaded=downloaded,
        notes=notes,
    )


def _named(repository: str, contents: Contents, name: str) -> Entry:
    entries = contents.entries
    by_file = [e for e in entries if name == e.name] or [e for e in entries if name == e.file_name]
    if not (entry := next(iter(by_file), None) or (name and contents.model(name))):
        raise not_in_repository(repository, name or "file without a name", contents)
    return entry


def _paths_here(origin: Origin, contents: Contents) -> dict[Entry, str]:
    """The entries that tuning the model would find already, known by their name and size."""
    if origin.model:
        files = [path for path in list_files(origin.model.path, ()).files if os.path.isfile(path)]
        beside = join_shards({path.as_posix(): path.stat().st_size for path in files})
        here = {entry.name: entry.size_bytes for entry in beside}
    else:
        here = {str(e.path): e.size_bytes for e in local_entries(origin.repository, os.environ)}
    by_name = {(PurePosixPath(path).name, size): str(Path(path)) for path, size in here.items()}
    return {
        entry: by_name[name, entry.size_bytes]
        for entry in contents.entries
        for name in (entry.file_name, flat_name(origin.repository, entry.name))
        if (name, entry.size_bytes) in by_name
    }


def _download(remote: Remote, entry: Entry, model: Model | None) -> Path:
    # Ollama deletes the files in its store that it does not know.
    if model is None or ollama_store(model.path):
        return remote.into_cache(entry, hub_caches(os.environ)[0])
    if folder := hub_cache_folder(model.path):
        return remote.into_cache(entry, folder.parent)
    return remote.into_folder(entry, model.path.parent)


def _notes_on_use(model: Model | None, downloaded: Sequence[str]) -> list[str]:
    """Notes on downloaded files that a tune would skip or not find.

    A listing gives only names, so a file's contents can be judged only once it is here.
    """
    if not model or not downloaded:
        return []
    folders = list(dict.fromkeys(map(os.path.dirname, downloaded)))
    notes = [
        f"Tuning will skip {skipped.what}: {skipped.why}."
        for skipped in find_neighbours(model, None, folders).skipped
        if skipped.what in downloaded
    ]
    if ollama_store(model.path):
        notes += [f"Ollama's store is left alone: tune with --models-dir {f}" for f in folders]
    return notes


def _remote_model(remote: Remote, contents: Contents) -> Model | None:
    entry = contents.model(None)
    header = remote.header(entry) if entry else None
    return Model(Path(entry.name), header) if entry and header else None
