"""Saves and loads profiles. Each run adds a numbered revision, so none is ever overwritten."""

import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from tuner.core.command import Command
from tuner.core.errors import InputError
from tuner.core.files import first_problem, read_text
from tuner.core.profile import FORMAT, Profile
from tuner.store.encoding import to_json
from tuner.store.home import private_folder, state_folder, write_privately

_NAME = re.compile(r"\w[\w.+-]{0,99}")
_LOCK_SECONDS = 30
_PROFILE = TypeAdapter(Profile)

OnUnreadable = Callable[[str], None]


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
    """Raises OSError, and then has changed no revision."""
    folder = private_folder("profiles", check_name(profile.name))
    with FileLock(folder / ".lock", timeout=_LOCK_SECONDS):
        number = max((int(path.stem) for path in _revisions(profile.name)), default=0) + 1
        path = folder / f"{number}.json"
        write_privately(path, to_json(profile) + "\n")
    return path


def load_profile(profile: str | os.PathLike[str] | None = None) -> Profile:
    """A saved profile, by name or by file; the latest one if none is given."""
    return _read(_locate(profile))


def list_profiles(on_unreadable: OnUnreadable = lambda why: None) -> list[Profile]:
    """The latest revision of each, by name. One that cannot be read hides no other."""
    latest = {path.parent.name: path for path in _revisions("*")}
    return _read_all(latest.values(), on_unreadable)


def load_history(name: str, on_unreadable: OnUnreadable = lambda why: None) -> list[Profile]:
    """Every revision that can be read, oldest first."""
    return _read_all(_revisions(check_name(name)), on_unreadable)


def first_command(profile: Profile) -> Command:
    """The baseline of the tune from which the profile's retunes descend."""
    retune = profile.provenance and profile.provenance.retune
    return retune.original if retune else profile.baseline


def is_namesake(profile: Profile) -> bool:
    """Whether it is from elsewhere, and only shares its name with a saved profile."""
    saved = [first_command(each).argv for each in load_history(profile.name)]
    return bool(saved) and first_command(profile).argv not in saved


def _read_all(paths: Iterable[Path], on_unreadable: OnUnreadable) -> list[Profile]:
    profiles = []
    for path in paths:
        try:
            profiles.append(_read(path))
        except InputError as error:
            on_unreadable(str(error))
    return profiles


def _read(path: Path) -> Profile:
    text = read_text(path, "profile")
    try:
        document = json.loads(text)
        version = document.get("format") if isinstance(document, dict) else None
        if isinstance(version, int | float) and version > FORMAT:
            raise InputError(
                f"The profile {path} has format {version}, and this spectune reads up to "
                f"{FORMAT}. Upgrade spectune."
            )
        profile = _PROFILE.validate_python(document)
        if not _NAME.fullmatch(profile.name):  # it becomes part of paths
            raise ValueError(f"{profile.name!r} cannot name one")
        for command in (profile.recommended, profile.baseline):
            if not 0 <= command.server_index < len(command.argv):
                raise ValueError("a command names no server")
    except (ValueError, RecursionError) as error:
        problem = first_problem(error) if isinstance(error, ValidationError) else error
        raise InputError(
            f"{path} is not a spectune profile ({problem}). Give another, or tune again."
        ) from error
    return profile


def _locate(profile: str | os.PathLike[str] | None) -> Path:
    if profile is None:
        newest = {path.parent: path for path in _revisions("*")}.values()
        if latest := max(newest, key=lambda path: path.stat().st_mtime_ns, default=None):
            return latest
        raise InputError(f"There is no profile in {state_folder()} yet. Tune a model first.")
    name = os.fspath(profile)
    # The name comes first, so that a script exported under it does not hide the profile.
    if _NAME.fullmatch(name) and (revisions := _revisions(name)):
        return revisions[-1]
    if os.path.isfile(name):
        return Path(name)
    known = ", ".join(sorted({path.parent.name for path in _revisions("*")})) or "none"
    raise InputError(f"No profile or file is named {name}. Saved profiles: {known}.")


def _revisions(name: str) -> list[Path]:
    """By name, and then oldest first."""
    files = (state_folder() / "profiles").glob(f"{name}/*.json")
    numbered = (path for path in files if path.stem.isdecimal())
    return sorted(numbered, key=lambda path: (path.parent.name, int(path.stem)))
