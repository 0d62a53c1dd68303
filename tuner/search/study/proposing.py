"""Hill-climbs over the timing models' predictions to find the config most worth a launch.

Configs are compared with the *leader*, the best so far. A proposal's *hope* is its predicted gain,
lowered for its chance of failing. Its *promise* is its expected improvement, which also values
uncertainty.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import NormalDist

import numpy as np

from tuner.core.config import Config
from tuner.core.machine import Setup
from tuner.core.measurement import Outcome, Sample
from tuner.core.profile import Step
from tuner.core.settings import SETTINGS, Cost
from tuner.core.timing import TIE
from tuner.predict.beliefs import Draws
from tuner.predict.forecast import Evidence, Forecast
from tuner.search.decide.eligibility import needs_a_score
from tuner.search.decide.ranking import burden, leader
from tuner.search.entries import Elsewhere, Fit, Traced
from tuner.search.history import History
from tuner.search.learning import expected_log_seconds
from tuner.search.room import Room, room_in
from tuner.search.space.choices import Choice
from tuner.search.space.levers import Lever, Worth, climb
from tuner.search.study.chances import Chances

_NORMAL = NormalDist()
_REFINED_STARTS = 2
_LEAST_CHANCE = 0.02
_HUNCH_DOUBT = 0.1
_SCORING_DISCOUNT = 0.6  # a config that needs a quality score costs a launch more, or two
_FAR_BEHIND = 3  # the logarithm of the gain that any config promises while none works
_A_REQUEST = Sample("", 1, 300, 0.1, 300, 0.9)  # stands in for the workload until one is timed


@dataclass(frozen=True)
class Proposal:
    choice: Choice
    rung: int
    config: Config
    gain: float  # the logarithm of the leader's time over its own, as expected
    doubt: float  # the standard deviation of `gain`, as far as one launch can settle it
    chance: float  # the chance that it works and may be recommended

    @property
    def hope(self) -> float:
        """Its expected gain, which a poor chance can only lower."""
        return min(self.gain, self.gain * self.chance) - 0.01 * (1 - self.chance)

    @property
    def as_a_hunch(self) -> "Proposal":
        """This proposal with no expected gain and a fixed doubt.

        It suits a config whose time the models cannot predict.
        """
        return replace(self, gain=0, doubt=_HUNCH_DOUBT)

    @property
    def promise(self) -> float:
        """The expected improvement on the leader."""
        ratio = self.gain / self.doubt
        return self.chance * max(
            self.gain * _NORMAL.cdf(ratio) + self.doubt * _NORMAL.pdf(ratio), 0
        )


class Proposer:
    """Appraises configs for one state of the history.

    With a `cap`, every config is placed to keep within that much VRAM.
    """

    def __init__(
        self,
        history: History,
        allows: Callable[[Config], bool],
        cap: float | None = None,
        setup: Setup | None = None,
    ) -> None:
        self.room = Room(history, setup) if setup else room_in(history)
        self._history, self._allows, self._cap = history, allows, cap
        self._space, self._levers = history.brief.space, self.room.levers
        self._chances = Chances(history, self.room)
        self._appraised: dict[Choice, Proposal | None] = {}

    def proposals(self) -> list[Proposal]:
        """Returns the proposals that may still be launched, the most promising first."""
        return sorted(filter(self._is_fresh, self.climbed()), key=self.promise_of, reverse=True)

    def climbed(self) -> list[Proposal]:
        """Climbs for the best time and then for the most promise, and returns every config met."""
        end = self._climb(self._starts())
        if self._cap is None:
            promise = partial(self._worth, self.promise_of)
            climb(end, self._every_lever(promise), promise)
        return [each for each in self._appraised.values() if each]

    def at_context(self, tokens: int) -> list[Proposal]:
        """Climbs for the best time with this context size, and returns every config met."""
        self._climb(start.with_config(context_tokens=tokens) for start in self._starts())
        return [p for p in self._appraised.values() if p and p.config.context_tokens == tokens]

    def _climb(self, starts: Iterable[Choice]) -> Choice:
        levers, hope = self._levers, partial(self._worth, lambda each: each.hope)
        first = [*levers.of_the_engine, *levers.of_the_guesser]
        ends = sorted({climb(start, first, hope): 0 for start in starts}, key=hope)
        return [climb(end, self._every_lever(hope), hope) for end in ends[-_REFINED_STARTS:]][-1]

    def appraise(self, choice: Choice) -> Proposal | None:
        """Places a choice and predicts its gain. None if it cannot be launched or does not fit."""
        if choice not in self._appraised:
            self._appraised[choice] = self._appraise(choice)
        return self._appraised[choice]

    def promise_of(self, proposal: Proposal) -> float:
        discount = _SCORING_DISCOUNT if needs_a_score(self._history, proposal.config) else 1
        return proposal.promise * discount * self._is_fresh(proposal)

    def _worth(self, measure: Callable[[Proposal], float], choice: Choice) -> float:
        proposal = self.appraise(choice)
        return measure(proposal) if proposal else -math.inf

    def _every_lever(self, worth: Worth) -> list[Lever]:
        levers = self._levers
        ngram: Lever = partial(levers.ngram, worth) if self._may_look_up else levers.no_ngram
        return [ngram, *levers.of_the_guesser, levers.quant, *levers.of_the_engine]

    def _starts(self) -> Iterator[Choice]:
        """Gives the climbs' starting points: the leader, and each quant with each model drafter.

        The latter get the settings that take least memory. Several small savings may be needed for
        one more layer, so a climb must begin with them.
        """
        best, levers = leader(self._history), self._levers
        own = self.room.choice_of(best.config if best else self._history.baseline)
        yield own
        lean = Choice(own.config)
        for name in self._space.runtime if self.room.is_active else ():
            if SETTINGS[name].cost is not Cost.QUALITY:
                lean = min(levers.setting(name, lean), key=self._least_memory)
        ngram = levers.inside(own.config.ngram)
        for start in levers.quant(lean):
            for guesser in levers.guessers():
                is_stackable = not guesser or self._space.allows_stacks
                yield start.with_drafters(ngram if is_stackable else None, guesser)

    def _least_memory(self, choice: Choice) -> float:
        guesser = list(self._levers.guessers())[-1]
        config = choice.with_drafters(None, guesser).config
        return sum(self.room.ladder.predict_at(config, self.room.ladder_top).vram_bytes)

    def _appraise(self, choice: Choice) -> Proposal | None:
        history, room, drafters = self._history, self.room, choice.config.drafters
        is_inside = drafters == history.baseline.drafters or self._space.holds(drafters)
        if not (is_inside and self._space.can_launch(choice.config)):
            return None
        if (rung := room.rung_for(choice, self._cap)) is None:
            return None
        config = room.at(choice, rung)
        if (chance := self._chances.of(config)) < _LEAST_CHANCE or not self._allows(config):
            return None
        gains = self._to_beat - self._log_seconds(config) - math.log(burden(history, config))
        spread = max(float(gains.std()), 1e-6)
        doubt = spread**2 / math.hypot(spread, self._fit.forecast.evidence.noise)
        return Proposal(choice, rung, config, gains.mean(), doubt, chance)

    def _log_seconds(self, config: Config) -> Draws:
        return expected_log_seconds(self._fit, self.room, config, self._history.baseline)

    @cached_property
    def _to_beat(self) -> Draws:
        history = self._history
        if best := leader(history):
            return self._log_seconds(best.config) + math.log(burden(history, best.config))
        return self._log_seconds(history.baseline) + _FAR_BEHIND

    @cached_property
    def _fit(self) -> Fit:
        brief = self._history.brief
        if fit := self._history.fit:
            return fit
        nothing = Evidence(brief.machine, brief.concurrency, [_A_REQUEST], goal=brief.goal)
        return Fit(Forecast.fit(nothing, brief.learned, None), {}, {})

    @cached_property
    def _may_look_up(self) -> bool:
        """Whether n-gram drafters may be proposed yet.

        They wait for the untimed launch that gathers replies to simulate them on, unless the space
        requires a drafter.
        """
        return bool(self._history.latest(Traced)) or not self._space.allows_no_drafter

    def _is_fresh(self, proposal: Proposal) -> bool:
        """Whether the config has yet to be launched, here or on another machine.

        One that was stopped early may be tried once more, should it come to promise most.
        """
        trials = self._history.launches_of(proposal.config)
        outcomes = [
            t.outcome for t in trials if self._cap or t.step is not Step.FRONT or not t.samples
        ]
        return outcomes in ([], [Outcome.RACED_OUT]) and proposal.choice not in self._taken

    def has_an_idle_setting(self, config: Config) -> bool:
        """Whether the config changes a setting that cannot affect its predicted time.

        An example is a drafter's KV type with no drafter. Settings that the user's search space
        names do not count, since they are tried anyway.
        """
        forecast, placed = self._fit.forecast, self.room.spelled_out(config)
        chosen = self._space.chosen(config.runtime)
        for name in chosen.keys() - self._space.named:
            others = self._space.completed({n: v for n, v in chosen.items() if n != name})
            without = replace(placed, runtime=others)
            is_implied = others == config.runtime  # as `-b` is by a larger `-ub`
            if not is_implied and np.array_equal(
                forecast.seconds(placed), forecast.seconds(without)
            ):
                return True
        return False

    @cached_property
    def _taken(self) -> set[Choice]:
        """The choices that other machines have measured or claimed, which are not launched here.

        One that beat this run's leader is left out, since it must be run here too in order to win.
        """
        history, best = self._history, leader(self._history)
        to_beat = (best and history.relative_time(best.samples)) or 1
        latest = {each.choice: each for each in history.every(Elsewhere)}
        return {
            choice
            for choice, each in latest.items()
            if each.is_held and not (each.is_sound and math.exp(each.log_time or 0) * TIE < to_beat)
        }
