"""Exports a preset for llama-server's router, whose INI has no quoting and no repeated keys."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tuner.core.profile import Profile
from tuner.export.document import Document, cannot_hold, comment, heading, text_of
from tuner.export.shell import shell_command
from tuner.llama.flags import ADDRESS, REPEATED, Group, adds_up, split_argv, words_of
from tuner.llama.options import TOOLS

_WHAT = "A preset"
# These flags go on the router's command. Each model's server has a port of its own, which a key
# that only the router has would not guard.
OF_THE_ROUTER = (*ADDRESS, "--api-key-file", *TOOLS)


def render(profile: Profile) -> Document:
    command = profile.recommended
    program, groups = split_argv(command)
    routers = [group for group in groups if group.name in OF_THE_ROUTER]
    router = replace(command, argv=[*program, "--models-preset", "FILE", *words_of(routers)])
    start = shell_command(router)
    settings: dict[str, list[Group]] = {}
    for group in (each for each in groups if each not in routers):
        # A switch and its negation are one setting.
        settings.setdefault(re.sub(r"^--no-", "--", group.name), []).append(group)
    lines = [
        *heading(profile, "Start the router with:"),
        comment(f"  {start}"),
        f"[{profile.name}]",
        *(" = ".join(setting_of(each)) for each in settings.values()),
    ]
    notes = []
    if routers or command.env or command.unset or command.requires or command.server_index:
        notes.append(f"Part of the command belongs to the router, so start it with: {start}")
    return Document(text_of(lines), notes)


def setting_of(groups: Sequence[Group]) -> tuple[str, str]:
    """The preset's key and value for one flag, given all of that flag's occurrences."""
    last = groups[-1]
    if groups[1:] and last.name in REPEATED:
        raise cannot_hold(_WHAT, " ".join(last.words), "the flag is repeated, and a key cannot be")
    return _key(last), ",".join(map(_value, groups if adds_up(last.name) else [last]))


def _key(group: Group) -> str:
    """The preset's key for a flag: its long name, which reads better than a short one.

    A long name that the user typed is kept, since the build may lack the flag's other names.
    """
    return (group.spelling if group.spelling.startswith("--") else group.name).lstrip("-")


def _value(group: Group) -> str:
    if len(group.values) > 1:
        raise cannot_hold(_WHAT, " ".join(group.words), "a key takes only one value")
    value = group.values[0] if group.values else "true"
    if ending := re.search("[#;]", value):
        raise cannot_hold(_WHAT, value, f"{ending[0]} starts a comment there, even in quotes")
    if not value.isprintable() or value != value.strip():
        raise cannot_hold(_WHAT, value, "a value is one line of text, with no space at its ends")
    return value
