"""Groups a finished command into flags without asking the server, which may be elsewhere."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.core.command import Command
from tuner.llama.flags import long_name

_FLAG = re.compile(r"--?[A-Za-z][\w.-]*", re.ASCII)
# Older names of the flags for a model drafter's lengths. N-gram drafters had them too.
_LENGTHS = {
    **dict.fromkeys(("--draft", "--draft-n", "--draft-max"), "--spec-draft-n-max"),
    **dict.fromkeys(("--draft-min", "--draft-n-min"), "--spec-draft-n-min"),
}
# Their values are free text, which may look like a flag.
_TAKE_TEXT = {
    *("--alias", "--tags", "--chat-template", "--grammar", "--reasoning-budget-message"),
    *("--dry-sequence-breaker", "-r", "--reverse-prompt"),
}
# These say how clients reach a server. Behind a proxy or a router, they are that program's.
ADDRESS = ("--host", "--port", "--reuse-port", "--api-prefix", "--ssl-key-file", "--ssl-cert-file")


@dataclass(frozen=True)
class Group:
    """A flag as it was typed, with its values."""

    words: tuple[str, ...]

    @property
    def spelling(self) -> str:
        return self.words[0].replace("_", "-")

    @property
    def name(self) -> str:
        """The same for each spelling of a common flag."""
        return _LENGTHS.get(self.spelling) or long_name(self.spelling)

    @property
    def values(self) -> tuple[str, ...]:
        return self.words[1:]


def split_argv(command: Command) -> tuple[list[str], list[Group]]:
    """The words that start the server, with any wrapper or subcommand, and then its flags."""
    start = command.server_index + 1
    program = command.argv[:start]
    groups: list[list[str]] = []
    for word in command.argv[start:]:
        if _FLAG.fullmatch(word) and not (groups and _awaits_text(groups[-1])):
            groups.append([word])
        else:
            (groups[-1] if groups else program).append(word)
    return program, [Group(tuple(words)) for words in groups]


def has_api_key(command: Command) -> bool:
    names = {group.name for group in split_argv(command)[1]}
    return "LLAMA_API_KEY" in command.requires or "--api-key-file" in names


def words_of(groups: Sequence[Group]) -> list[str]:
    return [word for group in groups for word in group.words]


def _awaits_text(words: list[str]) -> bool:
    return len(words) == 1 and Group(tuple(words)).name in _TAKE_TEXT
