"""Runs a tune with its progress on stderr, and prints its answer."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tuner.cli.answer import show_answer
from tuner.cli.console import open_console, say
from tuner.cli.outlet import FAILED, INTERRUPTED, write_result
from tuner.cli.progress import open_progress
from tuner.core.errors import InputError, OutputError
from tuner.core.events import Event, OnEvent, Saved
from tuner.core.interrupts import interrupting_once
from tuner.core.profile import Profile
from tuner.store.encoding import to_json
from tuner.store.profiles import load_profile


def run_and_show(work: Callable[[OnEvent], Profile], started: float, *, as_json: bool) -> int:
    paths: list[Path] = []

    def tell(event: Event) -> None:
        if isinstance(event, Saved):
            paths.append(event.path)
        progress(event)

    with interrupting_once():
        with open_progress(open_console(stderr=True), started) as progress:
            profile = work(tell)
        is_shown = _show(profile, _name_for(profile, paths[-1]) if paths else None, as_json=as_json)
    if profile.interrupted:
        return INTERRUPTED
    return 0 if is_shown else FAILED


def _name_for(profile: Profile, path: Path) -> str:
    """Its name, or its file where the name still stands for an earlier answer."""
    with suppress(InputError):
        if load_profile(profile.name) == load_profile(path):
            return profile.name
    return str(path)


def _show(profile: Profile, saved_as: str | None, *, as_json: bool) -> bool:
    """Print the result, on stderr if stdout cannot take it.

    Return False if stdout failed other than by a closed pipe, since its reader may then be misled.
    """
    try:
        if as_json:
            write_result(to_json(profile) + "\n")
        else:
            show_answer(open_console(), profile, saved_as)
    except BrokenPipeError:
        show_answer(open_console(stderr=True), profile, saved_as)
    except OutputError as error:
        console = open_console(stderr=True)
        show_answer(console, profile, saved_as)
        say(console, f"spectune: {error}", "red")
        return False
    return True
