"""Runs a tune with its progress on stderr, and prints its answer."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from tuner.cli.answer import show_answer
from tuner.cli.console import open_console, say
from tuner.cli.outlet import write_result
from tuner.cli.progress import open_progress
from tuner.cli.statuses import FAILED, INTERRUPTED
from tuner.core.errors import OutputError
from tuner.core.events import OnEvent
from tuner.core.profile import Profile
from tuner.store.encoding import to_json

_REQUESTS_TO_STOP = ("SIGINT", "SIGTERM", "SIGHUP")
_TIDYING_SECONDS = 10


def run_and_show(work: Callable[[OnEvent], Profile], started: float, *, as_json: bool) -> int:
    with _interrupting_once():
        with open_progress(open_console(stderr=True), started) as progress:
            profile = work(progress)
        is_shown = _show(profile, as_json=as_json)
    if profile.interrupted:
        return INTERRUPTED
    return 0 if is_shown else FAILED


def _show(profile: Profile, *, as_json: bool) -> bool:
    """An answer that stdout cannot take goes to stderr. False if a reader may be misled."""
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


@contextmanager
def _interrupting_once() -> Iterator[None]:
    """A closing terminal signals twice, and the second must not cut short saving the answer."""
    deaf_until = 0.0

    def interrupt(*_: object) -> None:
        nonlocal deaf_until
        if time.monotonic() >= deaf_until:
            deaf_until = time.monotonic() + _TIDYING_SECONDS
            raise KeyboardInterrupt

    with ExitStack() as stack:
        is_main = threading.current_thread() is threading.main_thread()
        for name in _REQUESTS_TO_STOP if is_main else ():
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) is signal.default_int_handler:
                stack.callback(signal.signal, number, signal.signal(number, interrupt))
        yield
