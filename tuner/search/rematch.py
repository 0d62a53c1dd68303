"""Races a retune's answer against the user's first command, for the gain that is claimed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tuner.core.config import Config
from tuner.core.machine import Machine
from tuner.core.measurement import DepthGoal, Measurement, Sample
from tuner.core.profile import Confirmation
from tuner.core.protocols import Bench, Limits
from tuner.core.request import Request
from tuner.search.budget import Budget
from tuner.search.decide.confirmation import summarise
from tuner.search.decide.eligibility import setbacks
from tuner.search.entries import Seen
from tuner.search.history import History
from tuner.search.race import race
from tuner.search.runner import Runner

# The two commands have different flags of their own, so their configs alone may be equal.
_FIRST, _ANSWER = Config("the first command"), Config("the answer")

Side = tuple[Bench, Config]


@dataclass(frozen=True)
class _TwoBenches:
    first: Side
    answer: Side

    def now(self) -> float:
        return self.answer[0].now()

    def ram_room_bytes(self) -> int:
        return self.answer[0].ram_room_bytes()

    def measure(
        self,
        config: Config,
        requests: Sequence[Request],
        limits: Limits,
        keep_going: Callable[[Sequence[Sample]], bool],
        depth: DepthGoal | None = None,
    ) -> Measurement:
        bench, own = self.first if config == _FIRST else self.answer
        return replace(bench.measure(own, requests, limits, keep_going, depth), config=config)


def rematch(
    history: History, first: Side, answer: Side, budget: Budget, last_gain: float
) -> Confirmation | str:
    """`history` is the retune's. A text says why there is no result."""
    brief = replace(history.brief, baseline=_FIRST, budget=budget, machine=Machine())
    run, ours = Runner(brief, _TwoBenches(first, answer)), history.paces[answer[1]]
    run.add(Seen(history.seen))
    race(run, _ANSWER, replace(ours, request_seconds=ours.request_seconds * last_gain), ours)
    if setbacks(run.history):
        return f"the answer itself failed there, as {setbacks(run.history)[0].outcome}"
    if found := summarise(run.history):
        return replace(found, finalist=answer[1])
    has_failed = any(trial.outcome.is_failure for trial in run.trials)
    return "that command fails on this build" if has_failed else "the budget had run out"
