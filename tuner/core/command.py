"""A launch command, and how one differs from another."""

from dataclasses import dataclass, field
from typing import Any

from tuner.core.config import Config
from tuner.system.programs import users_shell

POSIX, CMD, POWERSHELL = "posix", "cmd", "powershell"
LLAMA_SWAP, PRESET, COMPOSE = "llama-swap", "preset", "compose"
# Lists of folders in which the loader looks for the server's libraries.
LIBRARY_PATHS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH")


def users_quoting() -> str:
    """Returns the quoting style of the shell that the user is in."""
    return shell if (shell := users_shell()) in (CMD, POWERSHELL) else POSIX


@dataclass(frozen=True)
class Origin:
    """The entry of a llama-swap, preset or Compose file that a command was read from."""

    kind: str  # the export target that writes such a file
    name: str
    path: str | None = None  # None for pasted text
    digest: str = ""  # of the file's text, as it was read
    router_flags: list[str] = field(default_factory=list)  # these outrank a preset's


@dataclass(frozen=True)
class Route:
    """What stands between the clients and the server: llama-swap, a router or Compose."""

    names: list[str] = field(default_factory=list)  # by which clients ask for the model
    filters: dict[str, Any] = field(default_factory=dict)  # llama-swap's, under its own keys
    origin: Origin | None = None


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
    route: Route = field(default_factory=Route)
    # Whether `env` includes the variables that the trials inherited from the user's shell. Commands
    # in early profiles do not include them.
    has_inherited: bool = False
    left_out: int = 0  # how many flags and variables were removed so that it could be shared


def is_same_command(first: Command, second: Command) -> bool:
    """Whether two commands ask for the same server, wherever llama.cpp is installed."""

    def meaning(command: Command) -> object:
        wrapper, flags = command.argv[: command.server_index], command.argv[command.server_index :]
        env = {name: value for name, value in command.env.items() if name not in LIBRARY_PATHS}
        return wrapper, flags[1:], env, command.requires, command.route.filters

    return meaning(first) == meaning(second)


@dataclass(frozen=True)
class Changes:
    """The recommended command as a difference from the user's, one flag and its values each."""

    removed: list[list[str]]
    added: list[list[str]]

    @classmethod
    def between(cls, before: list[list[str]], after: list[list[str]]) -> "Changes":
        return cls([w for w in before if w not in after], [w for w in after if w not in before])
