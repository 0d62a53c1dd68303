"""Writes `--output` files, and never over someone's work."""

import os
from contextlib import suppress
from pathlib import Path

from tuner.core.errors import InputError
from tuner.export.targets import TARGETS
from tuner.store.atomic import replace_file
from tuner.store.exports import Recipe, Written, digest_of, recall, remember


def write_output(path: Path, text: str, *, force: bool, recipe: Recipe | None = None) -> list[str]:
    """Write a file atomically, and return notes. With a recipe, each retune refreshes it."""
    real = Path(os.path.realpath(os.path.expanduser(path)))  # a link stays a link
    data = text.encode(errors="backslashreplace")
    is_executable = recipe is not None and TARGETS[recipe.target].is_executable
    try:
        if real.exists() and not real.is_file():
            raise InputError(f"{path} is not a plain file. Give --output the name of one.")
        if not force and (objection := objection_to(real, data)):
            raise InputError(f"{path} {objection}. Add --force to replace it.")
        replace_file(real, data)
        if is_executable:
            _let_readers_run(real)
    except OSError as error:
        advice = "Give --output another place" if real.parent.is_dir() else "Make its folder first"
        raise InputError(f"Cannot write {path}: {error.strerror}. {advice}.") from error
    try:
        remember(Written(str(real), digest_of(data), recipe))
    except OSError as error:
        return [
            f"The state folder cannot be written ({error.strerror}), so spectune will not know "
            f"{path} as its own, or refresh it. Set SPECTUNE_HOME elsewhere."
        ]
    return []


def objection_to(path: Path, data: bytes) -> str | None:
    """Why replacing the file with `data` could lose someone's work."""
    if not path.exists():
        return None
    written = recall(str(path))
    # Comparing sizes first spares reading a model that was named in error.
    if written is None and path.stat().st_size != len(data):
        return "was not written by spectune"
    if digest_of(path.read_bytes()) in (digest_of(data), written and written.digest):
        return None
    return "has been edited since spectune wrote it" if written else "was not written by spectune"


def _let_readers_run(path: Path) -> None:
    mode = path.stat().st_mode
    with suppress(OSError):  # some file systems have no such bit
        path.chmod(mode | (mode & 0o444) >> 2)
