"""Saves and loads profiles. Each run adds a numbered revision, so none is ever overwritten."""

import json
import os
import re
import tempfile
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from tuner.core.errors import InputError
from tuner.core.files import first_problem, read_text
from tuner.core.profile import FORMAT, Profile
from tuner.store.encoding import to_json
from tuner.store.home import state_folder

_NAME = re.compile(r"\w[\w.+-]{0,99}")


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a profile. Use up to 100 letters, digits, dots and hyphens, "
            "starting with a letter or digit."
        )
    return name


def name_from(*parts: str) -> str:
    return "-".join(re.findall(r"\w[\w.+]*", " ".join(parts)))[:60] or "profile"


def save_profile(profile: Profile) -> Path:
    folder = state_folder() / "profiles" / profile.name
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft = Path(scratch, "draft")
        draft.touch(mode=0o600)
        draft.write_text(to_json(profile) + "\n", encoding="utf-8")
        number = max((int(path.stem) for path in _revisions(folder.name)), default=0) + 1
        return draft.replace(folder / f"{number}.json")


def load_profile(profile: str | os.PathLike[str] | None = None) -> Profile:
    """A saved profile, by name or by file; the latest one if none is given."""
    path = _locate(profile)
    try:
        document = json.loads(read_text(path, "profile"))
        version = document.get("format") if isinstance(document, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise InputError(
                f"The profile {path} has format {version}, and this spectune reads up to "
                f"{FORMAT}. Upgrade spectune."
            )
        return TypeAdapter(Profile).validate_python(document)
    except (ValidationError, json.JSONDecodeError) as error:
        problem = first_problem(error) if isinstance(error, ValidationError) else error
        raise InputError(
            f"{path} is not a spectune profile ({problem}). Give another, or tune again."
        ) from error


def _locate(profile: str | os.PathLike[str] | None) -> Path:
    if profile is None:
        if latest := max(_revisions("*"), key=lambda path: path.stat().st_mtime_ns, default=None):
            return latest
        raise InputError(f"There is no profile in {state_folder()} yet. Tune a model first.")
    name = os.fspath(profile)
    if Path(name).is_file():
        return Path(name)
    if _NAME.fullmatch(name) and (revisions := _revisions(name)):
        return max(revisions, key=lambda path: int(path.stem))
    known = ", ".join(sorted({path.parent.name for path in _revisions("*")})) or "none"
    raise InputError(f"No profile or file is named {name}. Saved profiles: {known}.")


def _revisions(name: str) -> list[Path]:
    files = (state_folder() / "profiles").glob(f"{name}/*.json")
    return [path for path in files if path.stem.isdecimal()]
