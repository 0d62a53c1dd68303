"""`tune`: plan, baseline, search, confirm, answer."""

from collections.abc import Callable

from tuner.bench.hooks import hooks
from tuner.core.events import Noted, OnEvent, Planned
from tuner.core.interrupts import uninterrupted
from tuner.core.profile import Profile
from tuner.core.wishes import Wishes
from tuner.hardware.lock import claim_devices
from tuner.run.answer import answer
from tuner.run.fingerprint import take_fingerprint
from tuner.run.plan import Plan, make_plan
from tuner.run.preparing import prepare
from tuner.run.saving import keep, with_fingerprint
from tuner.run.sensing import after_stopping
from tuner.run.session import open_records
from tuner.search.budget import Budget
from tuner.search.procedure import measure_all
from tuner.store.database import open_database


def fulfil(wishes: Wishes, on_event: OnEvent, started: float) -> Profile:
    """`started` is when the user began waiting, which is where the budget counts from."""
    plan = make_plan(wishes, say=lambda text: on_event(Noted(text)))
    return carry_out(plan, on_event, started, lambda profile: keep(profile, plan, on_event))


def carry_out(
    plan: Plan,
    on_event: OnEvent,
    started: float,
    finish: Callable[[Profile], Profile] = lambda profile: profile,
) -> Profile:
    """Steps 2 to 5. `finish` saves the profile; until it has, the run can be resumed.

    It is called before `--after`, which may start a server from the files that it writes.
    """
    on_event(Planned(plan.overview, plan.budget_seconds))
    wishes, budget = plan.wishes, Budget(plan.budget_seconds, started)

    def note(text: str) -> None:
        on_event(Noted(text))

    with (
        claim_devices(plan, note),
        open_database(wishes.storage, note) as database,
        hooks(wishes.before, wishes.after, note),
    ):
        plan = after_stopping(plan) if wishes.before else plan
        fingerprint = take_fingerprint(plan)
        plan, run = prepare(plan, budget, on_event)
        with open_records(plan, fingerprint, run, database) as records:
            measure_all(run, plan.space, records.ledger, records.journal.earlier)
            profile = answer(plan, run, records.study)
        with uninterrupted():
            profile = finish(with_fingerprint(profile, fingerprint))
            if not profile.interrupted:
                records.journal.discard()
    return profile
