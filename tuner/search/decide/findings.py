"""Says in a line what each drafter, quant and setting gained or lost, or was predicted to.

A change is set against a fair rival: the recommended config (the *answer*) without that one change,
and with as many GPU layers as would then fit. The figure is measured where both were launched, and
else predicted.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from tuner.core.config import Config, Drafter, Runtime
from tuner.core.profile import Finding, Step, Trial
from tuner.core.timing import TIE
from tuner.core.units import count
from tuner.core.wording import OUTCOMES, describe_quality
from tuner.search.decide.eligibility import judged_trials, needs_a_score, why_refused
from tuner.search.entries import Fit, Untried
from tuner.search.history import History
from tuner.search.learning import expected_log_seconds
from tuner.search.room import Room, room_in
from tuner.search.space.choices import OWN, Choice
from tuner.search.space.levers import climb

Has = Callable[[Config], bool]

_FAIR = 1.1
_NO_BEARING = 0.005  # a setting that is predicted to change the time by less goes unmentioned


def findings(history: History, recommended: Config) -> list[Finding]:
    """Returns a finding for each drafter, quant and setting, with those that won first."""
    if history.fit is None:
        return []
    teller = _Teller(history, history.fit, room_in(history), recommended)
    found = [*teller.placement(), *teller.drafters(), *teller.quants(), *teller.settings()]
    return sorted(found, key=lambda finding: not finding.won)


@dataclass(frozen=True)
class _Teller:
    history: History
    fit: Fit
    room: Room
    answer: Config

    def placement(self) -> Iterator[Finding]:
        """What the user's own config gains if only its layers are placed anew."""
        baseline = self.history.baseline
        best = self._best(self.room.levers.layout(Choice(baseline)))
        if self.answer.placement and best and best.placement and self.history.baseline_works:
            gain, is_measured = self._ratio(best, baseline)
            if self._gain(best, baseline) > TIE:
                why = _figure(gain, is_measured, "the baseline")
                why = f"with no other change, {best.placement.label} is {why}"
                yield Finding(self.answer.placement.label, True, why, gain, is_measured)

    def drafters(self) -> Iterator[Finding]:
        levers, own = self.room.levers, self._choice
        ngram, guesser = (levers.inside(each) for each in (own.config.ngram, own.config.guesser))
        above = ngram if self.history.brief.space.allows_stacks else None
        for start in filter(None, levers.guessers()):
            best = climb(own.with_drafters(above, start), levers.of_the_guesser, self._worth)
            yield self._of_a_drafter(start, best, own.with_drafters(ngram, None))
        for kind in (each for each in self.history.brief.space.kinds if each.is_ngram):
            best = levers.best_ngram(kind, self._worth, own)
            yield self._of_a_drafter(Drafter(kind.type), best, own.with_drafters(None, guesser))
        for gone in self.history.baseline.drafters:
            kept = next((d for d in self.answer.drafters if d.source == gone.source), None)
            if kept and kept != gone:
                back = own.with_drafters(*(gone if d == kept else d for d in (ngram, guesser)))
                yield self._won(kept.label, back, "with your settings of it")
            elif not kept and not (ngram if gone.is_ngram else guesser):
                back = own.with_drafters(*((gone, guesser) if gone.is_ngram else (ngram, gone)))
                yield self._won(f"no {gone.name}", back, "with it")

    def quants(self) -> Iterator[Finding]:
        own, *others = self.room.levers.quant(self._choice)
        for choice in others:
            config = choice.config
            if config.model == self.answer.model:
                yield self._won(config.quant or "", own, "with your file")
            else:
                has = lambda each, path=config.model: each.model == path  # noqa: E731
                yield self._other(config.quant or "", [choice], has)

    def settings(self) -> Iterator[Finding]:
        """One for each setting that bears on the answer."""
        space = self.history.brief.space
        for name in space.runtime:
            own, *others = self.room.levers.setting(name, self._choice)
            if (value := space.chosen(self.answer.runtime).get(name)) is not None:
                yield self._won(Runtime(**{name: value}).label, own, "with yours")
                continue
            has = lambda each, name=name: name in space.chosen(each.runtime)  # noqa: E731
            best = self._best(others)
            if best and abs(self._gain(best, self._rival(own)) - 1) < _NO_BEARING:
                best = None
            if told := trial.config if (trial := self._trial_with(has)) else best:
                yield self._other(Runtime(**{name: getattr(told.runtime, name)}).label, others, has)

    def _of_a_drafter(self, drafter: Drafter, best: Choice, without: Choice) -> Finding:
        if drafter.source not in self.answer.sources:
            return self._other(drafter.name, [best], lambda c: drafter.source in c.sources)
        return self._won(drafter.name, without, "without it")

    def _won(self, what: str, without: Choice, name: str) -> Finding:
        rival = self._best(self.room.levers.layout(without))
        if rival is None:
            return Finding(what, True, "the answer would not fit, or not start, without it")
        ratio = self._ratio(self.answer, rival)
        details = [_figure(*ratio, name), *self._layers(self.answer, rival)]
        if rival.lossy_parts != self.answer.lossy_parts:
            details += self._quality(self.answer)
        return Finding(what, True, "; ".join(details), *ratio)

    def _other(self, what: str, choices: Iterable[Choice], has: Has) -> Finding:
        """Returns the finding for a drafter, quant or setting that the answer does not use."""
        trial = self._trial_with(has)
        if trial and not trial.is_sound and self._is_at_fault(trial, has):
            return Finding(what, False, f"lost: {self._fault(trial)}")
        best = self._best(each for choice in choices for each in self.room.levers.layout(choice))
        if trial:
            # A trial that also had a worse quant or placement says little by itself.
            is_fair = trial.is_sound and best and self._gain(best, trial.config) < _FAIR
            config = best if best and not is_fair else trial.config
            ratio, is_measured = self._ratio(config, self.answer)
            details = [_figure(ratio, is_measured, "the answer")]
            if is_measured and ratio > max(TIE, predicted := self._gain(config, self.answer)):
                details[0] += f", but predicted at {predicted:.2f} on all the known replies"
            details += self._layers(config, self.answer)
            return Finding(what, False, f"lost after trial {trial.number}: {'; '.join(details)}")
        if best is None:
            return Finding(what, False, "not tried: it would not fit, or not start")
        why = _figure(*self._ratio(best, self.answer), "the answer")
        if self._gain(best, self.answer) > TIE:
            why += f", but {self._why_untried(best)}"
        return Finding(what, False, f"not tried: {why}")

    def _why_untried(self, config: Config) -> str:
        if self.history.interrupted:
            return "the run was interrupted"
        if self.history.every(Untried):
            return "there was no time"
        if needs_a_score(self.history, config):
            return "it is unlikely to pass --max-kld, or to be worth its loss"
        return "that was too little or too unsure to be worth a launch"

    def _is_at_fault(self, trial: Trial, has: Has) -> bool:
        """Whether the trial's fault counts against the thing that `has` looks for.

        It does not if the trial was refused only for the quality of something else in it.
        """
        config = trial.config
        lossy = Config(config.model, runtime=Runtime(kv_type=config.runtime.kv_type))
        return (
            has(lossy) or trial.excluded != why_refused(self.history, config) or not trial.excluded
        )

    def _fault(self, trial: Trial) -> str:
        failed = [t for t in self.history.launches_of(trial.config) if t.outcome.is_failure]
        if failed:
            return f"{OUTCOMES[failed[0].outcome]}: {failed[0].reason}"
        return str(trial.excluded)

    def _ratio(self, config: Config, rival: Config) -> tuple[float, bool]:
        """Returns the config's speed over the rival's, and whether both were measured."""
        ours, theirs = (self._measured(each) for each in (config, rival))
        return (theirs / ours, True) if ours and theirs else (self._gain(config, rival), False)

    def _layers(self, config: Config, rival: Config) -> list[str]:
        ours, theirs = (self.room.spelled_out(each).placement for each in (config, rival))
        rungs = [self.room.ladder.rung_at(each) or 0 for each in (ours, theirs) if each]
        more = (rungs[0] - rungs[1]) * self.room.is_active
        return [f"{'gains' if more > 0 else 'costs'} {count(abs(more), 'GPU layer')}"] * bool(more)

    def _quality(self, config: Config) -> list[str]:
        quality = self.history.quality_of(config)
        return [describe_quality(quality)] if quality else []

    def _trial_with(self, has: Has) -> Trial | None:
        """Returns the fastest trial whose config passes `has`.

        One that ran out of VRAM is left out, since that says nothing of its drafter or settings.
        """
        timed = (
            t for t in judged_trials(self.history) if t.step.is_ranked and t.step is not Step.FRONT
        )
        fallen = {point.trial.number for point in self.room.points if point.cliff}
        fair = (t for t in timed if t.number not in fallen or not self.room.is_active)
        trials = [t for t in fair if has(t.config) and (t.samples or t.outcome.is_failure)]
        return min(trials, key=lambda t: (t.outcome.is_failure, self._time(t)), default=None)

    def _measured(self, config: Config) -> float | None:
        trials = (t for t in self.history.launches_of(config) if not t.outcome.is_failure)
        return next((self._time(t) for t in trials if t.step.is_ranked and t.samples), None)

    def _time(self, trial: Trial) -> float:
        return self.history.relative_time(trial.samples) or math.inf

    def _gain(self, config: Config, rival: Config) -> float:
        return math.exp(self._log_seconds(rival) - self._log_seconds(config))

    def _log_seconds(self, config: Config) -> float:
        return float(expected_log_seconds(self.fit, self.room, config, self.history.baseline)[0])

    def _worth(self, choice: Choice) -> float:
        can_launch = self.history.brief.space.can_launch(choice.config)
        config = self.room.place(choice) if can_launch else None
        return -self._log_seconds(config) if config else -math.inf

    def _best(self, choices: Iterable[Choice]) -> Config | None:
        best = max(choices, key=self._worth)
        return self.room.place(best) if self._worth(best) > -math.inf else None

    def _rival(self, choice: Choice) -> Config:
        return self.room.place(choice) or self.answer

    @cached_property
    def _choice(self) -> Choice:
        choice = self.room.choice_of(self.answer)
        return Choice(choice.config) if choice.layout == OWN else choice


def _figure(gain: float, is_measured: bool, rival: str) -> str:
    return f"{'measured' if is_measured else 'predicted'} to be {gain:.2f} times as fast as {rival}"
