"""Reads the user's flags and `LLAMA_ARG_*` variables into a Template for the chosen build.

A Template is the user's parsed command, from which the command of every launch is made. *Pinned*
flags are those given after `--`, and the *answer* is the command that a tune recommends.
"""

import os
from collections.abc import Sequence
from dataclasses import replace

from tuner.command.router import without_router
from tuner.command.sources import Hub, with_local_drafts, with_local_files
from tuner.command.translating import TRANSLATABLE, translate
from tuner.command.typed import TypedCommand
from tuner.core.command import LIBRARY_PATHS
from tuner.core.config import Scenario
from tuner.core.errors import InputError
from tuner.llama.build import Build, Flag
from tuner.llama.drafters import DRAFTER_FLAGS, knows_dialect
from tuner.llama.environment import (
    API_KEY,
    LOOKS_SECRET,
    SECRET_FLAGS,
    SETTING_PREFIX,
    Environment,
    is_carried,
)
from tuner.llama.options import (
    SERVING,
    Locate,
    Option,
    having,
    is_on,
    last_value,
    parse_options,
    switch_name,
    without,
)
from tuner.llama.template import PER_SLOT, Template

_NO_DOWNLOADS = Hub()
_ONE_OFF = "--help --version --license --list-devices --cache-list --completion-bash"
_ON = {"1", "on", "true", "enabled"}


def read_template(
    build: Build,
    command: TypedCommand,
    pinned_words: Sequence[str],
    model: str | None,
    hub: Hub = _NO_DOWNLOADS,
) -> tuple[Template, list[str]]:
    """The template, and notes on anything in the command that had to change."""
    is_fork = build.has_stages or not knows_dialect(build)
    locate, notes = command.locate, list(command.notes)
    flags = parse_options(
        command.words, build, "in --from", TRANSLATABLE, locate=locate, is_fork=is_fork
    )
    pinned = parse_options(pinned_words, build, "after `--`", is_fork=is_fork)
    environment, from_variables = read_environment(build, command, notes)
    typed, route = without_router(build, command, from_variables, flags, model, notes)
    model = None if model in route.names and not os.path.isfile(model or "") else model
    if one_off := having([*typed, *pinned], _ONE_OFF.split()):
        raise InputError(f"With {one_off[0].spelling}, llama-server does not serve. Remove it.")
    kept = (without(flags, DRAFTER_FLAGS) if knows_dialect(build) else flags) + pinned
    if is_fork and (
        unlisted := [option.spelling for option in kept if not option.flag.description]
    ):
        notes.append(f"Kept as typed, though --help does not list it: {', '.join(unlisted)}.")
    notes += (
        f"llama-server takes settings from {path} too, in every trial and in the answer. spectune "
        "cannot see them, so a trial that it calls `no drafter` may have one. Move them into the "
        "command."
        for path in build.config_files
    )
    requires = _required_secrets([*typed, *pinned], command)
    typed, pinned = without(typed, SECRET_FLAGS), without(pinned, SECRET_FLAGS)
    if API_KEY in requires:
        notes.append(f"The API key is not stored: the answer reads it from {API_KEY}.")

    options = with_local_files(build, typed, pinned, model, hub, notes)
    pinned = with_local_drafts(build, pinned, [*typed, *pinned], hub)
    options = translate(build, _without_overridden(options, pinned), pinned, notes)
    container = command.container and replace(command.container, variables=environment.assigned)
    build = replace(build, container=build.container and container)
    template = Template(
        build,
        tuple(typed) if command.is_given else (),
        tuple(options),
        tuple(pinned),
        environment,
        requires,
        command.wrapper,
        command.shell,
        route,
        container,
    )
    return template, notes


def stated_scenario(template: Template, default_slots: int | None) -> Scenario:
    """The context size and the number of slots, as far as the command's own flags settle them."""
    context = _positive(template.given, ["-c"])
    slots = _positive(template.given, ["-np"]) if having(template.given, ["-np"]) else default_slots
    shared = slots is None or is_on(template.given, ["-kvu"])
    per_request = context // slots if context and slots and not shared else context
    if per_slot := _positive(template.given, [PER_SLOT]):
        per_request = min(per_request or per_slot, per_slot)
    pinned = tuple(word for option in template.pinned for word in option.words)
    return Scenario(per_request, slots, shared, pinned=pinned)


def without_context(template: Template) -> Template:
    """Remove the command's own context size, so that spectune's `--ctx` can take its place."""
    if having(template.pinned, ["-c", PER_SLOT]):
        raise InputError("Both --ctx and a flag after `--` set the context. Drop one of them.")
    return replace(template, options=tuple(without(template.options, ["-c", PER_SLOT])))


def _required_secrets(options: list[Option], command: TypedCommand) -> tuple[str, ...]:
    """The names of the secret variables that the recommended command will need.

    HF_TOKEN counts only with `--hf-repo-v`, since every other model is a local file by then.
    """
    needs_hub = having(options, ["--hf-repo-v"])
    return tuple(
        name
        for flag, name in SECRET_FLAGS.items()
        if (having(options, [flag]) or has_secret(command, name)) and (name == API_KEY or needs_hub)
    )


def _without_overridden(typed: list[Option], pinned: list[Option]) -> list[Option]:
    """Drop the typed flags that a later or a pinned flag overrides.

    An automatic `-np` is dropped too, since spectune writes out the slot count itself.
    """
    pinned_drafting = {name for o in having(pinned, DRAFTER_FLAGS) for name in o.flag.names}
    options = without(typed, pinned_drafting)
    for names in (["-m"], ["-c"], ["-np"]):
        winners = having([*options, *pinned], names)[-1:]
        if names == ["-np"] and _positive(winners, ["-np"]) is None:
            winners = []
        options = [o for o in options if not o.is_one_of(names) or any(o is w for w in winners)]
    return options


def _positive(options: Sequence[Option], names: Sequence[str]) -> int | None:
    text = last_value(options, names) or "0"
    try:
        return int(text) if int(text) > 0 else None
    except ValueError:
        raise InputError(f"{names[0]} takes a whole number, not {text!r}. Correct it.") from None


def read_environment(
    build: Build, command: TypedCommand, notes: list[str]
) -> tuple[Environment, list[Option]]:
    """Return the environment for launches, and the flags that `LLAMA_ARG_*` variables stand for.

    Inherited variables count too, since llama-server reads them just like those the command sets.
    """
    known, typed, secrets = build.variables, command.variables, set(SECRET_FLAGS.values())
    serving = {name for name, flag in known.items() if Option(flag, "").is_one_of(SERVING)}
    outer = {} if command.container else os.environ
    inherited = {name: value for name, value in outer.items() if name not in command.unset}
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
    return name in command.variables or (is_inherited and not (command.saved or command.container))


def _anchored(name: str, value: str) -> str:
    """Make a variable's library or driver paths absolute: the answer will run in other folders."""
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
