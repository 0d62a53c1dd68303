"""Says in a line why each drafter, quant and setting won or lost."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tuner.core.config import Config, Drafter, Runtime
from tuner.core.profile import Finding, Trial
from tuner.core.settings import SETTINGS, Cost
from tuner.core.timing import TIE, relative_time
from tuner.core.units import count
from tuner.search.decide.eligibility import IDLE, RETAKEN, judged_trials, needs_a_score, why_refused
from tuner.search.history import History
from tuner.search.space.choices import Space


def findings(history: History, recommended: Config) -> list[Finding]:
    """Winners first. The figures are the search's, of one launch each."""
    timed = [t for t in judged_trials(history) if t.step.is_ranked]
    teller = _Teller(history, history.brief.space, recommended, timed)
    found = [*teller.drafters(), *teller.quants(), *teller.settings()]
    return sorted(found, key=lambda finding: not finding.won)


@dataclass(frozen=True)
class _Teller:
    """Each thing is compared with a twin: a trial that differs only in lacking it."""

    history: History
    space: Space
    recommended: Config
    trials: Sequence[Trial]

    def drafters(self) -> Iterator[Finding]:
        tried = [trial.config.sources for trial in self.trials]
        offered = [((kind.type, file),) for kind in self.space.kinds for file in kind.files]
        for sources in filter(None, dict.fromkeys([*tried, *offered])):
            name = " + ".join(Drafter(*source).name for source in sources)
            trial = self._best(t for t in self.trials if t.config.sources == sources)
            if trial is None:
                yield self._not_launched(name, name)
                continue
            twin, details = self._twin(replace(trial.config, drafters=())), []
            if trial.speed and trial.speed.acceptance is not None:
                details.append(f"{trial.speed.acceptance:.0%} of drafts accepted")
            if (lost := _layers_over(twin, trial)) > 0:
                details.append(f"cost {count(lost, 'GPU layer')}")
            why = self._why(trial, twin, "no drafter", details)
            yield Finding(name, sources == self.recommended.sources, why)

    def quants(self) -> Iterator[Finding]:
        for quant in self.space.quants:
            name = quant.name or quant.path
            trials = [trial for trial in self.trials if trial.config.model == quant.path]
            if (best := self._best(trials)) is None:
                yield self._not_launched(name, quant.path)
                continue
            # Against the user's file where both ran alike, and otherwise against any other.
            others = [
                self.history.baseline.model,
                *(q.path for q in self.space.quants if q != quant),
            ]
            pairs = (
                (trial, twin)
                for other in others
                for trial in (best, *trials)
                if (twin := self._twin(replace(trial.config, model=other)))
            )
            trial, twin = next(pairs, (best, None))
            details = self._quality(trial)
            if more := _layers_over(trial, twin):
                details.insert(
                    0, f"{'gained' if more > 0 else 'cost'} {count(abs(more), 'GPU layer')}"
                )
            why = self._why(trial, twin, (twin and twin.config.quant) or "your file", details)
            yield Finding(name, quant.path == self.recommended.model, why)

    def settings(self) -> Iterator[Finding]:
        pairs = ((name, value) for name, values in self.space.runtime.items() for value in values)
        for name, value in pairs:
            label, is_lossy = Runtime(**{name: value}).label, SETTINGS[name].cost is Cost.QUALITY
            with_it = (t for t in self.trials if getattr(t.config.runtime, name) == value)
            if trial := next((t for t in with_it if t.excluded != RETAKEN), None):
                runtime = replace(trial.config.runtime, **{name: None})
                twin = self._twin(replace(trial.config, runtime=runtime))
                why = self._why(trial, twin, "yours", self._quality(trial) * is_lossy)
                has_won = getattr(self.recommended.runtime, name) == value
                yield Finding(label, has_won, why)
            else:
                yield self._not_launched(label, label)

    def _why(self, trial: Trial, twin: Trial | None, twin_name: str, details: list[str]) -> str:
        history = self.history
        failed = [t for t in history.launches_of(trial.config) if t.outcome.is_failure]
        if failed and trial.config != self.recommended:
            return f"{failed[0].outcome.replace('_', ' ')}: {failed[0].reason}"
        if trial.excluded == IDLE or not trial.samples:
            return trial.excluded or f"not timed: {trial.reason}"
        gain = (self._time(twin) if twin else 1) / self._time(trial)
        if twin is None:
            twin_name = "the baseline" if history.baseline_works else "the first config that worked"
        word = "faster" if gain > TIE else "slower" if gain < 1 / TIE else "no faster"
        if trial.excluded and not why_refused(history, trial.config):
            details = [*details, f"ruled out, since {trial.excluded}"]
        is_chosen = trial.config == self.recommended
        if (
            gain > TIE
            and trial.is_sound
            and not self._is_part(trial)
            and self._time(trial) > self._chosen_time() * TIE
        ):
            details = [*details, "the answer is faster still"]
        elif is_chosen and gain < 1 / TIE and trial.config == history.baseline:
            details = [*details, "kept, since no gain was confirmed"]
        return "; ".join([f"{word} than {twin_name} ({gain:.2f} times)", *details])

    def _best(self, trials: Iterable[Trial]) -> Trial | None:
        def rank(trial: Trial) -> tuple[bool, bool, bool, float]:
            is_other = trial.config != self.recommended
            # A config that led, and failed later, is the one to tell of.
            has_failed = any(t.outcome.is_failure for t in self.history.launches_of(trial.config))
            is_void = bool(trial.excluded) and not has_failed
            return is_other, trial.outcome.is_failure, is_void, self._time(trial)

        return min(trials, key=rank, default=None)

    def _twin(self, config: Config) -> Trial | None:
        wanted = (config.model, config.drafting, config.runtime)
        alike = (
            t
            for t in self.trials
            if (t.config.model, t.config.drafting, t.config.runtime) == wanted
        )
        return self._best(
            trial for trial in alike if trial.samples and not trial.outcome.is_failure
        )

    def _is_part(self, trial: Trial) -> bool:
        """Whether the answer only adds to this trial's config."""
        config, chosen = trial.config, self.recommended
        return config.model == chosen.model and set(config.sources) <= set(chosen.sources)

    def _chosen_time(self) -> float:
        times = (self._time(trial) for trial in self.trials if trial.config == self.recommended)
        return min(times, default=math.inf)

    def _time(self, trial: Trial) -> float:
        return relative_time(trial.samples, self.history.reference) or math.inf

    def _quality(self, trial: Trial) -> list[str]:
        if needs_a_score(self.history, trial.config):
            return []
        if refusal := why_refused(self.history, trial.config):
            return [f"refused, since {refusal}"]
        if quality := self.history.quality_of(trial.config):
            divergence, agreement = quality.kl_divergence, quality.top_token_agreement
            return [f"KL divergence {divergence:.3f}, top token agrees {agreement:.0%}"]
        return []

    def _not_launched(self, name: str, key: str) -> Finding:
        usual = "it is not new" if self.history.brief.prior else "the budget ran out first"
        why = self.history.passed_over.get(
            key, "the run was interrupted" if self.history.interrupted else usual
        )
        return Finding(name, False, f"not launched: {why}")


def _layers_over(more: Trial | None, fewer: Trial | None) -> int:
    if not (more and fewer and more.config.placement and fewer.config.placement):
        return 0
    return (more.config.placement.gpu_layers or 0) - (fewer.config.placement.gpu_layers or 0)
