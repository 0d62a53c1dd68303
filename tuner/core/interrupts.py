"""Makes Ctrl-C, SIGTERM and a closed terminal stop a run once, and never in mid-save."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tuner import system

_REQUESTS_TO_STOP = ("SIGINT", "SIGTERM", "SIGHUP")
_TIDYING_SECONDS = 10
_RETRY_SECONDS = 0.02


@contextmanager
def interrupting_once() -> Iterator[None]:
    """Raises KeyboardInterrupt for a signal to stop, and ignores more for a few seconds after.

    A closing terminal signals twice, and the second signal must not cut short saving the answer.
    Python drops an exception that is raised in a finalizer or a weakref callback, so a signal that
    lands in one is sent again.
    """
    deaf_until, received = 0.0, 0
    usual_hook = sys.unraisablehook

    def interrupt(number: int, _: object) -> None:
        nonlocal deaf_until, received
        if time.monotonic() >= deaf_until:
            deaf_until, received = time.monotonic() + _TIDYING_SECONDS, number
            raise KeyboardInterrupt

    def send_again() -> None:
        nonlocal deaf_until
        deaf_until = 0
        system.signal_main_thread(received)

    def on_dropped(dropped: Any) -> None:
        if received and dropped.exc_type is KeyboardInterrupt:
            threading.Timer(_RETRY_SECONDS, send_again).start()
        else:
            usual_hook(dropped)

    with _handling(interrupt, instead_of=lambda usual: usual is signal.default_int_handler):
        sys.unraisablehook = on_dropped
        try:
            yield
        finally:
            sys.unraisablehook = usual_hook


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A request to stop takes effect only once the block has ended."""
    waiting: list[int] = []
    with _handling(lambda number, _: waiting.append(number), instead_of=callable):
        yield
    for number in waiting[:1]:
        signal.raise_signal(number)


@contextmanager
def _handling(
    handler: Callable[[int, Any], None], instead_of: Callable[[object], bool]
) -> Iterator[None]:
    with ExitStack() as stack:
        is_main = threading.current_thread() is threading.main_thread()
        for name in _REQUESTS_TO_STOP if is_main else ():
            number = getattr(signal, name, None)
            if number and instead_of(signal.getsignal(number)):
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
