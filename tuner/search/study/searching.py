"""The search loop: fit the timing models, ask Optuna for a config, launch it, and report back.

The *leader* is the best config so far. The *trace* is one untimed launch, which gathers replies and
batch times for the models.
"""

import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

from optuna.trial import TrialState

from tuner.core.config import Config
from tuner.core.events import Proposed
from tuner.core.measurement import Outcome, Sample
from tuner.core.profile import Skipped, Step, Trial
from tuner.core.units import size
from tuner.search.decide.eligibility import IDLE, Ground, objection_to, setbacks, why_refused
from tuner.search.decide.ranking import leader
from tuner.search.entries import Elsewhere, Traced, Untried
from tuner.search.learning import fit_to
from tuner.search.room import room_in
from tuner.search.runner import Runner
from tuner.search.space.params import Parameters
from tuner.search.study.launching import launch_seconds, launch_trial, search_deadline
from tuner.search.study.ledger import Ledger, Result
from tuner.search.study.proposing import Proposal, Proposer
from tuner.search.study.sampling import REQUESTS, ModelSampler, RacingPruner
from tuner.search.study.scoring import score_challengers, scoring_seconds
from tuner.search.study.stored import OUTCOME
from tuner.search.study.tracing import trace

_MOST_FAILURES = 8  # in a row
# An automatic search ends when its launches since the leader's reach one in this many of those
# allowed.
_PATIENCE = 3
# A config that is expected to gain this much goes before the trace, which is then made on it.
_LARGE_GAIN = math.log(1.12)
# If a config with this expected improvement is left for lack of time, the verdict can say so.
_WORTH_ANOTHER_RUN = 0.03
_MOST_PRICED_FOR_TIME = 30
_LAUNCHES_AFTER_A_SETBACK = 5


class Searcher:
    def __init__(self, run: Runner, ledger: Ledger) -> None:
        self._run, self._ledger, room = run, ledger, room_in(run.history)
        self._parameters = Parameters(room.levers, room.ladder.top * room.is_active)
        self._sampler = ledger.study.sampler = ModelSampler(self._parameters, ledger.seed)
        ledger.study.pruner = RacingPruner()

    def search(self, until: float = math.inf) -> None:
        """Launches configs until none promises enough, or the time or the launches run out."""
        run = self._run
        self.learn()
        while self._may_go_on() and run.bench.now() < until:
            best = self._prepare()
            has_waited = not best or best.gain * best.chance < _LARGE_GAIN
            if has_waited and leader(run.history) and not run.history.latest(Traced):
                trace(run)
                self.learn()
            elif best:
                self._announce(best)
                self._step(None, search_deadline(run))
            else:
                return

    def search_within(self, cap: float, accepts: Callable[[Proposal], bool]) -> None:
        """Launches the fastest config within `cap` bytes of VRAM, if `accepts` passes it."""
        run, fits = self._run, self._fits_in_ram()
        proposer = Proposer(run.history, lambda c: fits(c) and not why_refused(run.history, c), cap)
        if self._sampler.prepare_fastest(proposer, accepts):
            self._step(Step.FRONT, run.budget.deadline)

    def insist_on(self, config: Config) -> None:
        """Launches an earlier run's config, placed for today's free VRAM, if it can still run."""
        run = self._run
        self.learn()
        proposer = Proposer(run.history, self._fits_in_ram())
        choice = proposer.room.choice_of(config)
        found = proposer.appraise(choice)
        if found and not run.history.launches_of(found.config):
            params = self._parameters.params_of(choice, found.rung)
            if self._parameters.point_of(params) == (choice, found.rung):
                self._ledger.study.enqueue_trial(params)
                self._step(None, search_deadline(run))

    def learn(self) -> None:
        """Refits the models, and scores whatever they would then put in the lead."""
        run = self._run
        self._hear_of_others()
        if run.reference:
            run.add(fit_to(run.history))
            score_challengers(run)

    def _announce(self, proposal: Proposal) -> None:
        run, best = self._run, leader(self._run.history)
        launched = sum(trial.step in (Step.SEARCH, Step.PLACEMENT) for trial in run.trials)
        checking = run.budget.deadline - search_deadline(run)
        each = launch_seconds(run, proposal.config)
        seconds = run.budget.remaining(run.bench.now(), launched, each, checking)
        run.on_event(Proposed(math.exp(proposal.gain) if best else None, seconds))

    def _may_go_on(self) -> bool:
        run = self._run
        trials = [trial for trial in run.trials if trial.step in (Step.SEARCH, Step.PLACEMENT)]
        in_vain = [trial.outcome.is_failure or trial.excluded == IDLE for trial in trials]
        is_failing = sum(in_vain[-_MOST_FAILURES:]) == _MOST_FAILURES
        best = leader(run.history)
        more = _LAUNCHES_AFTER_A_SETBACK * (bool(setbacks(run.history)) or not best)
        has_time = run.bench.now() < run.budget.deadline
        since = (
            sum(trial.is_sound and trial.number > best.number for trial in trials) if best else 0
        )
        is_stale = since >= run.budget.auto_launches / _PATIENCE and not (
            run.budget.is_stated or more or run.space.named
        )
        has_launches = len(trials) < run.budget.search_launches + more
        return has_time and has_launches and not (is_failing or is_stale)

    def _prepare(self) -> Proposal | None:
        run, room_bytes = self._run, self._run.bench.ram_room_bytes()
        room, swapping, late = room_in(run.history), list[Config](), list[Proposal]()

        priced = itertools.count()

        def allows(config: Config) -> bool:
            if would_swap := room.would_swap(config, room_bytes):
                swapping.append(config)
            return not would_swap

        def accepts(proposal: Proposal) -> bool:
            promise = proposer.promise_of(proposal)
            if promise < run.budget.least_promise(0) or proposer.has_an_idle_setting(
                proposal.config
            ):
                return False
            if next(priced) >= _MOST_PRICED_FOR_TIME:
                return False
            seconds = launch_seconds(run, proposal.config)
            if promise < run.budget.least_promise(seconds):
                return False
            seconds += scoring_seconds(run, proposal.config)
            if is_late := seconds > search_deadline(run) - run.bench.now():
                late.append(proposal)
            return not is_late

        proposer = Proposer(run.history, allows)
        best = self._sampler.prepare(self._ledger.study, run.history, proposer, accepts)
        if not best and late and late[0].promise > _WORTH_ANOTHER_RUN:
            run.add(Untried(late[0].config))
        if swapping and not any("swap" in each.why for each in run.history.every(Skipped)):
            least = min(
                swapping, key=lambda config: (config.complexity, room.needed_ram_bytes(config))
            )
            run.skip(
                least.label,
                f"it needs about {size(room.needed_ram_bytes(least))} of RAM, which would push "
                "the machine into swap (SPECTUNE_ALLOW_SWAP=1 allows that)",
            )
        return best

    def _fits_in_ram(self) -> Callable[[Config], bool]:
        room, room_bytes = room_in(self._run.history), self._run.bench.ram_room_bytes()
        return lambda config: not room.would_swap(config, room_bytes)

    def _step(self, step: Step | None, deadline: float) -> None:
        run, asked, before = self._run, self._ledger.study.ask(), len(self._run.trials)
        config = room_in(run.history).at(*self._parameters.suggest(asked))
        step = step or (Step.PLACEMENT if config.unplaced == run.baseline else Step.SEARCH)
        # A trial is not pruned while there is no leader, since even a slow config is then the
        # answer. Nor is it once a leader has been ruled out, since the best time is then no guide.
        is_first = not (run.history.launches_of(config) or setbacks(run.history))
        if step is not Step.FRONT and leader(run.history) and is_first:
            asked.set_user_attr(REQUESTS, len(run.reference))

        def keep_going(samples: Sequence[Sample]) -> bool:
            if time := run.history.relative_time(samples):
                asked.report(math.log(time), len(samples))
            return not asked.should_prune()

        def measure() -> None:
            launch_trial(run, step, config, deadline, keep_going)
            if step is not Step.FRONT:
                self.learn()
            elif ranked := run.history.fit:  # the answer is settled, so the ranking stays
                run.add(replace(fit_to(run.history), corrections=ranked.corrections))

        def read() -> Result | None:
            made = (
                t for t in run.trials[before:] if t.samples or t.outcome is not Outcome.RACED_OUT
            )
            return next(map(self._result, made), None)

        # A launch that is taken again reports its steps again.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            if not self._ledger.step(asked, measure, read):
                self._hear_of_others()

    def _result(self, trial: Trial) -> Result:
        history, config = self._run.history, trial.config
        time, quality = history.relative_time(trial.samples), history.quality_of(config)
        objection = objection_to(history, trial)
        is_too_large = bool(objection and objection.ground is Ground.MEMORY)
        is_refused = bool(quality and why_refused(history, config))
        constraints = {
            "fails": float(not (trial.is_sound or is_too_large or is_refused)),
            "over the VRAM limit": float(is_too_large),
            "over --max-kld": quality.most_divergence - history.brief.max_kld if quality else 0,
        }
        details = {"launch": trial.number, OUTCOME: trial.outcome.value, "config": config.label}
        if trial.outcome.is_failure or not time:
            return Result(TrialState.FAIL, None, constraints, details)
        state = TrialState.COMPLETE if trial.outcome is Outcome.OK else TrialState.PRUNED
        return Result(state, math.log(time), constraints, details)

    def _hear_of_others(self) -> None:
        run, now = self._run, {}
        for entry in self._ledger.elsewhere():
            if point := self._parameters.point_of(entry.point):
                now[point[0]] = Elsewhere(*point, entry.value, entry.is_sound)
        known = {each.choice: each for each in run.history.every(Elsewhere)}
        lapsed = (e for choice, e in known.items() if choice not in now and e.log_time is None)
        now |= {each.choice: replace(each, is_held=False) for each in lapsed}
        run.add(*(each for choice, each in now.items() if known.get(choice) != each))
