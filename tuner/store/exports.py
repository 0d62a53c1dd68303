"""Remembers each file that `--output` wrote: what was put in it, and how to write it again."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter

from tuner.core.command import Command
from tuner.store.home import private_folder, state_folder, write_privately


@dataclass(frozen=True)
class Recipe:
    """What `export` was asked for."""

    profile: str | None  # the name whose retunes refresh the file
    target: str
    pick: str | None = None
    without_key: bool = False
    command: Command | None = None  # the one that the file holds
    first_command: Command | None = None  # the user's own, from which that one was tuned


@dataclass(frozen=True)
class Written:
    path: str
    digest: str
    recipe: Recipe | None  # None for a file that no retune refreshes, such as a report


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def remember(written: Written) -> None:
    private_folder("exports")
    write_privately(_record_of(written.path), json.dumps(asdict(written)))


def recall(path: str) -> Written | None:
    return _read(_record_of(path))


def forget(path: str) -> None:
    _record_of(path).unlink(missing_ok=True)


def exports_of(name: str) -> list[tuple[Path, Recipe]]:
    """The files that follow the profile of this name."""
    records = filter(None, map(_read, (state_folder() / "exports").glob("*.json")))
    found = {Path(r.path): r.recipe for r in records if r.recipe and r.recipe.profile == name}
    return sorted(found.items())


def _record_of(path: str) -> Path:
    """One record for each file, so that exports made at the same time need no lock."""
    return state_folder() / "exports" / f"{digest_of(os.fsencode(path))[:32]}.json"


def _read(record: Path) -> Written | None:
    try:
        return TypeAdapter(Written).validate_python(json.loads(record.read_bytes()))
    except (OSError, ValueError):
        return None
