"""Compares a retune's result with the user's first command, the one originally tuned.

A retune's baseline is the previous result, but a reported gain is always over the first command.
"""

from dataclasses import replace

from tuner.core.command import is_same_command
from tuner.core.errors import InputError
from tuner.core.profile import Profile, Verdict
from tuner.core.wishes import Wishes
from tuner.core.wording import describe_gain
from tuner.export.picks import with_command
from tuner.llama.template import Template
from tuner.run.plan import Plan
from tuner.run.retuning.replanning import replan
from tuner.search.decide.statistics import ENOUGH_PROMPTS
from tuner.store.profiles import (
    first_command,
    load_history,
)


def first_template(old: Profile, plan: Plan, given: Wishes) -> Template | None:
    """The user's first command, read for this build, or None if it does not work.

    If the plan's baseline is that same command, `plan.template` itself is returned.
    """
    tunes = (
        each for each in [old, *load_history(old.name)[::-1]] if not each.starts_from_an_answer
    )
    # The verdict `fixed` means that the first command failed, so it cannot be timed.
    if (tune := next(tunes, None)) and tune.verdict is Verdict.FIXED:
        return None
    try:
        first = replan(old, first_command(old), replace(given, keep_quant=True)).template
    except InputError:
        return None
    commands = (each.command(each.baseline, plan.scenario) for each in (first, plan.template))
    return plan.template if is_same_command(*commands) else first


def against_the_first(new: Profile, first: Template | None, given: Wishes) -> Profile:
    """Sets the profile's speedup to its gain over the first command.

    The verdict is still about the previous result, unless the first command proved faster and is
    recommended again.
    """
    if not (first and (race := new.first_race)):
        return replace(new, speedup=None)
    figures = describe_gain(race.speedup, "your first command", new.goal)
    may_go_back = not given.is_unattended or first.baseline.model == new.recommended.config.model
    if race.speedup.high >= 1 or race.requests < ENOUGH_PROMPTS or not may_go_back:
        return replace(
            new, speedup=race.speedup, reason=f"{new.reason} The command below is {figures}."
        )
    reason = f"Go back to your first command: on this build, the tuned one is only {figures}."
    back = with_command(new, first.command(first.baseline, new.scenario), reason)
    return replace(back, verdict=Verdict.KEEP, finalist=None, findings=[], first_race=race)
