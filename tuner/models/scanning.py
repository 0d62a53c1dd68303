"""Lists the GGUF files near a model, whatever they are called."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tuner.core.errors import InputError
from tuner.core.files import absolute_path
from tuner.core.profile import Skipped
from tuner.core.wishes import StrPath
from tuner.models.header import MAGIC
from tuner.models.layouts import hub_cache_folder, is_unfinished, repository_folder

MAX_ENTRIES = 100_000  # under one folder
_PASSED_OVER = (".git", ".no_exist", ".Trash", "$RECYCLE.BIN")

Identity = tuple[int, int] | str


@dataclass
class Listing:
    files: list[Path] = field(default_factory=list)  # nearest first; links are not resolved
    skipped: list[Skipped] = field(default_factory=list)


def list_files(model: Path, folders: Sequence[StrPath]) -> Listing:
    """Lists the GGUF files beside `model`, in its downloaded repository, and under `folders`.

    The model's own folder is not searched recursively, since it may be a home folder.
    """
    trees = [repository_folder(model), *map(_checked, folders)]
    listing = Listing()
    paths = [] if _is_hub_blob(model) else list(_walk(model.parent, listing, descend=False))
    paths += [path for tree in trees if tree for path in _walk(tree, listing, descend=True)]
    for path in dict.fromkeys(paths):
        if is_unfinished(path):
            if ".gguf" in path.name.lower() or _is_gguf(path):
                listing.skipped.append(Skipped(str(path), "its download has not finished"))
        elif not _is_hub_blob(path) and (path.suffix.lower() == ".gguf" or _is_gguf(path)):
            listing.files.append(path)
    return listing


def identity(path: Path) -> Identity:
    """A key that is the same for every link to one file or folder."""
    try:
        status = path.stat()
    except OSError:
        return str(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def _checked(given: StrPath) -> Path:
    folder = absolute_path(given)
    if not os.path.isdir(folder):
        problem = "is not a folder" if os.path.exists(folder) else "does not exist"
        raise InputError(f"--models-dir {given} {problem}. Give a folder that holds GGUF files.")
    return folder


def _walk(top: Path, listing: Listing, *, descend: bool) -> Iterator[Path]:
    waiting, visited, room = deque([top]), {identity(top)}, MAX_ENTRIES
    while waiting:
        folder = waiting.popleft()
        try:
            # A file comes before the links to it, so that it is the one that is named.
            paths = sorted(folder.iterdir(), key=lambda path: (os.path.islink(path), path.name))
        except OSError as error:
            listing.skipped.append(Skipped(str(folder), f"it cannot be read ({error.strerror})"))
            continue
        for path in paths[:room]:
            if not os.path.isdir(path):
                yield path
            elif descend and not path.name.startswith(_PASSED_OVER):
                waiting += [] if identity(path) in visited else [path]
                visited.add(identity(path))
        if (room := room - len(paths)) < 0:
            why = f"only its first {MAX_ENTRIES:,} entries were searched; name a smaller folder"
            listing.skipped.append(Skipped(str(top), why))
            return


def _is_hub_blob(path: Path) -> bool:
    """Whether this is a blob in a Hugging Face cache.

    Blobs are reached through their snapshot's links instead, whose names tie shards together.
    """
    return path.parent.name == "blobs" and hub_cache_folder(path) == path.parent.parent


def _is_gguf(path: Path) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False
