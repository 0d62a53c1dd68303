"""The user's command as plain words and variables, with its shell's syntax resolved."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath

from tuner.core.command import POSIX, Command, Route, users_quoting
from tuner.llama.container import Container
from tuner.llama.environment import API_KEY, SETTING_PREFIX, is_carried


@dataclass(frozen=True)
class TypedCommand:
    variables: dict[str, str] = field(default_factory=dict)
    program: str | None = None
    words: tuple[str, ...] = ()
    wrapper: tuple[str, ...] = ()  # the words before the program, such as numactl's
    unset: frozenset[str] = frozenset()
    shell: str = field(default_factory=users_quoting)
    folders: tuple[str, ...] = (".",)  # where a relative path may start, likeliest first
    preset: str | None = None  # the text of a router preset given in place of a command
    notes: tuple[str, ...] = ()
    route: Route = field(default_factory=Route)
    saved: Command | None = None  # in a retune, the profile's command that this one was made from
    container: Container | None = None  # if set, `variables` are those inside the container
    file: Path | None = None  # the file that the command was read from

    @property
    def is_given(self) -> bool:
        """False where there is no `--from`."""
        return bool(self.program or self.words or self.preset or self.container)

    def locate(self, path: str) -> str:
        if self.container:
            return self.container.outside(path) or path
        return locate(path, self.folders, self.shell)

    def apart_from_this_shell(self) -> "TypedCommand":
        """Return a copy that unsets the llama-server variables of spectune's own environment.

        A server that a service starts, or that is already running, does not inherit them.
        """
        ours = {
            n for n in os.environ if is_carried(n) or n.startswith(SETTING_PREFIX) or n == API_KEY
        }
        return replace(self, unset=self.unset | (ours - self.variables.keys()))


def locate(path: str, folders: tuple[str, ...], shell: str) -> str:
    """The absolute form of a path in the command."""
    if PureWindowsPath(path).drive and not (os.path.isabs(path) or os.path.splitdrive(path)[0]):
        return path  # a path from another machine, which an error should show as it was typed
    spellings = [path] if shell == POSIX else [path.replace("\\", os.sep), path]
    candidates = [
        os.path.abspath(os.path.join(folder, os.path.expanduser(spelling)))
        for folder in folders
        for spelling in spellings
    ]
    return next(filter(os.path.exists, candidates), candidates[0])


def program_name(word: str) -> str:
    return PureWindowsPath(word).name.lower().removesuffix(".exe")
