"""Checks the parts of a profile that no format can quote. The file may be a stranger's."""

import os
import re

from tuner.core.errors import InputError
from tuner.core.profile import Profile
from tuner.llama.environment import SECRET_FLAGS
from tuner.llama.grouping import split_argv
from tuner.store.profiles import check_name

_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def vet(profile: Profile) -> None:
    check_name(profile.name)
    if problem := _problem(profile):
        raise InputError(
            f"The command in the profile {profile.name} {problem}. Correct the file, or tune again."
        )


def _problem(profile: Profile) -> str | None:
    command = profile.recommended
    if not command.argv or command.argv[0][:1] in ("", "-"):
        return "does not start with a program"
    for name in (*command.env, *command.unset, *command.requires):
        if not _VARIABLE.fullmatch(name):
            return f"has a variable named {name!r}, which is not a variable's name"
    for word in (*command.argv, *command.env.values()):
        if not _can_be_passed(word):
            return f"holds {word!r}, which no program can be given"
    flags = {group.name for group in split_argv(command)[1]}
    for flag, name in SECRET_FLAGS.items():
        if flag in flags or name in command.env:
            return f'holds a secret, which belongs in the environment with "{name}" in `requires`'
    if unset := sorted(set(command.requires) & set(command.unset)):
        return f"both requires and unsets {unset[0]}"
    return None


def _can_be_passed(word: str) -> bool:
    try:
        return b"\0" not in os.fsencode(word)
    except UnicodeEncodeError:
        return False
