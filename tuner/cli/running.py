"""Runs a tune with its progress on stderr, and prints its answer."""

from collections.abc import Callable

from tuner.cli.answer import show_answer
from tuner.cli.console import open_console, say
from tuner.cli.outlet import FAILED, INTERRUPTED, write_result
from tuner.cli.progress import open_progress
from tuner.core.errors import OutputError
from tuner.core.events import Event, OnEvent, Saved
from tuner.core.interrupts import interrupting_once
from tuner.core.profile import Profile
from tuner.store.encoding import to_json


def run_and_show(work: Callable[[OnEvent], Profile], started: float, *, as_json: bool) -> int:
    names: list[str] = []

    def tell(event: Event) -> None:
        if isinstance(event, Saved):
            names.append(event.known_as)
        progress(event)

    with interrupting_once():
        with open_progress(open_console(stderr=True), started) as progress:
            profile = work(tell)
        is_shown = _show(profile, names[-1] if names else None, as_json=as_json)
    if profile.interrupted:
        return INTERRUPTED
    return 0 if is_shown else FAILED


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
