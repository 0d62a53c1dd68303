"""Compares a retune's result with the user's first command, the one originally tuned.

A retune's baseline is the previous result, but a reported gain is always over the first command.
"""

import time
from dataclasses import dataclass, replace
from itertools import takewhile

from tuner.bench.live import LiveBench
from tuner.bench.servers import Servers
from tuner.core.command import is_same_command
from tuner.core.errors import InputError
from tuner.core.events import OnEvent, Working
from tuner.core.profile import Profile, Verdict
from tuner.core.wishes import Wishes
from tuner.core.wording import describe_gain
from tuner.export.picks import with_command
from tuner.llama.template import Template
from tuner.run.plan import Plan
from tuner.run.retuning.replanning import replan
from tuner.search.budget import Budget
from tuner.search.decide.statistics import ENOUGH_PROMPTS
from tuner.search.history import History
from tuner.search.rematch import LastRace, rematch
from tuner.store.profiles import (
    first_command,
    load_history,
)

_AS_BEFORE = (
    "The previous answer and your first command both run as fast as when they were raced, so the "
    "result of that race stands."
)


def first_template(old: Profile, plan: Plan, given: Wishes) -> Template | None:
    """The user's first command, read for this build, or None if it does not work.

    If the plan's baseline is that same command, `plan.template` itself is returned.
    """
    tunes = (each for each in _lineage(old) if not each.starts_from_an_answer)
    # The verdict `fixed` means that the first command failed, so it cannot be timed.
    if (tune := next(tunes, None)) and tune.verdict is Verdict.FIXED:
        return None
    try:
        first = replan(old, first_command(old), replace(given, keep_quant=True)).template
    except InputError:
        return None
    commands = (each.command(each.baseline, plan.scenario) for each in (first, plan.template))
    return plan.template if is_same_command(*commands) else first


def last_race(old: Profile, plan: Plan) -> LastRace | None:
    """The race that `old`'s answer won in its tune, if the answer and workload are still those."""
    for each in _lineage(old):
        if each.workload.digest != plan.workload.digest:
            return None
        if each.verdict is Verdict.FASTER and each.confirmation and not each.starts_from_an_answer:
            first, answer = (
                next(t.samples for t in each.trials if t.config == side.config and t.samples)
                for side in (each.baseline, each.recommended)
            )
            return LastRace(each.confirmation, first, answer)
        if each.recommended != each.baseline or not each.starts_from_an_answer:
            return None
    return None


def _lineage(old: Profile) -> list[Profile]:
    """`old`, and then the finished revisions before it, newest first."""
    earlier = takewhile(lambda each: each != old, load_history(old.name))
    return [old, *reversed([each for each in earlier if not each.interrupted])]


@dataclass(frozen=True)
class Rival:
    """The user's first command. `last_gain` is the previous answer's speedup over it."""

    template: Template
    last_gain: float
    last_race: LastRace | None
    on_event: OnEvent

    def race(self, new: Profile, history: History, servers: Servers, budget: Budget) -> Profile:
        """Returns the retune's profile with its `first_race`, or with why there is none."""
        answer = (new.baseline if new.finalist else new.recommended).config
        if not budget.is_stated:  # the retune may have used up an automatic budget, so restart it
            budget = replace(budget, started=time.monotonic())
        ours = replace(servers, gpus=(), sensors={})
        # A saved slot's file name covers only what a config changes, and these two commands may
        # differ in other flags too. So the first command uses no saved slots.
        filler = ours.filler and replace(ours.filler, folder=None)
        theirs = replace(ours, template=self.template, filler=filler)
        sides = (LiveBench(theirs), self.template.baseline), (LiveBench(ours), answer)

        why = "to measure its gain on this build"
        self.on_event(Working("Timing the answer against your first command", why))
        if self.last_race and self.last_race.still_holds(history, *sides, budget):
            race = replace(self.last_race.result, finalist=answer, is_from_the_tune=True)
            return replace(new, first_race=race, reason=f"{new.reason} {_AS_BEFORE}")
        found = rematch(history, *sides, budget, self.last_gain)
        if isinstance(found, str):
            why = f"Its gain on your first command is not known: {found}."
            return replace(new, reason=f"{new.reason} {why}")
        return replace(new, first_race=found)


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
