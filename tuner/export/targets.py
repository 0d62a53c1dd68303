"""The table of export targets."""

from collections.abc import Callable
from dataclasses import dataclass

from tuner.core.errors import InputError
from tuner.core.profile import Profile
from tuner.export import (
    llama_swap,
    lmstudio,
    ollama,
    powershell,
    preset,
    script,
    systemd,
)
from tuner.export.document import Document
from tuner.export.picks import with_pick
from tuner.export.sharing import shared_json
from tuner.export.vetting import vet
from tuner.llama.grouping import has_api_key
from tuner.store.exports import Recipe


@dataclass(frozen=True)
class Target:
    render: Callable[[Profile], Document]
    is_executable: bool = False
    lists_models: bool = False  # users keep other models in such a file
    why_no_key: str | None = None  # why it cannot insist on an API key


TARGETS = {
    "sh": Target(script.render, is_executable=True),
    "ps1": Target(powershell.render),
    "json": Target(shared_json),
    "llama-swap": Target(llama_swap.render, lists_models=True),
    "preset": Target(
        preset.render, lists_models=True, why_no_key="a preset cannot make the router ask for one"
    ),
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
    if target.why_no_key and has_api_key(picked.recommended):
        danger = f"Your command has an API key, and {target.why_no_key}."
        if not recipe.without_key:
            raise InputError(
                f"{danger} Export to sh, ps1, llama-swap or systemd, which insist on "
                "LLAMA_API_KEY, or add --without-key and guard the server yourself."
            )
        warnings.append(f"{danger} Guard the server yourself.")
    if picked.recommended.route.filters and recipe.target not in ("llama-swap", "json"):
        warnings.append(
            "It was measured with llama-swap's filters on each request. Keep them in front of it."
        )
    document = target.render(picked)
    return Document(document.text, [*warnings, *document.notes])
