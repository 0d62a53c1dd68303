"""Writes `--output` files, refusing or backing up any that holds someone's work.

A `Recipe` records what an export was asked for, so that a retune can write the file again. A report
has none.
"""

import itertools
import os
import shutil
from contextlib import suppress
from pathlib import Path

from tuner.core.command import is_same_command
from tuner.core.errors import InputError
from tuner.export.harmless import holds_private_text
from tuner.export.targets import TARGETS
from tuner.store.exports import Recipe, Written, digest_of, recall, remember
from tuner.store.home import replace_file


def write_output(path: Path, text: str, *, force: bool, recipe: Recipe | None = None) -> list[str]:
    """Write a file atomically, and return notes for the user.

    If `recipe` names a profile, each retune of that profile will refresh the file.
    """
    real = Path(os.path.realpath(os.path.expanduser(path)))  # a link stays a link
    data, notes = text.encode(errors="backslashreplace"), []
    is_private = bool(recipe and recipe.command and holds_private_text(recipe.command))
    try:
        if real.exists() and not real.is_file():
            raise InputError(f"{path} is not a plain file. Give --output the name of one.")
        objection = objection_to(real, data, recipe)
        if objection and not force:
            raise InputError(f"{path} {objection}. {advice_on_replacing(recipe)}")
        if objection or _holds_another_command(real, data, recipe):
            notes.append(f"What {path} held is kept in {_back_up(real)}.")
        replace_file(real, data, 0o600 if is_private else 0o666)
        if recipe and TARGETS[recipe.target].is_executable:
            _let_readers_run(real)
    except OSError as error:
        advice = "Give --output another place" if real.parent.is_dir() else "Make its folder first"
        raise InputError(f"Cannot write {path}: {error.strerror}. {advice}.") from error
    try:
        remember(Written(str(real), digest_of(data), recipe))
    except OSError as error:
        notes.append(
            f"The state folder cannot be written ({error.strerror}), so spectune will not know "
            f"{path} as its own, or refresh it. Set SPECTUNE_HOME elsewhere."
        )
    return notes


def objection_to(path: Path, data: bytes, recipe: Recipe | None) -> str | None:
    """Say why replacing the file with `data` could lose someone's work, or return None."""
    if not path.exists() or _holds(path, data):
        return None
    if (written := recall(str(path))) is None:
        return "was not written by spectune"
    if digest_of(path.read_bytes()) != written.digest:
        return "has been edited since spectune wrote it"
    if _kind(written.recipe) != _kind(recipe):
        return f"holds {_kind(written.recipe)}, and this is {_kind(recipe)}"
    return None


def advice_on_replacing(recipe: Recipe | None) -> str:
    if recipe and TARGETS[recipe.target].lists_models:
        return (
            "Replacing it would remove its other models and settings. Add --update to change only "
            "this model's entry, or export to another file."
        )
    return "Give --output another file, or add --force to replace this one and keep a backup."


def _kind(recipe: Recipe | None) -> str:
    return f"an export to {recipe.target}" if recipe else "a report"


def _holds(path: Path, data: bytes) -> bool:
    """Whether the file holds `data`.

    Sizes are compared first, in case a model was named in error.
    """
    return path.stat().st_size == len(data) and path.read_bytes() == data


def _holds_another_command(path: Path, data: bytes, recipe: Recipe | None) -> bool:
    """Whether the file is an export that was tuned from a different command of the user's."""
    written = recall(str(path)) if path.exists() and not _holds(path, data) else None
    if not (recipe and written and (old := written.recipe)):
        return False
    if old.first_command and recipe.first_command:
        return not is_same_command(old.first_command, recipe.first_command)
    return old.profile != recipe.profile


def free_backup_name(path: Path) -> Path:
    names = (f"{path}.bak{number if number > 1 else ''}" for number in itertools.count(1))
    return Path(next(name for name in names if not os.path.lexists(name)))


def _back_up(path: Path) -> Path:
    backup = free_backup_name(path)
    try:
        os.link(path, backup)
    except OSError:  # some file systems have no hard links
        shutil.copy2(path, backup)
    return backup


def _let_readers_run(path: Path) -> None:
    mode = path.stat().st_mode
    with suppress(OSError):  # some file systems have no such bit
        path.chmod(mode | (mode & 0o444) >> 2)
