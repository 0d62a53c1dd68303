"""Takes one config at a time through the study: ask, place, launch, score, tell."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import optuna

from tuner.core.config import Config, Drafters
from tuner.core.measurement import Outcome
from tuner.core.profile import Step, Trial
from tuner.core.timing import TIE, relative_time
from tuner.search.decide.eligibility import needs_a_score, why_refused
from tuner.search.decide.ranking import expected_seconds, leader
from tuner.search.entries import PassedOver, Untried
from tuner.search.runner import Runner
from tuner.search.study.launching import has_time, launch_trial, search_deadline
from tuner.search.study.ledger import Ledger
from tuner.search.study.placement import Placer
from tuner.search.study.quants import score_challengers
from tuner.search.study.tracing import refit_forecast

# The sampler has nothing new after this many idle suggestions for each launch of patience.
_REPEATS_A_LAUNCH = 6
# This many launches in a row that fail, or draft nothing, mean that other lengths will not help.
_MOST_FAILURES = 8
_NARROW = 1.25


class Searcher:
    """`start` is the baseline, with whatever placement has changed in its runtime."""

    def __init__(self, run: Runner, placer: Placer, ledger: Ledger) -> None:
        self._run, self._placer, self._space, self._ledger = run, placer, run.space, ledger
        self.start = run.baseline
        self.most_launches = run.budget.search_launches
        self.asked: set[Drafters] = set()  # whether they were launched or not
        self.is_opening = True  # what is asked for now is a likely win, and not a refinement
        self._failures = self._measured = 0

    @property
    def best(self) -> Config:
        """The leader's config, before it was placed."""
        trial = leader(self._run.history)
        config = trial.config if trial else self.start
        return replace(config, drafters=config.drafting, placement=None)

    @property
    def launches(self) -> int:
        return sum(trial.step is Step.SEARCH for trial in self._run.trials)

    def may_go_on(self) -> bool:
        return self.launches < self.most_launches and self._has_time()

    def _has_time(self) -> bool:
        """Time is kept for the best that other machines have found."""
        run = self._run
        owed = len(self._ledger.best_elsewhere()) if run.reference else 0
        kept = owed and owed * run.history.usual_pace.seconds(run.history.yardstick.searched)
        return has_time(run, search_deadline(run) - kept)

    def try_drafters(self, ideas: Iterable[Drafters], base: Config | None = None) -> None:
        """Each on `base`, or else on the leader's quant and runtime."""
        for drafters in ideas:
            config = self._with_a_head(replace(base or self.best.bare, drafters=drafters))
            is_new = drafters not in self.asked and self._space.holds(drafters)
            if not self._may_draft():
                if is_new:
                    self._leave(config)
                return
            if is_new:
                self.asked.add(drafters)
                self.try_config(config)

    def try_config(self, config: Config) -> None:
        """Drafters that the space does not hold, such as the user's own, stay as they are."""
        if not self.may_go_on():
            self._leave(config)
            return
        if self._space.holds(config.drafters) or not self._space.choices:
            measured = self._measured
            self._ledger.step(self._space.params_of(config), self._suggest, self._measure)
            if self._measured == measured:
                why = "another machine that shares the study had it"
                names = (config.model, *(drafter.name for drafter in config.drafters))
                self._run.add(*(PassedOver(name, why) for name in names))
        else:
            is_own = config.drafters == self._run.baseline.drafting
            self._measure(
                replace(config, drafters=self._run.baseline.drafters) if is_own else config
            )

    def try_best_elsewhere(self) -> None:
        for params in self._ledger.best_elsewhere():
            self._ledger.step(params, self._suggest, self._measure)

    def sample(self, patience: int, shortfall: Callable[[Config], float | None]) -> None:
        """Let the sampler choose, until `patience` launches in a row gain under 2%.

        A suggestion with a shortfall is not launched: the study is told its prediction.
        """

        def measure(config: Config) -> tuple[Trial | None, float | None]:
            best, behind = leader(self._run.history), shortfall(config)
            if best and behind and (value := self._log_time(best)) is not None:
                return None, value + math.log(max(behind, TIE))
            return self._measure(config)

        repeats = fruitless = 0
        while repeats < _REPEATS_A_LAUNCH * patience and fruitless < patience and self._may_draft():
            launches, before = len(self._run.trials), self._best_seconds()
            self._ledger.step(None, self._suggest, measure)
            if len(self._run.trials) == launches:
                repeats += 1
            else:
                repeats, fruitless = 0, 0 if self._best_seconds() * TIE < before else fruitless + 1

    def _leave(self, config: Config) -> None:
        if self.is_opening and not self._has_time() and self._space.can_launch(config):
            self._run.add(Untried(config))

    def _may_draft(self) -> bool:
        return self._failures < _MOST_FAILURES and self.may_go_on()

    def _suggest(self, asked: optuna.Trial) -> Config:
        return self._space.suggest(asked, self.start)

    def _measure(self, config: Config) -> tuple[Trial | None, float | None]:
        run, launches = self._run, len(self._run.trials)
        self._measured += 1
        if self._is_refused(config) or not self._space.can_launch(config):
            return None, None
        before, to_beat = self.best, self._best_seconds()
        trial = self._placer.measure(config)
        self._learn()
        if trial and trial.number > launches and self._may_be_lucky(config, before, to_beat):
            again = launch_trial(run, Step.SEARCH, trial.config, search_deadline(run), races=False)
            if again.outcome is not Outcome.RACED_OUT:
                trial = self._placer.take_in(again, self._placer.rung_of(trial.config))
                self._learn()
        trial = trial and run.trials[trial.number - 1]
        value = self._log_time(trial) if trial else None
        if len(run.trials) > launches:
            self._failures = self._failures + 1 if value is None else 0
        return trial, value

    def _learn(self) -> None:
        refit_forecast(self._run)
        score_challengers(self._run)

    def _may_be_lucky(self, config: Config, before: Config, to_beat: float) -> bool:
        """Whether it took the lead narrowly, by a change that no prediction speaks for.

        The confirmation cannot catch that, since it credits the whole config with its gain.
        """
        forecast = self._run.history.forecast
        is_hunch = bool(forecast and forecast.can_tell and not forecast.share(config.drafters))
        is_narrow = self.best == config and self._best_seconds() * _NARROW > to_beat
        is_unforeseen = is_hunch or config.runtime != before.runtime
        return is_narrow and is_unforeseen and config.model == before.model and self.may_go_on()

    def _with_a_head(self, config: Config) -> Config:
        """If its quant lacks the MTP head that it needs, on the nearest in size that has one."""
        space = self._space
        sizes = {self.start.model: space.own_size_bytes} | {
            q.path: q.size_bytes for q in space.quants
        }
        paths = sorted(sizes, key=lambda path: abs(sizes[path] - sizes[config.model]))
        options = (config, *(space.on_quant(config, path) for path in paths))
        return next((c for c in options if space.can_launch(c) and not self._is_refused(c)), config)

    def _is_refused(self, config: Config) -> bool:
        history = self._run.history
        return not needs_a_score(history, config) and bool(why_refused(history, config))

    def _best_seconds(self) -> float:
        best = leader(self._run.history)
        return expected_seconds(self._run.history, best) if best else math.inf

    def _log_time(self, trial: Trial) -> float | None:
        """Against the reference; None if the trial failed."""
        time = relative_time(trial.samples, self._run.reference)
        return math.log(time) if trial.is_sound and time else None
