"""Finds programs, and the shell that the user is in."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from tuner import system

_SHELLS = {"pwsh": "powershell", "dash": "sh", "ksh": "sh"} | {
    name: name for name in ("powershell", "cmd", "bash", "zsh", "fish", "sh")
}
_MOST_ANCESTORS = 6


def find_program(name: str, folders: Iterable[str] | None = None) -> str | None:
    """Finds a program by its path, or by its name in `folders` or else on PATH.

    The result is absolute.

    `shutil.which` would not do: on Windows it looks in the current folder first.
    """
    places = [""] if os.path.dirname(name) else os.get_exec_path() if folders is None else folders
    paths = (os.path.join(place, each) for place in places for each in system.program_names(name))
    found = (path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK))
    return next(map(os.path.abspath, found), None)


@cache
def users_shell() -> str:
    """The nearest shell among this process's ancestors: sh, bash, zsh, fish, cmd or powershell."""
    import psutil

    with suppress(psutil.Error, OSError):
        for parent in psutil.Process().parents()[:_MOST_ANCESTORS]:
            shell = _SHELLS.get(parent.name().lower().removesuffix(".exe").lstrip("-"))
            # pyenv and scoop start programs through batch files, for which PowerShell runs cmd.
            if shell and not (shell == "cmd" and _runs_a_shim(parent.cmdline())):
                return shell
    return system.USUAL_SHELL


def _runs_a_shim(words: list[str]) -> bool:
    return "shims" in " ".join(words).lower()
