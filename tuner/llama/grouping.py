"""Groups a finished command into flags without asking the server, which may be elsewhere."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.core.command import Command

_FLAG = re.compile(r"--?[A-Za-z][\w.-]*", re.ASCII)
# Each flag that an export looks for, by the name that it goes by here, with its other names.
_ALIASES = {
    "--agent": "-ag",
    "--alias": "-a",
    "--batch-size": "-b",
    "--cache-type-k": "-ctk",
    "--cache-type-v": "-ctv",
    "--cpu-moe": "-cmoe",
    "--ctx-size": "-c",
    "--device": "-dev",
    "--flash-attn": "-fa",
    "--fit": "-fit",
    "--kv-unified": "-kvu",
    "--logit-bias": "-l",
    "--main-gpu": "-mg",
    "--mmproj": "-mm",
    "--model": "-m",
    "--model-draft": "-md --spec-draft-model",
    "--n-cpu-moe": "-ncmoe",
    "--n-gpu-layers": "-ngl --gpu-layers",
    "--n-gpu-layers-draft": "-ngld --gpu-layers-draft --spec-draft-ngl",
    "--n-predict": "-n --predict",
    "--no-agent": "-no-ag",
    "--no-kv-offload": "-nkvo",
    "--override-tensor": "-ot",
    "--parallel": "-np",
    "--seed": "-s",
    "--spec-draft-n-max": "--draft --draft-n --draft-max",
    "--spec-draft-n-min": "--draft-min --draft-n-min",
    "--spec-draft-p-min": "--draft-p-min",
    "--split-mode": "-sm",
    "--temp": "--temperature",
    "--tensor-split": "-ts",
    "--threads": "-t",
    "--ubatch-size": "-ub",
}
_NAMES = {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}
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
        return _NAMES.get(self.spelling, self.spelling)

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
