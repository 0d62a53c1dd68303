"""`spectune completion`."""

import inspect
import re
from pathlib import Path
from typing import Annotated, Any, Literal, cast, get_args, get_origin, get_type_hints

from tuner.cli import tune
from tuner.cli.commands import command_names
from tuner.cli.outlet import write_result
from tuner.cli.parsing import Function, load_command, make_app
from tuner.core.errors import InputError
from tuner.system.programs import users_shell

_Shell = Literal["bash", "zsh", "fish", "powershell"]
# These parameters complete as files. Most may also be a name, so the commands take them as text.
_FILES = {"model", "models_dir", "output", "profile", "server", "space", "workload"}
_ZSH_FUNCTION = re.compile(r"^(\w+_spectune)\(\)", re.MULTILINE)


def command(shell: _Shell | None = None, /) -> int:
    """Print a script that makes your shell complete spectune's commands and flags.

    For bash, put this in ~/.bashrc: eval "$(spectune completion bash)"

    For PowerShell, put this in $PROFILE: spectune completion | Out-String | Invoke-Expression

    Parameters
    ----------
    shell
        Default: the one that you are in.
    """
    if (chosen := shell or users_shell()) not in get_args(_Shell):
        raise InputError(f"{chosen} cannot complete commands. Name bash, zsh, fish or powershell.")
    named = {name: _completing_files(load_command(name)) for name in command_names()}
    app = make_app(_completing_files(tune.command), named)
    script = app.generate_completion(shell=cast(_Shell, chosen))
    if chosen == "zsh":  # its script only defines a function, which `eval` would leave unused
        script += "".join(f"compdef {f} spectune\n" for f in _ZSH_FUNCTION.findall(script)[-1:])
    write_result(script)
    return 0


def _completing_files(function: Function) -> Function:
    """A stand-in whose file parameters are paths, since cyclopts completes files only for those."""
    hints: dict[str, Any] = get_type_hints(function, include_extras=True)
    for name in _FILES & hints.keys():
        extras = hints[name].__metadata__ if get_origin(hints[name]) is Annotated else ()
        hints[name] = Annotated[(Path | None, *extras)] if extras else Path | None

    def stand_in() -> None: ...

    stand_in.__doc__, stand_in.__annotations__ = function.__doc__, hints
    stand_in.__dict__["__signature__"] = inspect.signature(function)
    return stand_in
