"""Says in a line why each drafter, quant and setting won or lost."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tuner.core.config import Config, Drafter, Runtime
from tuner.core.measurement import Outcome, Quality
from tuner.core.profile import Finding, Step, Trial
from tuner.core.units import count
from tuner.search.quality import why_refused
from tuner.search.run import IDLE, Run
from tuner.search.scoring import TIE, relative_time
from tuner.search.space import Space


def findings(run: Run, space: Space, recommended: Config) -> list[Finding]:
    """Winners first. The figures are the search's, of one launch each."""
    timed = [t for t in run.trials if t.step in (Step.BASELINE, Step.PLACEMENT, Step.SEARCH)]
    teller = _Teller(run, space, recommended, timed)
    found = [*teller.drafters(), *teller.quants(), *teller.settings()]
    return sorted(found, key=lambda finding: not finding.won)


@dataclass(frozen=True)
class _Teller:
    """Each thing is compared with a twin: a trial that differs only in lacking it."""

    run: Run
    space: Space
    recommended: Config
    trials: Sequence[Trial]

    def drafters(self) -> Iterator[Finding]:
        tried = [_sources(trial.config) for trial in self.trials]
        offered = [((kind.type, file),) for kind in self.space.kinds for file in kind.files]
        for sources in filter(None, dict.fromkeys([*tried, *offered])):
            name = " + ".join(Drafter(*source).name for source in sources)
            trial = self._best(t for t in self.trials if _sources(t.config) == sources)
            if trial is None:
                yield self._not_launched(name, name)
                continue
            twin, details = self._twin(replace(trial.config, drafters=())), []
            if trial.speed and trial.speed.acceptance is not None:
                details.append(f"{trial.speed.acceptance:.0%} of drafts accepted")
            if (lost := _layers_over(twin, trial)) > 0:
                details.append(f"cost {count(lost, 'GPU layer')}")
            why = self._why(trial, twin, "no drafter", details)
            yield Finding(name, sources == _sources(self.recommended), why)

    def quants(self) -> Iterator[Finding]:
        for quant in self.space.quants:
            name, own = quant.name or quant.path, self.run.baseline.model
            trials = [trial for trial in self.trials if trial.config.model == quant.path]
            paired = [t for t in trials if self._twin(replace(t.config, model=own))]
            if (trial := self._best(paired or trials)) is None:
                yield self._not_launched(name, quant.path)
                continue
            twin, details = self._twin(replace(trial.config, model=own)), self._quality(trial)
            if (gained := _layers_over(trial, twin)) > 0:
                details.insert(0, f"gained {count(gained, 'GPU layer')}")
            why = self._why(trial, twin, "your file", details)
            yield Finding(name, quant.path == self.recommended.model, why)

    def settings(self) -> Iterator[Finding]:
        pairs = ((name, value) for name, values in self.space.runtime.items() for value in values)
        for name, value in pairs:
            label = Runtime(**{name: value}).label
            trial = next((t for t in self.trials if getattr(t.config.runtime, name) == value), None)
            if trial:
                runtime = replace(trial.config.runtime, **{name: None})
                twin = self._twin(replace(trial.config, runtime=runtime))
                why = self._why(trial, twin, "yours", self._quality(trial) * (name == "kv_type"))
                has_won = getattr(self.recommended.runtime, name) == value
                yield Finding(label, has_won, why)
            else:
                yield self._not_launched(label, label)

    def _why(self, trial: Trial, twin: Trial | None, twin_name: str, details: list[str]) -> str:
        run = self.run
        failed = [t for t in run.trials if t.config == trial.config and _has_failed(t)]
        if failed and trial.config != self.recommended:
            return f"{failed[0].outcome.replace('_', ' ')}: {failed[0].reason}"
        if trial.excluded == IDLE or not trial.samples:
            return trial.excluded or f"not timed: {trial.reason}"
        gain = (self._time(twin) if twin else 1) / self._time(trial)
        if twin is None:
            twin_name = "the baseline" if run.baseline_works else "the first config that worked"
        word = "faster" if gain > TIE else "slower" if gain < 1 / TIE else "no faster"
        if trial.excluded and run.is_faithful(trial.config):
            details = [*details, f"ruled out, since {trial.excluded}"]
        return "; ".join([f"{word} than {twin_name} ({gain:.2f} times)", *details])

    def _best(self, trials: Iterable[Trial]) -> Trial | None:
        def rank(trial: Trial) -> tuple[bool, bool, bool, float]:
            is_other = trial.config != self.recommended
            return is_other, _has_failed(trial), bool(trial.excluded), self._time(trial)

        return min(trials, key=rank, default=None)

    def _twin(self, config: Config) -> Trial | None:
        wanted = (config.model, config.drafting, config.runtime)
        alike = (
            t
            for t in self.trials
            if (t.config.model, t.config.drafting, t.config.runtime) == wanted
        )
        return self._best(trial for trial in alike if trial.samples and not _has_failed(trial))

    def _time(self, trial: Trial) -> float:
        return relative_time(trial.samples, self.run.reference) or math.inf

    def _quality(self, trial: Trial) -> list[str]:
        quality = self.run.qualities.get(trial.config.lossy_parts)
        if isinstance(quality, Quality) and self.run.is_faithful(trial.config):
            divergence, agreement = quality.kl_divergence, quality.top_token_agreement
            return [f"KL divergence {divergence:.3f}, top token agrees {agreement:.0%}"]
        return [f"refused, since {why_refused(self.run, trial.config)}"] if quality else []

    def _not_launched(self, name: str, key: str) -> Finding:
        usual = "it is not new" if self.run.prior else "the budget ran out first"
        why = self.run.passed_over.get(
            key, "the run was interrupted" if self.run.interrupted else usual
        )
        return Finding(name, False, f"not launched: {why}")


def _sources(config: Config) -> tuple[tuple[str, str | None], ...]:
    return tuple(drafter.source for drafter in config.drafters)


def _has_failed(trial: Trial) -> bool:
    return trial.outcome not in (Outcome.OK, Outcome.RACED_OUT)


def _layers_over(more: Trial | None, fewer: Trial | None) -> int:
    if not (more and fewer and more.config.placement and fewer.config.placement):
        return 0
    return (more.config.placement.gpu_layers or 0) - (fewer.config.placement.gpu_layers or 0)
