"""Keeps account for a target that has only some of llama-server's settings."""

import re
from collections.abc import Collection

from tuner.core.command import Command
from tuner.core.config import Drafter
from tuner.export.shell import shell_words
from tuner.llama.grouping import Group, split_argv

ALL_LAYERS = 999
_WHOLE = re.compile(r"-?\d{1,10}", re.ASCII)
_DECIMAL = re.compile(r"-?(\d{1,10}\.?\d*|\.\d+)", re.ASCII)


class Remainder:
    """The part of a command that no setting has taken yet. What is never taken is dropped."""

    def __init__(self, command: Command) -> None:
        self._command = command
        self._groups = split_argv(command)[1]

    def has(self, *names: str) -> bool:
        return any(group.name in names for group in self._groups)

    def peek(self, name: str) -> str | None:
        """The value in force: of repeated flags, llama-server takes the last."""
        values = [value for group in self._groups if group.name == name for value in group.values]
        return values[-1] if values else None

    def take(self, *names: str) -> None:
        self._groups = [group for group in self._groups if group.name not in names]

    def take_whole(self, name: str) -> int | None:
        text = self._take_matching(name, _WHOLE)
        return None if text is None else int(text)

    def take_decimal(self, name: str) -> float | None:
        text = self._take_matching(name, _DECIMAL)
        return None if text is None else float(text)

    def peek_layers(self) -> int | None:
        """The GPU layers that the command asks for; None leaves them to the program."""
        text = self.peek("--n-gpu-layers") or ""
        return ALL_LAYERS if text == "all" else int(text) if text.isdecimal() else None

    def take_drafter(self, kinds: Collection[str]) -> Drafter | None:
        """The command's drafter of one of these types. Any stacked with it is left behind."""
        drafters = self._command.config.drafters
        drafter = next((drafter for drafter in drafters if drafter.type in kinds), None)
        if drafter:
            self.take("--spec-type", "--model-draft", "--spec-draft-n-max")
            if others := [other.type for other in drafters if other is not drafter]:
                self._groups.append(Group(("--spec-type", ",".join(others))))
        return drafter

    def notes(self, program: str) -> list[str]:
        command = self._command
        dropped = [shell_words(group.words) for group in self._groups]
        dropped += [shell_words([f"{name}={value}"]) for name, value in command.env.items()]
        dropped += command.requires
        if wrapper := command.argv[: command.server_index]:
            dropped.append(shell_words(wrapper))

        return [
            *(f"Dropped: {words}" for words in dropped),
            f"The measured speed does not carry over: {program} runs its own build, "
            "with its own defaults.",
        ]

    def _take_matching(self, name: str, pattern: re.Pattern[str]) -> str | None:
        text = self.peek(name)
        if text is None or not pattern.fullmatch(text):
            return None
        self.take(name)
        return text
