"""Printing that keeps users' text as text: no markup or control character in it acts."""

from rich.console import Console
from rich.text import Text

_PLAIN_WIDTH = 160


def open_console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PLAIN_WIDTH
    return console


def literal(text: str, style: str = "") -> Text:
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text), style)


def say(console: Console, text: str, style: str = "") -> None:
    """One line, left for the terminal to wrap so that it can be copied whole."""
    console.print(literal(text, style), soft_wrap=True)
