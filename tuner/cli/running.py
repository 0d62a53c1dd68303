"""Runs a tune with its progress on stderr, and prints its answer."""

from collections.abc import Callable

from tuner.cli.answer import show_answer
from tuner.cli.console import open_console, say
from tuner.cli.outlet import FAILED, INTERRUPTED, write_result
from tuner.cli.progress import open_progress
from tuner.core.errors import OutputError
from tuner.core.events import OnEvent
from tuner.core.interrupts import interrupting_once
from tuner.core.profile import Profile
from tuner.store.encoding import to_json


def run_and_show(work: Callable[[OnEvent], Profile], started: float, *, as_json: bool) -> int:
    with interrupting_once():
        with open_progress(open_console(stderr=True), started) as progress:
            profile = work(progress)
        is_shown = _show(profile, as_json=as_json)
    if profile.interrupted:
        return INTERRUPTED
    return 0 if is_shown else FAILED


def _show(profile: Profile, *, as_json: bool) -> bool:
    """Print the result, on stderr if stdout cannot take it.

    Return False if stdout failed other than by a closed pipe, since its reader may then be misled.
    """
    try:
        if as_json:
            write_result(to_json(profile) + "\n")
        else:
            show_answer(open_console(), profile)
    except BrokenPipeError:
        show_answer(open_console(stderr=True), profile)
    except OutputError as error:
        console = open_console(stderr=True)
        show_answer(console, profile)
        say(console, f"spectune: {error}", "red")
        return False
    return True
