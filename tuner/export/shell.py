"""Writes a command for a POSIX shell. Whatever a path holds, it stays one word of text."""

import os
import shlex
from collections.abc import Iterable

from tuner.core.command import Command


def shell_words(words: Iterable[str]) -> str:
    return " ".join(map(_quote, words))


def shell_command(command: Command) -> str:
    """One line. It fails before starting anything if a required secret is not set."""
    words = [f'{name}="${{{name}:?set it first}}"' for name in command.requires]
    words += [f"{name}={_quote(value)}" for name, value in command.env.items()]
    argv = list(command.argv)
    if command.unset:
        if "=" in argv[0]:  # env would take it for an assignment
            argv[:0] = ["sh", "-c", 'exec "$0" "$@"']
        argv[:0] = ["env", *(word for name in command.unset for word in ("-u", name))]
    return " ".join([*words, shell_words(argv)])


def _quote(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # Printed raw, a control character would act on the terminal and not survive a paste.
    return "$'" + "".join(f"\\{byte:03o}" for byte in os.fsencode(word)) + "'"
