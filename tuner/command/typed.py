"""The user's command, with its shell's syntax gone."""

import os
from dataclasses import dataclass, field
from pathlib import PureWindowsPath

from tuner.core.command import PLATFORM_SHELL, POSIX, Command, Route


@dataclass(frozen=True)
class TypedCommand:
    variables: dict[str, str] = field(default_factory=dict)
    program: str | None = None
    words: tuple[str, ...] = ()
    wrapper: tuple[str, ...] = ()  # the words before the program, such as numactl's
    unset: frozenset[str] = frozenset()
    shell: str = PLATFORM_SHELL
    folders: tuple[str, ...] = (".",)  # where a relative path may start, likeliest first
    preset: str | None = None  # the text of a router preset given in place of a command
    notes: tuple[str, ...] = ()
    route: Route = field(default_factory=Route)
    saved: Command | None = None  # the profile's command that it spells, in a retune

    @property
    def is_given(self) -> bool:
        """False where there is no `--from`."""
        return bool(self.program or self.words or self.preset)

    def locate(self, path: str) -> str:
        return locate(path, self.folders, self.shell)


def locate(path: str, folders: tuple[str, ...], shell: str) -> str:
    """The absolute form of a path in the command."""
    if os.name != "nt" and PureWindowsPath(path).drive and not path.startswith("/"):
        return path  # another machine's, which an error should show as it was typed
    spellings = [path] if shell == POSIX else [path.replace("\\", os.sep), path]
    candidates = [
        os.path.abspath(os.path.join(folder, os.path.expanduser(spelling)))
        for folder in folders
        for spelling in spellings
    ]
    return next(filter(os.path.exists, candidates), candidates[0])


def program_name(word: str) -> str:
    return PureWindowsPath(word).name.lower().removesuffix(".exe")
