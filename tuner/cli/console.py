"""Printing that keeps users' text as text: no markup or control character in it acts."""

import sys
from typing import TextIO, cast

from rich.console import Console
from rich.text import Text

from tuner.cli.outlet import Outlet
from tuner.core.wording import printable

_PLAIN_WIDTH = 160


def open_console(*, stderr: bool = False) -> Console:
    outlet = Outlet(sys.stderr, is_result=False) if stderr else Outlet(sys.stdout, is_result=True)
    console = _Console(file=cast(TextIO, outlet), markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PLAIN_WIDTH
    return console


def literal(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def say(console: Console, text: str, style: str = "") -> None:
    """One line, left for the terminal to wrap so that it can be copied whole."""
    console.print(literal(text, style), soft_wrap=True)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit here."""
        raise BrokenPipeError
