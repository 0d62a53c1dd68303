"""A preset for llama-server's router. Its INI dialect has no quoting, and no repeated keys."""

import re
from dataclasses import replace

from tuner.core.profile import Profile
from tuner.export.document import Document, cannot_hold, comment, heading, text_of
from tuner.export.shell import shell_command
from tuner.llama.flags import ADDRESS, Group, split_argv, words_of
from tuner.llama.options import TOOLS

_WHAT = "A preset"
# A model's own server has a port of its own, where a key that only the router has guards nothing.
_OF_THE_ROUTER = (*ADDRESS, "--api-key-file", *TOOLS)
# Given twice, most flags take the last value. These add to a list, which commas can spell too.
_LISTS = re.compile(
    r"--(override-(kv|tensor.*)|lora(-scaled)?|control-vector(-scaled)?|spec-type|alias|tags)"
)
_CUMULATIVE = ("--logit-bias", "--dry-sequence-breaker", "-r", "--reverse-prompt")


def render(profile: Profile) -> Document:
    command = profile.recommended
    program, groups = split_argv(command)
    routers = [group for group in groups if group.name in _OF_THE_ROUTER]
    router = replace(command, argv=[*program, "--models-preset", "FILE", *words_of(routers)])
    start = shell_command(router)
    entries: dict[str, tuple[str, str]] = {}
    for group in groups:
        if group not in routers:
            # A switch and its negation are one setting.
            setting = re.sub(r"^--no-", "--", group.name)
            entries[setting] = _key(group), _value(group, entries.get(setting))
    lines = [
        *heading(profile, "Start the router with:"),
        comment(f"  {start}"),
        f"[{profile.name}]",
        *(f"{key} = {value}" for key, value in entries.values()),
    ]
    notes = []
    if routers or command.env or command.unset or command.requires or command.server_index:
        notes.append(f"Part of the command belongs to the router, so start it with: {start}")
    return Document(text_of(lines), notes)


def _key(group: Group) -> str:
    """Long names read better, but of a flag's several only the typed one is sure to exist."""
    return (group.spelling if group.spelling.startswith("--") else group.name).lstrip("-")


def _value(group: Group, earlier: tuple[str, str] | None) -> str:
    if len(group.values) > 1:
        raise cannot_hold(_WHAT, " ".join(group.words), "a key takes only one value")
    if earlier and group.name in _CUMULATIVE:
        raise cannot_hold(_WHAT, " ".join(group.words), "the flag is repeated, and a key cannot be")
    value = group.values[0] if group.values else "true"
    if ending := re.search("[#;]", value):
        raise cannot_hold(_WHAT, value, f"{ending[0]} starts a comment there, even in quotes")
    if not value.isprintable() or value != value.strip():
        raise cannot_hold(_WHAT, value, "a value is one line of text, with no space at its ends")
    return f"{earlier[1]},{value}" if earlier and _LISTS.fullmatch(group.name) else value
