"""Splits a pasted POSIX command into its parts. Nothing here runs or expands anything."""

import os
import re
import shlex
from dataclasses import dataclass, field

from tuner.core.errors import InputError

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
# As spectune prints it, so that an answer can be given back as the next baseline.
_REQUIRED_SECRET = re.compile(r'\b(LLAMA_API_KEY|HF_TOKEN)="\$\{\1:\?[^}]*\}"')
_PIECE = re.compile(
    r"""(?P<dropped>\\\n|(?<!\S)\#[^\n]*)|\\.|'[^']*'|(?P<quoted>"(?:\\.|[^"\\])*")"""
    r"""|(?P<special>\$\([^)]*\)?|\$\{[^}]*\}?|\$[\w']+|`[^`]*`?|[|;&<>()]+)""",
    re.DOTALL,
)
_EXPANSION = re.compile(r"\\.|(\$\([^)]*\)?|\$\{[^}]*\}?|\$\w+|`[^`]*`?)", re.DOTALL)


@dataclass(frozen=True)
class TypedCommand:
    variables: dict[str, str] = field(default_factory=dict)
    program: str | None = None
    words: tuple[str, ...] = ()


def split_command(text: str) -> TypedCommand:
    unreadable: list[str] = []

    def tidy(piece: re.Match[str]) -> str:
        unreadable.extend(
            filter(None, [piece["special"], *_EXPANSION.findall(piece["quoted"] or "")])
        )
        return "" if piece["dropped"] else piece[0]

    tidied = _PIECE.sub(tidy, _REQUIRED_SECRET.sub(r"\1=", text))
    if unreadable:
        raise InputError(
            f"--from holds shell syntax that spectune does not run: {' '.join(unreadable)}. "
            "Give one plain command: write out the values, and leave out pipes and redirections."
        )
    try:
        words = shlex.split(tidied)
    except ValueError as error:
        raise InputError(f"--from cannot be read: {error}. Check its quotes.") from error

    variables = {}
    while words:
        if assignment := _ASSIGNMENT.fullmatch(words[0]):
            variables[assignment[1]] = os.path.expanduser(assignment[2])
        elif words[0] == "env":
            while words[1:2] == ["-u"] and words[2:3] and words[2].startswith("LLAMA_"):
                del words[1:3]  # trials never see these anyway
            if words[1:2] and words[1].startswith("-"):
                raise InputError(
                    f"--from has `env {words[1]}`, which spectune does not follow. Remove it."
                )
        else:
            break
        del words[0]
    if not words:
        raise InputError("--from has no command. Give the whole llama-server command, in quotes.")
    program = None if words[0].startswith("-") else words.pop(0)
    if words and not words[0].startswith("-"):
        raise InputError(
            f"--from starts with `{program} {words[0]}`, but spectune must launch llama-server "
            "itself. Start the command with llama-server, or put the wrapper in a script."
        )
    return TypedCommand(variables, program, tuple(words))
