"""Races whole commands against each other for `compare`, in rounds of one launch each.

Requests go out in *waves* of as many as are served at once. The *anchors* are the requests that
every launch repeats, which show how much launches vary.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice

from tuner.core.config import Config
from tuner.core.measurement import DepthGoal, Measurement, Outcome, Sample
from tuner.core.profile import Step
from tuner.core.protocols import Bench, Limits
from tuner.core.request import Request
from tuner.core.timing import by_request, seconds_per_token
from tuner.search.baseline import FIRST_REQUEST_SECONDS, as_the_user_has_it
from tuner.search.budget import MIN_PAIRS, Pace
from tuner.search.cutting import cutter, tokens_to_time
from tuner.search.decide.standings import Launches, Standings
from tuner.search.lineup import in_racing_order, in_sending_order
from tuner.search.runner import Runner

Side = tuple[Bench, Config]

_ROUNDS = 4  # in alternating order, so that a machine that slows evenly favours none
_MOST_WAVES, _MOST_REPEATED_WAVES = 16, 2
_SECONDS_A_COMMAND = 82  # under an automatic budget
# A reply is cut to this share of the tokens that the search would allow, but not below the least.
# Until the command's speed is known, it is cut to `_FIRST_TOKENS`.
_PLAIN_SHARE, _LEAST_TOKENS, _FIRST_TOKENS = 0.6, 32, 64


@dataclass(frozen=True)
class Benches:
    """A bench for several commands: each config is only a key for the real bench and config."""

    sides: Mapping[Config, Side]

    def now(self) -> float:
        return next(iter(self.sides.values()))[0].now()

    def ram_room_bytes(self) -> int:
        return next(iter(self.sides.values()))[0].ram_room_bytes()

    def measure(
        self,
        config: Config,
        requests: Sequence[Request],
        limits: Limits,
        keep_going: Callable[[Sequence[Sample]], bool],
        depth: DepthGoal | None = None,
    ) -> Measurement:
        bench, own = self.sides[config]
        return replace(bench.measure(own, requests, limits, keep_going, depth), config=config)


@dataclass
class Contest:
    """The rounds so far. Every launch sends the anchors, to show its noise, and new requests."""

    run: Runner
    launches: dict[Config, list[Measurement]]  # one for each whole round
    failures: dict[Config, Measurement] = field(default_factory=dict)
    _sent: int = 0

    @classmethod
    def hold(cls, run: Runner, configs: Sequence[Config]) -> "Contest":
        contest = cls(run, {config: [] for config in configs})
        while contest.launches and (waves := contest._waves()) and contest._play_a_round(waves):
            pass
        return contest

    @property
    def rounds(self) -> int:
        return min(map(len, self.launches.values()), default=0)

    @property
    def standings(self) -> Standings:
        whole = self.run.history.whole_tokens
        launches = {
            config: [replace(each, samples=_at_their_lengths(each, whole)) for each in own]
            for config, own in self.launches.items()
        }
        return Standings(self.run.brief, launches)

    def _waves(self) -> int:
        """Returns how many new waves the next round sends, or 0 if there is to be no next round."""
        run, played, rounds = (
            self.run,
            self.rounds,
            _ROUNDS if len(self.launches) > 1 else MIN_PAIRS,
        )
        if not played:
            return 1
        if played >= rounds or (played == MIN_PAIRS and self.standings.is_precise):
            return 0
        budget, width = run.budget, run.brief.concurrency
        seconds = budget.stated_seconds or _SECONDS_A_COMMAND * len(self.launches)
        left = budget.started + seconds - run.bench.now()
        paces = [Pace.mean([Pace.of(each) for each in own]) for own in self.launches.values()]

        def affordable(seconds: float) -> int:
            waves = range(_MOST_WAVES, 0, -1)
            costs = ((n, sum(pace.seconds((1 + n) * width) for pace in paces)) for n in waves)
            return next((n for n, cost in costs if cost <= seconds), 0)

        if waves := affordable(left / (rounds - played)) or min(affordable(left), 1):
            return waves
        if budget.is_stated:
            return int(played < MIN_PAIRS)
        return 2 * (played < MIN_PAIRS or self.standings.fastest is None)

    def _play_a_round(self, waves: int) -> bool:
        """Launches every command once, and drops those that fail. False if the time ran out."""
        requests, results = self._requests(waves), dict[Config, Measurement]()
        order = list(self.launches)[:: 1 if self.rounds % 2 else -1]
        for config in order:
            launch = self._launch(config, requests, results)
            if launch.outcome in (Outcome.CRASHED, Outcome.TIMED_OUT) and launch.samples:
                launch = self._launch(config, requests, results)  # one fault must not condemn it
            if launch.outcome is Outcome.RACED_OUT:
                return False
            results[config] = launch
        for config, launch in results.items():
            self.run.leave_out(launch.refusals)
            self.launches[config].append(launch)
        for config, launch in results.items():
            if launch.outcome.is_failure:
                self._drop(config, launch)
        while self.launches and not _anchors(self.launches):
            if self.run.bench.now() >= self.run.budget.deadline:
                self.launches = {config: own[:-1] for config, own in self.launches.items()}
                return False
            config = min(self.launches, key=lambda each: len(results[each].samples))
            reason = "it refuses requests that the others answer"
            self._drop(config, replace(results[config], outcome=Outcome.BAD_OUTPUT, reason=reason))
        return True

    def _drop(self, config: Config, launch: Measurement) -> None:
        del self.launches[config]
        self.failures[config] = launch

    def _requests(self, waves: int) -> list[Request]:
        """Returns the anchors and the next unsent requests.

        Once all have been sent they are repeated, which still averages out the noise of launches.
        """
        pool, width = self.run.brief.requests, self.run.brief.concurrency
        order, known = in_racing_order(pool), _anchors(self.launches)
        anchors = [r for r in order if r.id in known or not self.rounds][:width]
        others = [request for request in order if request not in anchors]
        unsent = max(len(others) - self._sent, _MOST_REPEATED_WAVES * width)
        number = min(waves * width, unsent, len(others))
        fresh = list(islice(cycle(others), self._sent, self._sent + number))
        self._sent += number
        return in_sending_order([*anchors, *fresh], pool)

    def _launch(
        self, config: Config, requests: Sequence[Request], so_far: Mapping[Config, Measurement]
    ) -> Measurement:
        """Launches one command, and records it as a trial.

        With no drafter, its replies are cut short if another command will show how long they are.
        """
        run, tokens = self.run, None
        may_cut = run.brief.concurrency == 1 and not self._drafts(config)
        others = [other for other in self.launches if other != config]
        is_shown = any(map(self._drafts, others)) or self._gives_whole_replies(so_far) != config

        def keep_going(samples: Sequence[Sample]) -> bool:
            nonlocal tokens
            if may_cut and is_shown and (rate := seconds_per_token(samples)):
                tokens = max(int(_PLAIN_SHARE * tokens_to_time(config, rate)), _LEAST_TOKENS)
            return True

        tokens = _FIRST_TOKENS if may_cut and is_shown else None
        keep_going([sample for launch in self.launches[config] for sample in launch.samples])
        limits = Limits(
            run.budget.deadline, FIRST_REQUEST_SECONDS, lambda r: cutter(tokens)(r), True
        )
        launch = as_the_user_has_it(run.launch(Step.CONFIRM, config, requests, limits, keep_going))
        run.record(Step.CONFIRM, launch, by_request(launch.samples))
        return launch

    def _drafts(self, config: Config) -> bool:
        samples = (sample for launch in self.launches[config] for sample in launch.samples)
        return bool(config.drafters) or any(sample.drafted_tokens for sample in samples)

    def _gives_whole_replies(self, so_far: Mapping[Config, Measurement]) -> Config:
        """Picks the command whose replies are left whole when no command has a drafter.

        That is the fastest, or in the first round the last one that has not failed.
        """
        working = [c for c in self.launches if c not in so_far or so_far[c].samples]
        if not self.rounds:
            return working[-1]
        return min(working, key=lambda c: seconds_per_token(self.launches[c][0].samples) or 0)


def _anchors(launches: Launches) -> set[str]:
    timed = [{*by_request(launch.samples)} for own in launches.values() for launch in own]
    return set.intersection(*timed) if timed else set()


def _at_their_lengths(launch: Measurement, whole: Mapping[str, int]) -> tuple[Sample, ...]:
    """Returns the samples with each cut reply's full length updated from `whole`.

    A reply may have been cut before any command had given it whole.
    """
    return tuple(
        replace(s, natural_tokens=whole.get(s.request, s.natural_tokens)) if s.natural_tokens else s
        for s in launch.samples
    )
