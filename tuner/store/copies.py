"""Private copies of a profile's workload sample and search space, for when the files move."""

import dataclasses
import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from tuner.core.provenance import digest_of
from tuner.store.home import private_folder, state_folder, write_privately
from tuner.workload.loading import Workload

_FOLDER = "copies"


def workload_text(workload: Workload) -> str:
    return json.dumps(dataclasses.asdict(workload))


def save_copies(profile_name: str, texts: Collection[str]) -> None:
    """Saves each text in a file that is named by its digest. Raises OSError."""
    folder = private_folder(_FOLDER, profile_name)
    for text in texts:
        write_privately(folder / digest_of(text), text)


def drop_copies(profile_name: str, *, but: Collection[str | None]) -> None:
    """Deletes all other copies, so that only prompts that the latest revision needs are kept."""
    for path in _copies(profile_name):
        if path.name not in but:
            with suppress(OSError):
                path.unlink()


def find_copy(profile_name: str, digest: str | None) -> Path | None:
    return next((path for path in _copies(profile_name) if path.name == digest), None)


def load_workload_copy(profile_name: str, digest: str | None) -> Workload | None:
    with suppress(OSError, ValueError):
        if path := find_copy(profile_name, digest):
            return TypeAdapter(Workload).validate_python(json.loads(path.read_bytes()))
    return None


def _copies(profile_name: str) -> list[Path]:
    return list((state_folder() / _FOLDER / profile_name).glob("*"))
