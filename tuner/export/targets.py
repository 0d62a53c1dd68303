"""The table of export formats (`--to`), called targets, and the checks made before any export."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass

from tuner.core.errors import InputError
from tuner.core.profile import Profile
from tuner.export import batch, compose, llama_swap, lmstudio, ollama, preset, scripts, systemd
from tuner.export.document import Document
from tuner.export.picks import with_pick
from tuner.export.sharing import shared_json
from tuner.llama.container import image_index
from tuner.llama.environment import SECRET_FLAGS
from tuner.llama.flags import has_api_key, split_argv
from tuner.store.exports import Recipe
from tuner.store.profiles import check_name

_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)


@dataclass(frozen=True)
class Target:
    render: Callable[[Profile], Document]
    is_executable: bool = False
    lists_models: bool = False  # users keep other models in such a file
    why_no_key: str | None = None  # why it cannot insist on an API key


TARGETS = {
    "sh": Target(scripts.render_sh, is_executable=True),
    "ps1": Target(scripts.render_ps1),
    "bat": Target(batch.render),
    "json": Target(shared_json),
    "llama-swap": Target(llama_swap.render, lists_models=True),
    "preset": Target(
        preset.render, lists_models=True, why_no_key="a preset cannot make the router ask for one"
    ),
    "compose": Target(compose.render, lists_models=True),
    "systemd": Target(systemd.render),
    "ollama": Target(ollama.render, why_no_key="Ollama serves without one"),
    "lmstudio": Target(lmstudio.render, why_no_key="LM Studio's load settings cannot ask for one"),
}


def render(profile: Profile, recipe: Recipe) -> Document:
    if recipe.target not in TARGETS:
        raise InputError(f"There is no target {recipe.target!r}. Give one of {', '.join(TARGETS)}.")
    target = TARGETS[recipe.target]
    picked, warnings = with_pick(profile, recipe.pick)
    vet(picked)
    if target.why_no_key and image_index(picked.recommended.argv):
        raise InputError(
            f"This command runs in a container, whose paths mean nothing to {recipe.target}. "
            "Export to sh, systemd, llama-swap or compose, or add --update for the file that it "
            "came from."
        )
    if target.why_no_key and has_api_key(picked.recommended):
        danger = f"Your command has an API key, and {target.why_no_key}."
        if not recipe.without_key:
            raise InputError(
                f"{danger} Export to sh, ps1, bat, llama-swap or systemd, which insist on "
                "LLAMA_API_KEY, or add --without-key and guard the server yourself."
            )
        warnings.append(f"{danger} Guard the server yourself.")
    if picked.recommended.route.filters and recipe.target not in ("llama-swap", "json"):
        warnings.append(
            "It was measured with llama-swap's filters on each request. Keep them in front of it."
        )
    document = target.render(picked)
    return Document(document.text, [*warnings, *document.notes])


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
