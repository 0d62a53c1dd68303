"""Runs a tune with its progress on stderr, and prints its answer."""

import sys
from collections.abc import Callable

from tuner.cli.answer import show_answer
from tuner.cli.console import open_console
from tuner.cli.progress import open_progress
from tuner.cli.statuses import INTERRUPTED
from tuner.core.events import OnEvent
from tuner.core.profile import Profile
from tuner.store.encoding import to_json


def run_and_show(work: Callable[[OnEvent], Profile], started: float, *, as_json: bool) -> int:
    with open_progress(open_console(stderr=True), started) as progress:
        profile = work(progress)
    if as_json:
        sys.stdout.write(to_json(profile) + "\n")
    else:
        show_answer(open_console(), profile)
    return INTERRUPTED if profile.interrupted else 0
