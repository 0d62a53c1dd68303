"""All that a search knows: what it was asked to do (its `Brief`), and what has happened since.

A history is never changed. `plus` gives a longer one, and everything else is read from its entries.
The *yardstick* is the launch that trials are timed against, which is the baseline's if that works,
and the *reference* is its sample of each request.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from tuner.core.config import Config, Learned, LossyParts
from tuner.core.events import Estimated
from tuner.core.goal import Goal
from tuner.core.machine import Machine
from tuner.core.measurement import Depth, DepthGoal, Measurement, Outcome, Quality, Sample
from tuner.core.profile import Trial
from tuner.core.request import Request
from tuner.core.timing import Reference, by_request, relative_time, speed_of, unspent_seconds
from tuner.core.wishes import DEFAULT_MAX_KLD
from tuner.predict.ladder import Ladder
from tuner.search import entries as kinds
from tuner.search.budget import MIN_PAIRS, Budget, Pace
from tuner.search.headroom import Headroom
from tuner.search.space.choices import Space

_Kind = TypeVar("_Kind")
_LEAST_HELD_OUT_WAVES = 4
_NO_YARDSTICK = kinds.Yardstick(Measurement(Config(""), Outcome.OK), {}, 0)


@dataclass(frozen=True)
class Brief:
    """What a search is asked to do. Requests go out in waves of `concurrency`."""

    baseline: Config
    requests: Sequence[Request]
    budget: Budget
    space: Space
    concurrency: int = 1
    context_tokens: int | None = None
    machine: Machine = field(default_factory=Machine)
    max_kld: float = DEFAULT_MAX_KLD
    # Model parameters fitted by the run that this one retunes.
    learned: Learned = field(default_factory=dict)
    sequel: kinds.Sequel | None = None
    goal: Goal = Goal.TIME
    filler_tokens: int = 0  # the filler that `--depth` puts before each request
    is_retune: bool = False  # its baseline is an earlier answer
    baseline_name: str = "the baseline"  # what a verdict calls it

    @cached_property
    def ladder(self) -> Ladder:
        quants = [self.baseline.model, *(quant.path for quant in self.space.quants)]
        return Ladder(self.machine, quants, dict(self.sequel.lessons if self.sequel else {}))

    def depth_goal(self, after_samples: int = 0) -> DepthGoal | None:
        seconds = self.budget.depth_seconds(has_gpu=bool(self.machine.gpus))
        return DepthGoal(seconds, after_samples) if self.context_tokens else None

    def least_confirmation_seconds(self, pair: Pace) -> float:
        """Returns the time of the shortest race against the baseline, given a pair's pace.

        Each of its launches sends one repeated wave of requests and one new wave.
        """
        return MIN_PAIRS * pair.seconds(2 * self.concurrency)


@dataclass(frozen=True, eq=False)
class History:
    brief: Brief
    entries: tuple[kinds.Entry, ...] = ()

    def plus(self, *entries: kinds.Entry) -> "History":
        return History(self.brief, (*self.entries, *entries))

    @property
    def baseline(self) -> Config:
        return self.brief.baseline

    def every(self, kind: type[_Kind]) -> list[_Kind]:
        return [entry for entry in self.entries if isinstance(entry, kind)]

    def latest(self, kind: type[_Kind]) -> _Kind | None:
        return next((entry for entry in reversed(self.entries) if isinstance(entry, kind)), None)

    @cached_property
    def launches(self) -> Sequence[Trial]:
        """The trials, as later entries amended them, but without `excluded` filled in."""
        trials: list[Trial] = []
        for entry in self.entries:
            if isinstance(entry, kinds.Launch):
                trials.append(entry.trial)
            elif isinstance(entry, kinds.Fault):
                at = entry.trial - 1
                trials[at] = replace(trials[at], outcome=entry.outcome, reason=entry.reason)
            elif isinstance(entry, kinds.Yardstick):
                trials = [_timed_against(entry.reference, trial) for trial in trials]
        return trials

    def launches_of(self, config: Config) -> Sequence[Trial]:
        return self._by_config.get(config, ())

    def depth_of(self, config: Config) -> Depth | None:
        """The deepest test of a filled context that `config` passed."""
        depths = [t.depth for t in self.launches_of(config) if t.depth and not t.depth.failed]
        return max(depths, key=lambda depth: depth.tokens, default=None)

    @cached_property
    def yardstick(self) -> kinds.Yardstick:
        return self.latest(kinds.Yardstick) or _NO_YARDSTICK

    @property
    def reference(self) -> Reference:
        """The yardstick's sample of each request. Empty until a launch has worked."""
        return self.yardstick.reference

    def seconds_of(self, trial: Trial) -> float:
        """Returns the trial's seconds for the mean request, counting only what the goal counts."""
        return trial.speed.seconds_for(self.brief.goal) if trial.speed else math.inf

    def relative_time(self, samples: Sequence[Sample]) -> float | None:
        """Returns the samples' time over the yardstick's, counting only what the goal counts."""
        return relative_time(samples, self.reference, self.brief.goal)

    def searched_samples(self, config: Config) -> Sequence[Sample]:
        trials = self.launches_of(config)
        return next((t.samples for t in trials if t.step.is_ranked and t.samples), ())

    def stops_of(self, config: Config) -> Mapping[int, Sample]:
        """By depth, the requests that were timed while its context was filled."""
        launches = (each for each in self.every(kinds.Launch) if each.trial.config == config)
        return {tokens: sample for each in launches for tokens, sample in each.stops.items()}

    @property
    def baseline_works(self) -> bool:
        """Whether the baseline answered, and has not since died with its context full."""
        has_died = any(t.depth and t.depth.failed for t in self.launches_of(self.baseline))
        return self.yardstick.measurement.config == self.baseline and not has_died

    @property
    def slowest_seconds(self) -> float:
        """The time of the yardstick's slowest request, timed or not, with its reply whole."""
        first = self.yardstick.measurement
        return max(
            [first.priming_seconds, *(s.seconds + unspent_seconds([s]) for s in first.samples)]
        )

    @cached_property
    def paces(self) -> Mapping[Config, Pace]:
        """Each config's pace, from its first launch that worked."""
        return {e.trial.config: e.pace for e in reversed(self.every(kinds.Launch)) if e.pace}

    @property
    def usual_pace(self) -> Pace:
        return self.paces[self.yardstick.measurement.config]

    @cached_property
    def whole_tokens(self) -> Mapping[str, int]:
        """The length of each request's first whole reply."""
        samples = (s for trial in reversed(self.launches) for s in trial.samples)
        return {s.request: s.generated_tokens for s in samples if not s.natural_tokens}

    @property
    def replies(self) -> Mapping[str, str]:
        """Each request's first whole reply."""
        launches = reversed(self.every(kinds.Launch))
        return {request: text for launch in launches for request, text in launch.replies.items()}

    @cached_property
    def headroom(self) -> Headroom:
        free = {entry.gpu: entry.free_bytes for entry in self.every(kinds.FreeVram)}
        baseline = self.yardstick.measurement.gpus if self.baseline_works else ()
        return Headroom(self.brief.machine, free, baseline)

    @cached_property
    def qualities(self) -> Mapping[LossyParts, Quality | str]:
        return {score.parts: score.quality for score in self.every(kinds.Score)}

    def quality_of(self, config: Config) -> Quality | None:
        quality = self.qualities.get(config.lossy_parts)
        return quality if isinstance(quality, Quality) else None

    @cached_property
    def fit(self) -> kinds.Fit | None:
        return self.latest(kinds.Fit)

    @property
    def seen(self) -> int:
        """How many of the requests the search has looked at in any way."""
        sent = [yardstick.searched for yardstick in self.every(kinds.Yardstick)]
        return max([0, *sent, *(entry.requests for entry in self.every(kinds.Seen))])

    @cached_property
    def held_out(self) -> Sequence[Request]:
        """The requests that the search has not seen, which are left for the final race.

        Turns of a chat that the search saw are left out too, unless there are no others.
        """
        seen, rest = self.brief.requests[: self.seen], self.brief.requests[self.seen :]
        groups = {request.group for request in seen} - {None}
        return [request for request in rest if request.group not in groups] or rest

    @property
    def has_enough_held_out(self) -> bool:
        return len(self.held_out) >= _LEAST_HELD_OUT_WAVES * self.brief.concurrency

    def racing_pool(self, finalist: Config) -> Sequence[Request]:
        """Returns the requests for the finalist's race: those held out, and any it already has.

        If too few are held out, returns all the requests.
        """
        if not self.has_enough_held_out:
            return self.brief.requests
        raced = {s.request for pair in self.pairs_of(finalist) for s in pair.finalist.samples}
        ids = raced | {request.id for request in self.held_out}
        return [request for request in self.brief.requests if request.id in ids]

    @property
    def finalist(self) -> Config | None:
        return latest.config if (latest := self.latest(kinds.Finalist)) else None

    def pairs_of(self, finalist: Config | None) -> list[kinds.Pair]:
        return [pair for pair in self.every(kinds.Pair) if pair.finalist.config == finalist]

    def last_looks(self, finalist: Config) -> int:
        """Counts the times that the finalist's race ran out of time or prompts.

        Returns 0 if the race has gone on since the last time.
        """
        events = [
            entry
            for entry in self.entries
            if entry == kinds.LastLook(finalist)
            or (isinstance(entry, kinds.Pair) and entry.finalist.config == finalist)
        ]
        has_ended = events and isinstance(events[-1], kinds.LastLook)
        return sum(isinstance(each, kinds.LastLook) for each in events) if has_ended else 0

    @property
    def expected_seconds(self) -> float:
        """The stated budget, or what an automatic one was estimated to take."""
        estimate = self.latest(Estimated)
        return estimate.total_seconds if estimate else self.brief.budget.total_seconds

    @property
    def interrupted(self) -> bool:
        return kinds.Mark.INTERRUPTED in self.marks

    @cached_property
    def marks(self) -> Sequence[kinds.Mark]:
        return self.every(kinds.Mark)

    @cached_property
    def _by_config(self) -> Mapping[Config, list[Trial]]:
        trials = defaultdict(list)
        for trial in self.launches:
            trials[trial.config].append(trial)
        return trials


def _timed_against(reference: Reference, trial: Trial) -> Trial:
    """Works a trial's speed out again on the reference's requests alone, if it timed more.

    It can then be ranked against the trials that will time only those.
    """
    has_more = by_request(trial.samples).keys() > reference.keys()
    return replace(trial, speed=speed_of([trial.samples], reference)) if has_more else trial
