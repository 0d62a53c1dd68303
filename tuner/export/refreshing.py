"""Keeps exported files in step with their profile."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tuner.core.command import Command
from tuner.core.errors import SpectuneError
from tuner.core.profile import Profile
from tuner.export.files import objection_to, write_output
from tuner.export.picks import with_command, with_pick
from tuner.export.targets import render
from tuner.llama.grouping import has_api_key
from tuner.store.exports import Recipe, Written, digest_of, exports_of, forget, remember

Translate = Callable[[Command], Command]  # into the flags of the build that is there now

_CARRIED_OVER = (
    "It is the same point as before, in this build's flags, and the retune did not measure it. "
    "For a new front, tune and export again."
)


def refresh_exports(old: Profile, new: Profile, translate: Translate) -> list[str]:
    """Write again each file exported from this profile's name. A failure costs only a note."""
    notes = []
    for path, recipe in exports_of(new.name):
        if not path.exists():
            if path.parent.is_dir():  # otherwise its disk may only be away
                forget(str(path))
            notes.append(f"{path} is gone, so it is not refreshed.")
            continue
        try:
            notes += _refresh(path, recipe, *_follow(recipe, old, new, translate))
        except (SpectuneError, OSError) as error:
            notes.append(f"{path} is not refreshed, and keeps its old command. {error}")
    return notes


def _follow(
    recipe: Recipe, old: Profile, new: Profile, translate: Translate
) -> tuple[Profile, str | None]:
    """The profile and the pick to write.

    A retune's front has only the answer and its neighbours. Its smallest point may need far more
    memory than the one that was exported, and its numbers stand for other configs.
    """
    if recipe.pick in (None, "fastest"):
        return new, recipe.pick
    is_retuned = old.provenance and old.provenance.retune
    held = (is_retuned and recipe.command) or with_pick(old, recipe.pick)[0].recommended
    if held.argv != old.recommended.argv:
        return with_command(new, translate(held), _CARRIED_OVER), None
    is_named = any(recipe.pick in point.picks for point in new.pareto)
    return new, recipe.pick if is_named else None


def _refresh(path: Path, recipe: Recipe, profile: Profile, pick: str | None) -> list[str]:
    document = render(profile, replace(recipe, pick=pick))
    command, data = with_pick(profile, pick)[0].recommended, document.text.encode()
    objection = objection_to(path, data)
    if recipe.command and has_api_key(recipe.command) and not has_api_key(command):
        objection = "was written for a command with an API key, and the new one has none"
    if objection:
        return [f"{path} {objection}, so it is left alone. Export with --force to replace it."]
    recipe = replace(recipe, command=command)
    if path.read_bytes() == data:
        remember(Written(str(path), digest_of(data), recipe))
        return [f"{path} needs no change."]
    notes = [*document.notes, *write_output(path, document.text, force=False, recipe=recipe)]
    done = f"Refreshed {path}. Restart or reload whatever reads it."
    return [done, *(f"{path.name}: {note}" for note in notes)]
