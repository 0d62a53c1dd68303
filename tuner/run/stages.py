"""Takes a tune through its stages: planning, an untimed check, measuring and saving.

The lock against other tuners is held meanwhile, and `--before` and `--after` run around it.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from tuner.bench.hooks import hooks
from tuner.bench.servers import Servers
from tuner.core.events import Noted, OnEvent, Planned, Working
from tuner.core.interrupts import uninterrupted
from tuner.core.profile import Profile
from tuner.core.wishes import Wishes
from tuner.hardware.lock import claim_devices
from tuner.run.answer import make_answer
from tuner.run.lengthening import lengthen
from tuner.run.plan import Plan, make_plan
from tuner.run.saving import keep
from tuner.run.session import Session, measure, open_servers
from tuner.run.starting import first_words
from tuner.run.survey import Survey, take_survey
from tuner.search.budget import Budget
from tuner.search.history import History
from tuner.search.longest import contexts_in
from tuner.store.database import Database, open_database

Rematch = Callable[[Profile, History, Servers, Budget], Profile]


def fulfil(wishes: Wishes, on_event: OnEvent, started: float) -> Profile:
    """Plans, runs and saves a tune. The budget counts from `started`, when the command began."""
    plan = make_plan(wishes, say=lambda text: on_event(Noted(text)))
    return carry_out(plan, on_event, started, lambda profile: keep(profile, plan, on_event))


def carry_out(
    plan: Plan,
    on_event: OnEvent,
    started: float,
    save: Callable[[Profile], Profile],
    rematch: Rematch | None = None,
) -> Profile:
    """Runs a plan and passes the profile to `save`. Until that returns, the run can be resumed.

    `save` is called before `--after`, which may start a server from the files that it writes. A
    retune gives a `rematch`, which times the result against the user's first command.
    """
    on_event(Planned(plan.overview, plan.budget_seconds))
    wishes, whole = plan.wishes, Budget(plan.budget_seconds, started, plan.search_launches)
    budget = whole.before_a_rematch if rematch else whole

    def note(text: str) -> None:
        on_event(Noted(text))

    with (
        claim_devices(plan.name, plan.gpus, note),
        open_database(wishes.storage, note) as database,
        hooks(wishes.before, wishes.after, note),
    ):
        is_new = wishes.saved is None and not wishes.wants_the_longest_context
        on_event(Working("Loading the model", "to see its context and the memory that it takes"))
        survey = take_survey(plan, budget.deadline, note, first_words if is_new else lambda *_: ())
        with open_servers(plan, survey) as servers:
            profile, sessions = _tune(plan, survey, servers, budget, database, on_event)
            if rematch and not profile.interrupted:
                profile = rematch(profile, sessions[-1].history, servers, whole)
        profile = replace(profile, elapsed_seconds=time.monotonic() - started)
        with uninterrupted():
            profile = save(profile)
            for session in () if profile.interrupted else sessions:
                with suppress(OSError):
                    session.journal.unlink()
    return profile


def _tune(
    plan: Plan,
    survey: Survey,
    servers: Servers,
    budget: Budget,
    database: Database | None,
    on_event: OnEvent,
) -> tuple[Profile, list[Session]]:
    most = plan.training_context_tokens or 0
    if not (plan.wishes.wants_the_longest_context and (survey.scenario.context_tokens or 0) < most):
        session = measure(plan, survey, servers, budget, database, on_event)
        return make_answer(plan, survey, session), [session]
    longer = lengthen(plan, survey, servers, budget, on_event)
    if longer.session.history.interrupted:
        return make_answer(plan, survey, longer.session), [longer.session]
    servers = replace(servers, scenario=longer.survey.scenario)
    session = measure(longer.plan, longer.survey, servers, longer.budget, database, on_event)
    profile = make_answer(plan, longer.survey, session)
    tried = contexts_in(longer.session.history, session.history, profile.recommended.config, most)
    seconds = budget.stated_seconds or longer.session.elapsed_seconds + profile.budget_seconds
    return replace(profile, contexts=tried, budget_seconds=seconds), [longer.session, session]
