"""Races a retune's recommended command against the one that the user first gave.

That race gives the speed-up that the retune reports. It is not run again where an upgrade has left
the speed of both commands as it was.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from tuner.core.config import Config
from tuner.core.machine import Machine
from tuner.core.measurement import Measurement, Sample
from tuner.core.profile import Confirmation
from tuner.core.protocols import Limits
from tuner.core.timing import by_request, relative_time
from tuner.core.wording import describe_outcome
from tuner.search.baseline import FIRST_REQUEST_SECONDS
from tuner.search.budget import Budget
from tuner.search.contest import Benches, Side
from tuner.search.cutting import cutter
from tuner.search.decide.confirmation import summarise
from tuner.search.decide.eligibility import setbacks
from tuner.search.decide.output import what_broke
from tuner.search.entries import Seen
from tuner.search.history import History
from tuner.search.race import race
from tuner.search.runner import Runner

# The two commands have different flags of their own, so their configs alone may be equal.
_FIRST, _ANSWER = Config("the first command"), Config("the answer")
# The factor within which a command's time counts as unchanged: twice the usual noise between two
# launches. It is exceeded more often on a noisy machine, which then races again.
_UNCHANGED = 1.07


@dataclass(frozen=True)
class LastRace:
    """The race that a tune's answer won, and each side's samples from that tune's search."""

    result: Confirmation
    first: Sequence[Sample]
    answer: Sequence[Sample]

    def still_holds(self, history: History, first: Side, answer: Side, budget: Budget) -> bool:
        """Whether both commands run as fast and as well as they did. `history` is the retune's.

        The retune has timed the answer, so this launches only the first command. A small gain never
        holds, since changes too slight to see could have undone it.
        """
        if answer[1] != history.baseline or self.result.speedup.low < _UNCHANGED**2:
            return False
        if not _is_unchanged(history, history.yardstick.measurement, self.answer):
            return False
        (bench, config), brief, ours = first, history.brief, history.usual_pace
        seconds = fmean(sample.seconds for sample in self.first) / brief.concurrency
        theirs = replace(ours, request_seconds=seconds)
        spare = budget.deadline - bench.now() - brief.least_confirmation_seconds(ours + theirs)
        if 0 < spare < theirs.seconds(len(self.first)):  # there is time for a race, but not both
            return False
        cuts = {s.request: s.natural_tokens and s.generated_tokens for s in self.first}
        requests = [request for request in brief.requests if request.id in cuts]
        limits = Limits(budget.deadline, FIRST_REQUEST_SECONDS, lambda r: cutter(cuts[r.id])(r))
        now = bench.measure(config, requests, limits, lambda _: True)
        return len(now.samples) == len(cuts) and _is_unchanged(history, now, self.first)


def _is_unchanged(history: History, now: Measurement, before: Sequence[Sample]) -> bool:
    # A reply that was cut both times is not scaled to full length, which would magnify its noise.
    lengths = {sample.request: sample.generated_tokens for sample in now.samples}
    timed = [
        s if lengths.get(s.request, 0) > s.generated_tokens else replace(s, natural_tokens=None)
        for s in before
    ]
    time = relative_time(now.samples, by_request(timed), history.brief.goal) or 0
    has_broken = what_broke(now.config, now.samples, now.refusals, by_request(before))
    return 1 / _UNCHANGED < time < _UNCHANGED and not has_broken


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
