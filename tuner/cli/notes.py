"""Warnings beside a command's result."""

from collections.abc import Iterable

from tuner.cli.console import open_console, say


def warn(notes: Iterable[str]) -> None:
    console = open_console(stderr=True)
    for note in notes:
        say(console, note, "yellow")
