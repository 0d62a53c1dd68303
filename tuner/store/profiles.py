"""Saves and loads profiles, which are the results of tunes.

Each run adds a numbered revision under the profile's name, so none is ever overwritten.
"""

import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from pydantic import ValidationError

from tuner.core.command import Command, is_same_command
from tuner.core.errors import InputError
from tuner.core.files import first_problem, read_text
from tuner.core.profile import FORMAT, Profile, Verdict
from tuner.store.encoding import from_document, to_json
from tuner.store.exports import exports_of
from tuner.store.home import private_folder, state_folder, write_privately

_NAME = re.compile(r"\w[\w.+-]{0,99}")
_LOCK_SECONDS = 30

_Source = TypeVar("_Source")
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
    """Saves the profile as a new revision. If it raises OSError, no revision has changed."""
    folder = private_folder("profiles", check_name(profile.name))
    with FileLock(folder / ".lock", timeout=_LOCK_SECONDS):
        number = max((int(path.stem) for path in _revisions(profile.name)), default=0) + 1
        path = folder / f"{number}.json"
        write_privately(path, to_json(profile) + "\n")
    return path


def load_profile(profile: str | os.PathLike[str] | None = None) -> Profile:
    """A saved profile, by name or by file; the latest one if none is given.

    A finished run is preferred to a later, interrupted one of the same name or, when no profile is
    given, of the same model.
    """
    if profile is None:
        return _latest()
    name = os.fspath(profile)
    # The name comes first, so that a script exported under it does not hide the profile.
    if _NAME.fullmatch(name) and _revisions(name):
        return _current(name)
    if os.path.isfile(name):
        return _read(Path(name))
    known = ", ".join(sorted(_names())) or "none"
    raise InputError(f"No profile or file is named {name}. Saved profiles: {known}.")


def load_for_retuning(profile: str | os.PathLike[str] | None = None) -> Profile:
    """Like `load_profile`, but by default prefers a profile that has exported files.

    So a later experiment with the same model does not hide the profile that is in use.
    """
    if profile is not None:
        return load_profile(profile)
    if _is_exported(latest := _latest()):
        return latest
    return next(filter(_is_exported, _of_the_same_model(latest)), latest)


def left_open(profile: Profile) -> Profile | None:
    """The unconfirmed run that a retune of this profile would continue, or None.

    For a name's current profile, that is the last finished revision; for any other, the profile
    itself.
    """
    finished = [each for each in load_history(profile.name) if not each.interrupted]
    last = finished[-1] if finished and profile == _current(profile.name) else profile
    return last if last.verdict is Verdict.UNCONFIRMED and not last.interrupted else None


def free_name(name: str, is_ours: Callable[[Sequence[Profile]], bool]) -> str:
    """Returns `name`, or `name-2` and so on: the first that is unused or that `is_ours` accepts.

    `is_ours` gets those revisions of a name that descend from the same command as its current one.
    """
    for candidate in itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2))):
        if not _revisions(candidate):
            break
        with suppress(InputError):
            first, history = first_command(_current(candidate)), load_history(candidate)
            if is_ours([each for each in history if is_same_command(first_command(each), first)]):
                break
    return candidate


def list_profiles(on_unreadable: OnUnreadable = lambda why: None) -> list[Profile]:
    """The current revision of each profile, sorted by name. Unreadable ones are skipped."""
    return _read_all(_current, sorted(_names()), on_unreadable)


def load_history(name: str, on_unreadable: OnUnreadable = lambda why: None) -> list[Profile]:
    """Every revision that can be read, oldest first."""
    return _read_all(_read, _revisions(check_name(name)), on_unreadable)


def first_command(profile: Profile) -> Command:
    """The baseline of the tune from which the profile's retunes descend."""
    retune = profile.provenance.retune
    return retune.original if retune else profile.baseline


def is_namesake(profile: Profile) -> bool:
    """Whether the profile has a saved profile's name, but was tuned from a different command."""
    saved = [first_command(each) for each in load_history(profile.name)]
    return bool(saved) and not any(is_same_command(first_command(profile), each) for each in saved)


def _current(name: str) -> Profile:
    """The revision that a name stands for: the last finished run, or else the last run.

    A tune that ends `unconfirmed` gives way to an earlier gain for the same command and workload.
    """
    newest = _read(_revisions(name)[-1])
    if not (newest.interrupted or is_unconfirmed_tune(newest)):
        return newest
    finished = [each for each in reversed(load_history(name)) if not each.interrupted]
    last = next(iter(finished), newest)
    settled = next((each for each in finished if not is_unconfirmed_tune(each)), last)
    first = first_command(settled)
    is_alike = settled.workload.digest == last.workload.digest and is_same_command(
        first, first_command(last)
    )
    return settled if is_alike and settled.recommended.config != first.config else last


def is_unconfirmed_tune(profile: Profile) -> bool:
    """Whether this is a tune that ended unconfirmed, or a retune that continued one and did too."""
    retune = profile.provenance.retune
    is_a_tune = not retune or (retune.starts_from_the_original and not retune.changes)
    return profile.verdict is Verdict.UNCONFIRMED and is_a_tune


def _is_exported(profile: Profile) -> bool:
    return any(path.exists() for path, _ in exports_of(profile.name))


def _latest() -> Profile:
    if not (names := _names()):
        raise InputError(f"There is no profile in {state_folder()} yet. Tune a model first.")
    latest = _current(names[0])
    others = _of_the_same_model(latest) if latest.interrupted else []
    return next((each for each in others if not each.interrupted), latest)


def _of_the_same_model(profile: Profile) -> list[Profile]:
    """The current profiles that were tuned from the same model file, the latest first."""
    model = first_command(profile).config.model
    saved = _read_all(_current, _names(), lambda why: None)
    return [each for each in saved if first_command(each).config.model == model]


def _read_all(
    read: Callable[[_Source], Profile], sources: Iterable[_Source], on_unreadable: OnUnreadable
) -> list[Profile]:
    profiles = []
    for source in sources:
        try:
            profiles.append(read(source))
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
        profile = from_document(document)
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


def _names() -> list[str]:
    """The names of all profiles, the most recently saved first."""
    newest = {path.parent.name: path for path in _revisions("*")}
    return sorted(newest, key=lambda name: newest[name].stat().st_mtime_ns, reverse=True)


def _revisions(name: str) -> list[Path]:
    """The revision files of `name`, which may be a glob, sorted by name and then oldest first."""
    files = (state_folder() / "profiles").glob(f"{name}/*.json")
    numbered = (path for path in files if path.stem.isdecimal())
    return sorted(numbered, key=lambda path: (path.parent.name, int(path.stem)))
