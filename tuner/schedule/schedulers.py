"""Installs, lists and removes scheduled retunes in whichever scheduler the machine has.

A profile has at most one entry, in one scheduler.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from tuner.core.errors import InputError, SpectuneError
from tuner.schedule import cron, launchd, systemd, windows
from tuner.schedule.job import Job
from tuner.schedule.system import keep_private


class Scheduler(Protocol):
    """A scheduler's module.

    An entry maps each place that holds part of it, such as a file, to text.
    """

    def is_available(self) -> bool: ...
    def entry(self, job: Job) -> dict[str, str]: ...
    def installed(self, name: str) -> dict[str, str]: ...
    def install(self, job: Job) -> list[str]: ...
    def remove(self, name: str) -> None: ...


# In order of preference: all but cron make up for a run that was missed.
_SCHEDULERS: dict[str, Scheduler] = {
    "launchd": launchd,
    "windows": windows,
    "systemd": systemd,
    "cron": cron,
}


def entry(job: Job, using: str | None) -> dict[str, str]:
    """What `install` would write. A machine with no scheduler gets a crontab line."""
    return _candidates(using)[using or _first_available(None) or "cron"].entry(job)


def install(job: Job, using: str | None) -> tuple[str, list[str]]:
    """The scheduler that now has the job, and notes."""
    if (kind := _first_available(using)) is None:
        wanted = using or "systemd user session, launchd, cron or Task Scheduler"
        raise InputError(
            f"This machine has no {wanted} that you can use. "
            "Install cron, or take the command from `spectune schedule --print`."
        )
    with _file_errors():
        notes = _SCHEDULERS[kind].install(job)
    for other in _SCHEDULERS.keys() - {kind}:
        try:
            if remove(job.name, other):
                notes.append(f"Its earlier entry in {other} is removed.")
        except SpectuneError as error:
            notes.append(f"An earlier entry in {other} may remain. {error}")
    return kind, notes


def installed(names: Iterable[str], using: str | None) -> dict[str, str]:
    entries: dict[str, str] = {}
    with _file_errors():
        for name in names:
            for scheduler in _candidates(using).values():
                for place, text in scheduler.installed(name).items():
                    entries[place] = entries.get(place, "") + text
    return entries


def make_private(name: str) -> None:
    """Close the files of a profile's entry to other users, however they were written."""
    with suppress(SpectuneError):
        keep_private(Path(place) for place in installed([name], None) if os.path.isabs(place))


def remove(name: str, using: str | None) -> bool:
    """Removes the profile's entry, and returns whether there was one."""
    with _file_errors():
        holders = [each for each in _candidates(using).values() if each.installed(name)]
        for scheduler in holders:
            scheduler.remove(name)
    return bool(holders)


def _candidates(using: str | None) -> dict[str, Scheduler]:
    if using is None:
        return _SCHEDULERS
    if using not in _SCHEDULERS:
        raise InputError(f"--using is {using!r}. Give one of {', '.join(_SCHEDULERS)}.")
    return {using: _SCHEDULERS[using]}


def _first_available(using: str | None) -> str | None:
    return next((kind for kind, each in _candidates(using).items() if each.is_available()), None)


@contextmanager
def _file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SpectuneError(
            f"Cannot change {error.filename}: {error.strerror}. Correct that, and run again."
        ) from error
