"""Prints lines and tables, so that no markup or control character in a user's text takes effect."""

import sys
from collections.abc import Iterable
from typing import TextIO, cast

from rich import box
from rich.console import Console
from rich.table import Table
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
    """Print one line, left for the terminal to wrap so that it can be copied whole."""
    console.print(literal(text, style), soft_wrap=True)


def hanging(lead: Text, text: Text) -> Table:
    """Lay out `text` with a hanging indent: wrapped between words, in a column beside `lead`."""
    grid = Table.grid()
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    grid.add_row(lead, text)
    return grid


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Raise the error for the caller to handle, where Rich would exit."""
        raise BrokenPipeError


def warn(notes: Iterable[str]) -> None:
    console = open_console(stderr=True)
    for note in notes:
        say(console, note, "yellow")


def figure_table(console: Console, *headings: str) -> Table:
    """Make an empty table in which the column "config" holds text, and the others figures.

    The last word of a figure's heading, usually its unit, goes on a second line.
    """
    table = Table(
        box=box.SIMPLE_HEAD if console.is_terminal else None,
        show_edge=False,
        pad_edge=False,
        padding=(0, 0 if console.is_terminal and console.width < 100 else 1),
    )
    for heading in headings:
        if heading == "config":
            table.add_column(heading, overflow="fold")
        else:
            table.add_column("\n".join(heading.rsplit(" ", 1)), justify="right", no_wrap=True)
    return table
