"""Remembers each file that `--output` wrote: what was put in it, and how to write it again."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from tuner.core.command import Command
from tuner.store.home import private_folder, state_folder, write_privately


@dataclass(frozen=True)
class Recipe:
    """What `export` was asked for."""

    profile: str | None  # the name of the profile whose retunes refresh the file
    target: str
    pick: str | None = None
    without_key: bool = False
    command: Command | None = None  # the one that the file holds
    first_command: Command | None = None  # the user's own, from which that one was tuned
    entry: str | None = None  # with `--update`, the one entry of the file that is spectune's


@dataclass(frozen=True)
class Written:
    path: str
    digest: str  # of the file, or of the recipe's entry
    recipe: Recipe | None  # None for a file that no retune refreshes, such as a report
    # The whole file's successive digests, as `--update` changed it.
    states: list[str] = field(default_factory=list)


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def remember(written: Written) -> None:
    private_folder("exports")
    entry = written.recipe.entry if written.recipe else None
    write_privately(_record_of(written.path, entry), json.dumps(asdict(written)))


def recall(path: str, entry: str | None = None) -> Written | None:
    return _read(_record_of(path, entry))


def forget(path: str, entry: str | None = None) -> None:
    _record_of(path, entry).unlink(missing_ok=True)


def exports_of(name: str) -> list[tuple[Path, Recipe]]:
    """The exported files that a retune of this profile refreshes, each with its recipe."""
    found = [(Path(r.path), r.recipe) for r in _records() if r.recipe and r.recipe.profile == name]
    return sorted(found, key=lambda each: each[0])


def updates_of(path: str) -> list[Written]:
    return [each for each in _records() if each.path == path and each.states]


def _records() -> list[Written]:
    return list(filter(None, map(_read, (state_folder() / "exports").glob("*.json"))))


def _record_of(path: str, entry: str | None) -> Path:
    """One record for each file or entry, so that exports made at the same time need no lock."""
    key = os.fsencode(path if entry is None else f"{path}\0{entry}")
    return state_folder() / "exports" / f"{digest_of(key)[:32]}.json"


def _read(record: Path) -> Written | None:
    try:
        return TypeAdapter(Written).validate_python(json.loads(record.read_bytes()))
    except (OSError, ValueError):
        return None
