"""A POSIX shell script that becomes the server."""

import itertools
import os
import shlex
from collections.abc import Iterable

from tuner.core.command import Command
from tuner.core.profile import Profile
from tuner.export.document import Document, heading, text_of
from tuner.llama.grouping import split_argv

ARGUMENTS_NOTE = "Arguments are passed on to llama-server, after the tuned ones."


def render(profile: Profile) -> Document:
    lines = ["#!/bin/sh", *heading(profile, ARGUMENTS_NOTE), *script_lines(profile.recommended)]
    return Document(text_of(lines))


def script_lines(command: Command) -> list[str]:
    lines = [f': "${{{name}:?set it first}}"; export {name}' for name in command.requires]
    lines += [f"unset {name}" for name in command.unset]
    lines += [f"export {name}={_quote(value)}" for name, value in command.env.items()]
    program, groups = split_argv(command)
    parts = [f"exec {_words(program)}", *(_words(group.words) for group in groups), '"$@"']
    return [*lines, " \\\n  ".join(parts)]


def _words(words: Iterable[str]) -> str:
    return " ".join(map(_quote, words))


def _quote(word: str) -> str:
    """Dash has no $'...', so printf makes control characters; it would lose a final newline."""
    pieces = []
    for is_plain, run in itertools.groupby(word, lambda c: c.isprintable() or c == "\n"):
        text = "".join(run)
        octal = "".join(f"\\{byte:03o}" for byte in os.fsencode(text))
        pieces.append(shlex.quote(text) if is_plain else f"\"$(printf '{octal}')\"")
    return "".join(pieces) or "''"
