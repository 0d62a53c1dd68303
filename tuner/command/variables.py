"""Turns the `LLAMA_ARG_*` variables that a command sets or inherits into flags."""

import os

from tuner.command.typed import TypedCommand
from tuner.core.command import LIBRARY_PATHS
from tuner.llama.build import Build, Flag
from tuner.llama.environment import (
    API_KEY,
    LOOKS_SECRET,
    SECRET_FLAGS,
    SETTING_PREFIX,
    Environment,
    is_carried,
)
from tuner.llama.options import SERVING, Locate, Option, switch_name

_ON = {"1", "on", "true", "enabled"}


def read_environment(
    build: Build, command: TypedCommand, notes: list[str]
) -> tuple[Environment, list[Option]]:
    """The environment of launches, and the options that its settings stand for.

    llama-server reads those that the command inherits just as it does those that it sets.
    """
    known, typed, secrets = build.variables, command.variables, set(SECRET_FLAGS.values())
    serving = {name for name, flag in known.items() if Option(flag, "").is_one_of(SERVING)}
    inherited = {name: value for name, value in os.environ.items() if name not in command.unset}
    settings = {
        name
        for name in {*inherited, *typed} - secrets
        if name in known or name.startswith(SETTING_PREFIX)
    }
    adopted = {} if command.saved else {n: inherited[n] for n in sorted(settings - set(typed))}
    adopted = {name: value for name, value in adopted.items() if value}
    if adopted:
        notes.append(f"From the environment, these are read as flags: {', '.join(adopted)}.")
    carried = set(filter(is_carried, inherited.keys() - typed.keys()))
    # What a retune's shell happens to have must reach neither its trials nor the user's service.
    foreign = carried if command.saved and command.saved.has_inherited else set()
    assigned = {name: _anchored(name, inherited[name]) for name in sorted(carried - foreign)}
    if assigned:
        notes.append(f"From the environment, the answer sets these: {', '.join(assigned)}.")
    options = []
    for name, value in (adopted | typed).items():
        affirmative = name.replace("_ARG_NO_", "_ARG_")
        if name in secrets:
            continue
        if name not in settings and LOOKS_SECRET.fullmatch(name):
            notes.append(f"{name} looks like a secret, so it is left out.")
        elif name not in settings:
            assigned[name] = value
        elif name in known:
            options += _as_option(known[name], value, command.locate)
        elif affirmative in known and not known[affirmative].arity:
            options += _as_option(known[affirmative], "off", command.locate)
        else:
            notes.append(f"{name} means nothing to this llama-server, so it is left out.")
    unset = (settings - serving) | (settings & {*adopted, *typed}) | command.unset
    return Environment(
        assigned, frozenset(unset), frozenset({*serving, *foreign, API_KEY})
    ), options


def has_secret(command: TypedCommand, name: str) -> bool:
    """Whether the command sets this variable, or inherits it."""
    is_inherited = bool(os.environ.get(name)) and name not in command.unset
    return name in command.variables or (is_inherited and not command.saved)


def _anchored(name: str, value: str) -> str:
    """The answer will be run from other folders."""
    if name not in (*LIBRARY_PATHS, "VK_ICD_FILENAMES", "VK_DRIVER_FILES"):
        return value
    paths = filter(None, value.split(os.pathsep))
    return os.pathsep.join(path if path[0] == "$" else os.path.abspath(path) for path in paths)


def _as_option(flag: Flag, value: str, locate: Locate) -> list[Option]:
    if flag.arity:
        name = flag.names[-1] if flag.is_removed else flag.names[0]
        return [Option(flag, name, (value,)).with_absolute_paths(locate)]
    first = next((name for name in flag.names if name.startswith("--")), flag.names[0])
    switch = switch_name(flag, first, is_on=value.lower() in _ON)
    return [Option(flag, switch)] if switch else []
