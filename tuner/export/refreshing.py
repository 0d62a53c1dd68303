"""Rewrites exported files after their profile is retuned.

Each file has a `Recipe`, which records how it was exported, the command that it holds, and its
*first command*: the user's own, from which that one was tuned. A file takes the retune's *answer*
(its recommended command) only if it holds the answer that was retuned, or an earlier one for the
same first command. Any other file keeps its settings, respelled for the build that it runs.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tuner.core.command import Command, is_same_command
from tuner.core.errors import SpectuneError
from tuner.core.profile import Profile, Verdict
from tuner.export.files import advice_on_replacing, objection_to, write_output
from tuner.export.picks import with_command
from tuner.export.targets import render
from tuner.export.updating.files import update_entry
from tuner.store.exports import Recipe, Written, digest_of, exports_of, forget, remember
from tuner.store.profiles import first_command

# Respells one of a profile's commands for the build that is now at the profile's server path.
Translate = Callable[[Profile, Command], Command]

_CARRIED_OVER = (
    "Its old settings are kept, with their flags respelled for this build, and were not measured "
    "again. To replace them, export again."
)


def refresh_exports(earlier: Sequence[Profile], new: Profile, translate: Translate) -> list[str]:
    """Rewrite each file that was exported from this profile; a failure only adds a note.

    `earlier` holds the profile's revisions, and ends with the one that `new` is a retune of.
    """
    notes = []
    for path, recipe in exports_of(new.name):
        if not path.exists():
            if path.parent.is_dir():  # otherwise its disk may only be away
                forget(str(path), recipe.entry)
            notes.append(f"{path} is gone, so it is not refreshed.")
            continue
        try:
            notes += _bring_up_to_date(path, recipe, earlier, new, translate)
        except (SpectuneError, OSError) as error:
            notes.append(f"{path} is not refreshed, and keeps its old command. {error}")
    return notes


def _bring_up_to_date(
    path: Path, recipe: Recipe, earlier: Sequence[Profile], new: Profile, translate: Translate
) -> list[str]:
    held = recipe.command or earlier[-1].recommended
    first = recipe.first_command or _first_command_of(held, earlier)
    recipe = replace(recipe, first_command=first)
    line = [each for each in (*earlier, new) if is_same_command(first_command(each), first)]
    if line[-1:] == [new] and _takes_the_answer(recipe, held, line[:-1]):
        return _refresh(path, recipe, new)
    if line and (command := translate(line[-1], held)).argv != held.argv:
        carried = with_command(line[-1], command, "It was measured on an earlier build.")
        notes = _refresh(path, recipe, carried)
        return [*notes, f"{path.name}: {_CARRIED_OVER}"]
    return [f"{path} holds another command than the one that was retuned, and stays as it is."]


def _first_command_of(held: Command, earlier: Sequence[Profile]) -> Command:
    """Find the user's own command from which `held` was tuned, for a recipe that lacks it.

    It is that of the latest revision which offered `held`, or else of the latest of all.
    """
    sources = (
        each
        for each in reversed(earlier)
        if held.argv in (each.recommended.argv, *(point.argv for point in each.pareto))
    )
    return first_command(next(sources, earlier[-1]))


def _takes_the_answer(recipe: Recipe, held: Command, line: Sequence[Profile]) -> bool:
    """Whether a file that holds the command `held` should get the retune's answer.

    `line` is the earlier revisions with the same first command. The file gets it if `held` was
    recommended by the last full tune or since, or else if that tune was faster or a fix: a tune
    that showed no gain must not cost a file its confirmed answer. In that second case a file
    exported with `--pick` is left out, and its point is not picked again, since a retune's Pareto
    front has only the answer's neighbours.
    """
    line = [*(each for each in line[:-1] if not each.interrupted), line[-1]]
    tunes = [n for n, each in enumerate(line) if not each.provenance.retune]
    since = line[max(tunes, default=0) :]
    if any(held.argv == each.recommended.argv for each in since):
        return True
    return recipe.pick is None and since[0].verdict in (Verdict.FASTER, Verdict.FIXED)


def _refresh(path: Path, recipe: Recipe, profile: Profile) -> list[str]:
    done = f"Refreshed {path}. Restart or reload whatever reads it."
    if recipe.entry:
        updated = update_entry(path, profile, recipe)
        return [done, *updated.notes] if updated.difference else [f"{path} needs no change."]
    document = render(profile, replace(recipe, pick=None))
    recipe, data = replace(recipe, command=profile.recommended), document.text.encode()
    if objection := objection_to(path, data, recipe):
        return [f"{path} {objection}, so it is left alone. {advice_on_replacing(recipe)}"]
    if path.read_bytes() == data:
        remember(Written(str(path), digest_of(data), recipe))
        return [f"{path} needs no change."]
    notes = [*document.notes, *write_output(path, document.text, force=False, recipe=recipe)]
    return [done, *(f"{path.name}: {note}" for note in notes)]
