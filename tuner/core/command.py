"""A launch command, and how one differs from another."""

import sys
from dataclasses import dataclass

from tuner.core.config import Config

POSIX, CMD, POWERSHELL = "posix", "cmd", "powershell"
PLATFORM_SHELL = POWERSHELL if sys.platform == "win32" else POSIX


@dataclass(frozen=True)
class Command:
    """`argv` runs as it stands, with `env` set and the names in `unset` removed."""

    argv: list[str]
    env: dict[str, str]
    unset: list[str]
    requires: list[str]  # secrets that must come from the environment
    config: Config
    server_index: int = 0  # words before it are a wrapper, such as numactl
    shell: str = POSIX  # the quoting that the user wrote in


@dataclass(frozen=True)
class Changes:
    """The recommended command as a difference from the user's, one flag and its values each."""

    removed: list[list[str]]
    added: list[list[str]]

    @classmethod
    def between(cls, before: list[list[str]], after: list[list[str]]) -> "Changes":
        return cls([w for w in before if w not in after], [w for w in after if w not in before])
