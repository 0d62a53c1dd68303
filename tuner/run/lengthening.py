"""The extra stage of `--ctx max`, which chooses the context length before the tune proper.

It finds the best speed at a short context, and then the longest context that keeps that speed.
"""

import time
from dataclasses import dataclass, replace
from functools import partial

from tuner.bench.servers import Servers
from tuner.core.events import Noted, OnEvent
from tuner.run.plan import Plan
from tuner.run.session import Session, measure
from tuner.run.survey import Survey
from tuner.search.budget import Budget
from tuner.search.longest import find_longest, sequel_of

_SHARE = 0.5  # of a stated budget, for choosing the context


@dataclass(frozen=True)
class Lengthened:
    """The measurements that chose the context, and the inputs of the tune for that context."""

    session: Session
    plan: Plan
    survey: Survey
    budget: Budget


def lengthen(
    plan: Plan, survey: Survey, servers: Servers, budget: Budget, on_event: OnEvent
) -> Lengthened:
    short, most = survey.scenario.context_tokens, plan.training_context_tokens or 0
    on_event(Noted(f"Finding the best speed at {short} tokens, and how long a context keeps it."))
    first = replace(budget, stated_seconds=budget.stated_seconds and _SHARE * budget.stated_seconds)
    session = measure(
        plan, survey, servers, first, None, on_event, partial(find_longest, most=most)
    )
    history, now = session.history, time.monotonic()
    if history.interrupted:
        return Lengthened(session, plan, survey, budget)
    tokens, sequel = sequel_of(history)
    on_event(Noted(f"Tuning for a context of {tokens} tokens."))
    setup = replace(survey.machine.setup, context_tokens=tokens)
    return Lengthened(
        session,
        replace(plan, sequel=sequel, learned=history.fit.forecast.learned if history.fit else {}),
        replace(
            survey,
            scenario=replace(survey.scenario, context_tokens=tokens),
            machine=replace(survey.machine, setup=setup),
        ),
        Budget(budget.stated_seconds and max(budget.deadline - now, 1), now, budget.auto_launches),
    )
