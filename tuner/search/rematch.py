"""Races a retune's recommended command against the one that the user first gave.

That race gives the speed-up that the retune reports.
"""

from dataclasses import replace

from tuner.core.config import Config
from tuner.core.machine import Machine
from tuner.core.profile import Confirmation
from tuner.core.wording import describe_outcome
from tuner.search.budget import Budget
from tuner.search.contest import Benches, Side
from tuner.search.decide.confirmation import summarise
from tuner.search.decide.eligibility import setbacks
from tuner.search.entries import Seen
from tuner.search.history import History
from tuner.search.race import race
from tuner.search.runner import Runner

# The two commands have different flags of their own, so their configs alone may be equal.
_FIRST, _ANSWER = Config("the first command"), Config("the answer")


def rematch(
    history: History, first: Side, answer: Side, budget: Budget, last_gain: float
) -> Confirmation | str:
    """Returns the race's result, or the reason why there is none. `history` is the retune's."""
    brief = replace(history.brief, baseline=_FIRST, budget=budget, machine=Machine())
    run, ours = Runner(brief, Benches({_FIRST: first, _ANSWER: answer})), history.paces[answer[1]]
    run.add(Seen(history.seen))
    race(run, _ANSWER, replace(ours, request_seconds=ours.request_seconds * last_gain), ours)
    if setbacks(run.history):
        return (
            f"the answer itself failed in that race ({describe_outcome(setbacks(run.history)[0])})"
        )
    if found := summarise(run.history):
        return replace(found, finalist=answer[1])
    has_failed = any(trial.outcome.is_failure for trial in run.trials)
    return "that command fails on this build" if has_failed else "the budget had run out"
