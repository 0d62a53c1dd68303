"""Names a tune that was given no name, without taking over the profile of another command."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tuner.core.command import is_same_command
from tuner.core.config import Scenario
from tuner.core.goal import Goal
from tuner.core.profile import Profile
from tuner.core.wishes import Wishes
from tuner.llama.template import Template
from tuner.run.room import least_context
from tuner.store.profiles import first_command, free_name, name_from
from tuner.workload.loading import Workload


def default_name(
    wishes: Wishes,
    template: Template,
    scenario: Scenario,
    workload: Workload,
    notes: list[str],
    *,
    context_is_ours: bool,
) -> str:
    def is_ours(revisions: Sequence[Profile]) -> bool:
        """Whether these saved revisions were tuned from the command that is being tuned now.

        A context or a number of slots that only a launch can settle is taken from the revisions.
        """
        first, theirs = first_command(revisions[0]), revisions[0].scenario
        tokens = scenario.context_tokens
        is_usual = any(_had_default_context(each, workload) for each in revisions)
        if wishes.wants_the_longest_context or (context_is_ours and is_usual):
            tokens = None
        settled = replace(
            scenario,
            context_tokens=tokens or theirs.context_tokens,
            slots=scenario.slots or theirs.slots,
        )
        command = template.command(template.baseline, settled)
        # Early profiles did not record inherited variables or the key, so assume the current ones.
        if not first.has_inherited:
            first = replace(
                first, env=command.env | first.env, requires=first.requires or command.requires
            )
        return is_same_command(command, first)

    source = Path(workload.source).stem.removeprefix("built-in ")
    # The goal, depth and `--ctx max` go into the name, so that such tunes do not replace each
    # other.
    questions = [str(wishes.goal)] * (wishes.goal != Goal.TIME)
    questions += [f"at-{scenario.depth_tokens}"] * bool(scenario.depth_tokens)
    questions += ["longest"] * wishes.wants_the_longest_context
    entry = wishes.model if wishes.model in template.route.names and template.route.origin else None
    usual = name_from(str(entry or Path(template.baseline.model).stem), source, *questions)
    if (name := free_name(usual, is_ours)) != usual:
        notes.append(
            f"The profile {usual} is for another command, and keeps its exported files and any "
            f"timer. This one is named {name}; give `--name {usual}` to replace that one instead."
        )
    return name


def _had_default_context(profile: Profile, workload: Workload) -> bool:
    """Whether spectune, and not the user, chose the profile's context.

    Early profiles do not record that. Their default was the least context that held the workload.
    """
    if not first_command(profile).has_inherited:
        least = least_context(workload.estimated_context_tokens, None)
        return least_context(0, None) <= (profile.scenario.context_tokens or 0) <= least
    return profile.provenance.settings.has_default_context
