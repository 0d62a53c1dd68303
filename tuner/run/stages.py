"""Takes a tune through its stages, with the machine held for it and the user's hooks around it."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from tuner.bench.hooks import hooks
from tuner.core.events import Noted, OnEvent, Planned
from tuner.core.interrupts import uninterrupted
from tuner.core.profile import Profile
from tuner.core.wishes import Wishes
from tuner.hardware.lock import claim_devices
from tuner.llama.template import Template
from tuner.run.answer import make_answer
from tuner.run.plan import Plan, make_plan
from tuner.run.saving import keep
from tuner.run.session import measure, race_the_first
from tuner.run.survey import take_survey
from tuner.search.budget import Budget
from tuner.store.database import open_database


def fulfil(wishes: Wishes, on_event: OnEvent, started: float) -> Profile:
    """`started` is when the user began waiting, which is where the budget counts from."""
    plan = make_plan(wishes, say=lambda text: on_event(Noted(text)))
    return carry_out(plan, on_event, started, lambda profile: keep(profile, plan, on_event))


def carry_out(
    plan: Plan,
    on_event: OnEvent,
    started: float,
    save: Callable[[Profile], Profile],
    first: Template | None = None,
    last_gain: float = 1,
) -> Profile:
    """Until `save` has returned, the run can be resumed.

    It is called before `--after`, which may start a server from the files that it writes.
    Where the baseline is an earlier answer, `first` is the command on which it gained `last_gain`.
    """
    on_event(Planned(plan.overview, plan.budget_seconds))
    wishes, whole = plan.wishes, Budget(plan.budget_seconds, started, plan.search_launches)
    budget = whole.before_a_rematch if first else whole

    def note(text: str) -> None:
        on_event(Noted(text))

    with (
        claim_devices(plan.name, plan.gpus, note),
        open_database(wishes.storage, note) as database,
        hooks(wishes.before, wishes.after, note),
    ):
        survey = take_survey(plan, budget.deadline, note)
        session = measure(plan, survey, budget, database, on_event)
        profile = make_answer(plan, survey, session)
        if first and not profile.interrupted:
            answer = profile.baseline if profile.finalist else profile.recommended
            note("Racing the answer against your first command, for its gain on this build.")
            race = race_the_first(plan, survey, session, (first, answer.config), whole, last_gain)
            profile = replace(profile, elapsed_seconds=time.monotonic() - started)
            if isinstance(race, str):
                why = f"Its gain on your first command is not known: {race}."
                profile = replace(profile, reason=f"{profile.reason} {why}")
            else:
                profile = replace(profile, first_race=race)
        with uninterrupted():
            profile = save(profile)
            if not profile.interrupted:
                with suppress(OSError):
                    session.journal.unlink()
    return profile
