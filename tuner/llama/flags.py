"""The names of llama-server's flags, and their values in a command.

Nothing here runs llama-server, so it also works for a profile whose server is on another machine.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tuner.core.command import Command
from tuner.core.settings import SETTINGS, Setting, Spelling
from tuner.llama.container import image_index

# The flags that are not tuned, and that go by several names. Some builds know only some of those.
_OTHERS = """
    -m|--model -mm|--mmproj -hf|-hfr|--hf-repo -c|--ctx-size -np|--parallel -kvu|--kv-unified
    -a|--alias -ag|--agent -no-ag|--no-agent -s|--seed -n|--n-predict|--predict -l|--logit-bias
    --temp|--temperature -fit|--fit -mg|--main-gpu -nkvo|--no-kv-offload
    -cmoe|--cpu-moe -ncffn|--n-cpu-ffn -ot|--override-tensor -md|--model-draft|--spec-draft-model
    -hfd|--hf-repo-draft|--spec-draft-hf -devd|--device-draft|--spec-draft-device
    -ngld|--n-gpu-layers-draft|--gpu-layers-draft|--spec-draft-ngl
    -td|--threads-draft|--spec-draft-threads -tbd|--threads-batch-draft|--spec-draft-threads-batch
    -otd|--override-tensor-draft|--spec-draft-override-tensor
    -cmoed|--cpu-moe-draft|--spec-draft-cpu-moe
    -ncmoed|--n-cpu-moe-draft|--spec-draft-n-cpu-moe|--spec-draft-ncmoe
    --spec-draft-p-min|--draft-p-min --spec-draft-p-split|--draft-p-split --webui|--ui
    --no-webui|--no-ui --webui-config|--ui-config --webui-config-file|--ui-config-file
    --webui-mcp-proxy|--ui-mcp-proxy
"""
_SAME_WORDS = {"1": "on", "true": "on", "enabled": "on", "0": "off", "false": "off"}
_NUMBERS = {int: r"\d{1,10}", float: r"\d{1,10}(\.\d+)?"}
_SPELLINGS = [_OTHERS, *(each for setting in SETTINGS.values() for each in setting.spellings)]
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
# The flags in _LISTS take several values with commas or by repetition, and those in REPEATED only
# by repetition.
_LISTS = re.compile(
    r"--(override-(kv|tensor.*)|lora(-scaled)?|control-vector(-scaled)?|spec-type|alias|tags)"
)
REPEATED = ("--logit-bias", "--dry-sequence-breaker", "-r", "--reverse-prompt")
# These say how clients reach a server. Behind a proxy or a router, that program sets them.
ADDRESS = ("--host", "--port", "--reuse-port", "--api-prefix", "--ssl-key-file", "--ssl-cert-file")


def _flags(spelling: Spelling) -> Iterator[list[str]]:
    """Yields the alternative names of each flag in one spelling of a setting."""
    text = spelling if isinstance(spelling, str) else " ".join(spelling.values())
    return (word.split("|") for word in text.split() if word.startswith("-"))


_NAMES = {
    name: names for each in _SPELLINGS for names in _flags(each) for name in names if names[1:]
}


def synonyms(name: str) -> list[str]:
    return _NAMES.get(name, [name])


def long_name(spelling: str) -> str:
    """The one name that a flag goes by in spectune's lists, however it was typed."""
    names = synonyms(spelling.replace("_", "-"))
    return next((name for name in names if name.startswith("--")), names[0])


def adds_up(name: str) -> bool:
    """Whether repeating this flag adds to a list. Most flags take the last value instead."""
    return bool(_LISTS.fullmatch(name)) or name in REPEATED


def flags_of(*settings: Setting) -> list[str]:
    """The long name of every flag that some build sets these with."""
    spellings = (spelling for setting in settings for spelling in setting.spellings)
    return list(dict.fromkeys(long_name(names[0]) for each in spellings for names in _flags(each)))


def spell(spelling: Spelling, value: Any) -> list[list[str]]:
    """The words of each flag that gives a setting this value."""
    if not isinstance(spelling, str):
        return [re.sub(r"\|\S+", "", spelling[value]).split()]
    parts = value if isinstance(value, tuple) else [value]
    text = ",".join(f"{part:g}" if isinstance(part, float) else str(part) for part in parts)
    return [[names[0], text] for names in _flags(spelling)]


def value_in(setting: Setting, command: Iterable[Sequence[str]]) -> Any:
    """The value that a command gives the setting, or None if it does not set it.

    `command` holds the words of each flag. A value of the wrong type, or two values that disagree,
    come back as text.
    """
    flags = flags_of(setting)
    given = [[long_name(flag), *rest] for flag, *rest in command if long_name(flag) in flags]
    if not given:
        return None
    if setting.kind is bool:
        return _position(setting, given[-1])
    latest = {flag: " ".join(values) for flag, *values in given}
    texts = list(dict.fromkeys(latest.get(flag, str(setting.default)) for flag in flags))
    text = " and ".join(texts)
    number = _NUMBERS.get(setting.kind)
    return setting.kind(text) if number and re.fullmatch(number, text, re.ASCII) else text


def _position(switch: Setting, words: list[str]) -> Any:
    flag, *values = (_SAME_WORDS.get(word, word) for word in words)
    if values == ["auto"]:
        return switch.default
    for spelling in switch.spellings:
        for position in (True, False):
            ((name, *wanted),) = spell(spelling, position)
            if long_name(name) == flag and values in (wanted, []):
                return position
    return " ".join(values)


@dataclass(frozen=True)
class Group:
    """A flag as it was typed, with its values."""

    words: tuple[str, ...]

    @property
    def spelling(self) -> str:
        return self.words[0].replace("_", "-")

    @property
    def name(self) -> str:
        """The flag's canonical name, which is the same for each spelling of a common flag."""
        return _LENGTHS.get(self.spelling) or long_name(self.spelling)

    @property
    def values(self) -> tuple[str, ...]:
        return self.words[1:]


def split_argv(command: Command) -> tuple[list[str], list[Group]]:
    """The words that start the server, with any wrapper or subcommand, and then its flags."""
    start = (image_index(command.argv) or command.server_index) + 1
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


def with_argv(command: Command, argv: list[str]) -> Command:
    """The command with a new argv, and with `server_index` found again.

    A container's mounts, and so the position of its image, vary with the files that it loads.
    """
    return replace(command, argv=argv, server_index=image_index(argv) or command.server_index)
