"""Turns a command line into a call. Only the command that it names is imported."""

import difflib
import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from cyclopts import App, CycloptsError, Parameter
from cyclopts.exceptions import UnusedCliTokensError
from cyclopts.help import DefaultFormatter, PanelSpec
from rich import box

from tuner.cli import commands, tune
from tuner.cli.commands import command_names
from tuner.cli.console import open_console
from tuner.core.errors import InputError

Function = Callable[..., Any]
_HELP_WIDTH = 80
_HINTS = {"tune": "MODEL.gguf", "version": "--version"}  # words that people take for commands


def load_command(name: str) -> Function:
    command: Function = importlib.import_module(f"{commands.__name__}.{name}").command
    return command


def make_app(default: Function, named: Mapping[str, Function]) -> App:
    console = open_console()
    console.width = min(console.width, _HELP_WIDTH)
    app = App(
        name="spectune",
        console=console,
        default_parameter=Parameter(negative=()),
        version="",  # app.py answers --version; the flag is here to be completed
        help_formatter=DefaultFormatter(panel_spec=PanelSpec(box=box.SIMPLE, padding=(0, 0))),
    )
    app.default(default)
    app.usage = "Usage: spectune [MODEL] [OPTIONS] [-- LLAMA-SERVER FLAGS] | COMMAND\n"
    for name, command in named.items():
        app.command(command, name=name, version_flags=())
    return app


def parse(name: str | None, words: Sequence[str], pinned: Sequence[str]) -> Callable[[], Any]:
    """Return the call that a command line asks for.

    `name` is the subcommand that `words` start with, if any, and `pinned` is what followed `--`.
    """
    if name is None and words and not any(word.startswith("--from") for word in words):
        _refuse_mistyped(words[0])
    app = make_app(tune.command, {name: load_command(name)} if name else {})
    try:
        command, bound, unparsed = app.parse_args(words, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        advice = "`spectune --help`; llama-server's own flags go after `--`"
        problem = str(error)
        if any(word.startswith("'") and not word.endswith("'") for word in words):
            problem += " In cmd, put a command in double quotes, since single ones do not group."
        if isinstance(error, UnusedCliTokensError):
            problem = f"`{' '.join(error.unused_tokens or ())}` is one argument too many."
        raise InputError(
            f"{problem} See {f'`spectune {name} --help`' if name else advice}."
        ) from error
    if "pinned" in unparsed:
        return partial(command, *bound.args, **bound.kwargs, pinned=tuple(pinned))
    if pinned and not {"--help", "-h"} & set(words):
        raise InputError(f"`spectune {name}` takes nothing after `--`. Remove {pinned[0]}.")
    return partial(command, *bound.args, **bound.kwargs)


def _refuse_mistyped(word: str) -> None:
    """Refuse a word that looks like a mistyped subcommand, rather than call it a missing model."""
    if not word.isalpha() or os.path.lexists(word):
        return
    known = [*command_names(), *_HINTS]
    if close := difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.7):
        raise InputError(
            f"{word} is neither a command nor a file. "
            f"Did you mean `spectune {_HINTS.get(close[0], close[0])}`?"
        )
