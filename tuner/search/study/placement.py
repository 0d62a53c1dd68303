"""Places each config at the edge of the VRAM: predict, let the trial be the probe, then bisect."""

import math
from collections.abc import Callable
from dataclasses import replace

from tuner.core.config import Config, Placement
from tuner.core.measurement import Outcome
from tuner.core.profile import CliffKind, Step, Trial
from tuner.core.settings import Cost
from tuner.core.units import size
from tuner.predict.ladder import Ladder
from tuner.predict.memory import Prediction
from tuner.search.decide.ranking import contenders, seconds_of
from tuner.search.runner import Runner
from tuner.search.study.cliffs import EdgeMap
from tuner.search.study.launching import has_time, launch_trial, search_deadline

# A config that fits whole in this share of the limits has room to spare.
_ROOMY = 0.9
_MOST_ATTEMPTS = 8
_NEAR_RUNGS = 2
# A prediction misses a load by a rung or two, but knows nothing of what a full context adds.
_FIRST_STRIDE = {CliffKind.FULL_CONTEXT: 8}


class Placer:
    """Every launch of the search goes through here, so that each one teaches the next."""

    def __init__(self, run: Runner) -> None:
        self._run, quants = run, [quant.path for quant in run.space.quants]
        self.ladder = Ladder(run.machine, [run.baseline.model, *quants])
        self.edges = EdgeMap(run, self.ladder)
        self.is_active = bool(run.machine.gpus) and run.machine.may_place
        self._ceilings = [math.inf] * len(run.machine.gpus)  # learned from a miss
        self._own_rung: int | None = None  # where the baseline's own placement stands
        self._own_is_best = False
        self._draft_layers: dict[str, int] = {}  # the better choice, once both were measured

    def take_in_trials(self) -> None:
        """The baseline, and whatever an interrupted run had launched."""
        run = self._run
        own = [trial for trial in run.trials if trial.step is Step.BASELINE]
        trial = next((each for each in own if each.outcome is Outcome.OK), own[-1])
        if (rung := self.ladder.rung_holding(trial.gpus, trial.config)) is not None:
            self._own_rung = rung
            if len(trial.gpus) == 1 and rung:  # with more, its split is not ours to predict
                self._learn(trial, self.ladder.layers(rung))
            self._map(trial, rung, [use.peak_bytes for use in trial.gpus])
        for trial in list(run.trials) if self.is_active else ():
            if trial.step not in (Step.BASELINE, Step.CONFIRM):
                placement = trial.config.placement
                self.take_in(trial, self.ladder.rung_at(placement) if placement else self._own_rung)

    @property
    def limits(self) -> list[float]:
        return list(map(min, self._run.history.headroom.limits, self._ceilings))

    def predict(self, config: Config, rung: int) -> Prediction:
        return self.ladder.predict(config, rung, self.limits)

    def fits_whole(self, config: Config) -> bool:
        return self.ladder.highest(config, self.limits) == self.ladder.top

    def has_room_to_spare(self, config: Config) -> bool:
        limits = [limit * _ROOMY for limit in self.limits]
        return self.ladder.highest(config, limits) == self.ladder.top

    def find_edge(self, config: Config) -> None:
        """Settle the rung of the baseline's own drafter, with the context filled at each try."""
        run = self._run
        if not self.is_active:
            return
        fills = not self.has_room_to_spare(config)
        self.settle(config, Step.PLACEMENT, _edge_deadline, fills=fills, exactly=True)
        good = self.edges.highest_good(config)
        if good and run.history.baseline_works and not self._own_has_fallen:
            own = next(t for t in run.trials if t.config == run.baseline and t.samples)
            is_faster = seconds_of(own) < seconds_of(self.edges.trial(good))
            self._own_is_best = is_faster and not run.history.headroom.why_too_large(own.gpus)

    def measure(self, config: Config) -> Trial | None:
        """The best trial of `config` at its own edge; None if it could not be launched."""
        if not self.is_active:
            return self.launch(Step.SEARCH, config, None, search_deadline(self._run))
        trials = [
            trial
            for variant in self._draft_variants(config)
            if (trial := self.settle(variant, Step.SEARCH, search_deadline))
        ]
        best = min(trials, key=lambda t: (not t.is_sound, seconds_of(t)), default=None)
        if best and best.is_sound and len(trials) > 1:
            self._draft_layers |= {
                d.model: d.gpu_layers
                for d in best.config.drafters
                if d.model and d.gpu_layers is not None
            }
        return best

    def settle(
        self,
        config: Config,
        step: Step,
        deadline: Callable[[Runner], float],
        *,
        fills: bool = False,
        exactly: bool = False,
    ) -> Trial | None:
        """Launch until a rung works; with `exactly`, until no higher one is left to try."""
        run, trial, misses = self._run, None, 0
        tried: set[int] = set()
        for _ in range(_MOST_ATTEMPTS):
            rung = self._next_rung(config, misses, exactly=exactly)
            if rung is None or rung in tried:
                break
            tried.add(rung)
            # A lower rung is slower by design, and racing it out would skip its full-context test.
            races = not fills or (len(tried) == 1 and not self.edges.lowest_cliff(config))
            placed = self._placed(config, rung)
            trial = self.launch(step, placed, rung, deadline(run), fills=fills, races=races)
            if trial is None:
                break
            cliff = self.edges.lowest_cliff(config)
            has_fallen = cliff is not None and cliff.rung <= rung
            misses += has_fallen
            if not (has_fallen or trial.excluded or (exactly and trial.is_sound)):
                break
        self._carry_over(config)
        return trial

    def launch(
        self,
        step: Step,
        config: Config,
        rung: int | None,
        deadline: float,
        *,
        fills: bool = False,
        races: bool = True,
    ) -> Trial | None:
        """A config that was launched before gives its earlier trial."""
        run = self._run
        if known := [trial for trial in run.trials if trial.config == config]:
            return next(t for t in known if t.is_sound) if known[-1].is_sound else known[-1]
        if not has_time(run, deadline) or self.would_swap(config, rung):
            return None
        trial = launch_trial(run, step, config, deadline, fills=fills, races=races)
        return self.take_in(trial, rung)

    def take_in(self, trial: Trial, rung: int | None) -> Trial:
        """Learn from a launch, and give its trial as it now stands."""
        if rung is not None:
            predicted = self.predict(trial.config, rung)
            is_a_lesson = len(trial.gpus) == 1 and self._is_too_large(trial)
            if trial.gpus and rung and (trial.config.placement or is_a_lesson):
                self._learn(trial, trial.config.placement or predicted.placement)
            self._map(
                trial, rung, [use.peak_bytes for use in trial.gpus] or [*predicted.vram_bytes]
            )
        return self._run.trials[trial.number - 1]

    def _learn(self, trial: Trial, placement: Placement) -> None:
        filled = trial.depth.tokens if trial.depth else 0
        self.ladder = self.ladder.corrected(trial.config, placement, trial.gpus, filled)

    def rung_of(self, config: Config) -> int | None:
        points = [p for p in self.edges.points(config) if self.edges.trial(p).config == config]
        return points[0].rung if points else None

    def would_swap(self, config: Config, rung: int | None) -> bool:
        """Needing no more RAM than a working baseline is allowed, since the user runs that."""
        run = self._run
        needed = self._ram_bytes(config, (self._own_rung or 0) if rung is None else rung)
        is_alike = all(value is None for value in config.runtime.values_that_cost(Cost.RAM))
        is_alike &= run.history.baseline_works
        usual = self._ram_bytes(run.baseline, self._own_rung or 0) if is_alike else 0
        if needed <= max(run.bench.ram_room_bytes(), usual):
            return False
        run.skip(
            config.label,
            f"it needs about {size(needed)} of RAM, which would push the machine into swap "
            "(SPECTUNE_ALLOW_SWAP=1 allows that)",
        )
        return True

    def _ram_bytes(self, config: Config, rung: int) -> float:
        return self.predict(config, rung if self._run.machine.gpus else 0).ram_bytes

    def _map(self, trial: Trial, rung: int, vram_bytes: list[float]) -> None:
        self.edges.add(
            trial,
            rung,
            is_nearly_full=self._run.history.headroom.is_nearly_full(vram_bytes),
            is_on_the_ladder=trial.step is not Step.BASELINE or self._is_plain_layers,
        )

    def _next_rung(self, config: Config, misses: int, *, exactly: bool) -> int | None:
        predicted = self.ladder.highest(config, self.limits)
        if self._own_is_best and self._shares_own_buffers(config):
            predicted = self._own_rung or 0
        for point in self.edges.points(config):
            trial = self.edges.trial(point)
            if trial.step is not Step.BASELINE and self._is_too_large(trial):
                predicted = max(min(predicted, point.rung - 1), 0)
        cliff, good = self.edges.lowest_cliff(config), self.edges.highest_good(config)
        if exactly and good and self.edges.is_suspect(good):
            return max(good.rung - _FIRST_STRIDE[CliffKind.FULL_CONTEXT], 0)
        if cliff is None or predicted < cliff.rung:
            return None if exactly and good and good.rung == predicted else predicted
        floor = good.rung if good else -1
        if cliff.rung - floor <= 1:
            return good.rung if good and not exactly else None
        stride = _FIRST_STRIDE.get(cliff.cliff, 1) << max(misses - 1, 0) if cliff.cliff else 1
        return max(cliff.rung - stride, (floor + cliff.rung + 1) // 2)

    def _is_too_large(self, trial: Trial) -> bool:
        return bool(self._run.history.headroom.why_too_large(trial.gpus))

    @property
    def _own_has_fallen(self) -> bool:
        return self.edges.has_fallen(self._run.baseline)

    @property
    def _is_plain_layers(self) -> bool:
        return len(self._run.machine.gpus) == 1 and not self.ladder.has_experts

    def _placed(self, config: Config, rung: int) -> Config:
        """The user's own placement stays where it already is the right one."""
        run = self._run
        if rung == self._own_rung and run.history.baseline_works and not self._own_has_fallen:
            is_whole = rung == self.ladder.top and self.has_room_to_spare(config)
            is_same = self._shares_own_buffers(config) and (
                self._own_is_best or self._is_plain_layers
            )
            if is_whole or is_same:
                return replace(config, placement=None)
        return replace(config, placement=self.predict(config, rung).placement)

    def _shares_own_buffers(self, config: Config) -> bool:
        """llama.cpp's fitting forgets a draft model, so a new one must be placed by us."""
        own = self._run.baseline
        is_light = all(drafter.is_ngram or drafter in own.drafters for drafter in config.drafters)
        had_more = any(not d.is_ngram and d not in config.drafters for d in own.drafters)
        is_same = (config.model, config.runtime) == (own.model, own.runtime)
        return is_light and not had_more and is_same

    def _carry_over(self, config: Config) -> None:
        """After a miss that no buffer explains, no config may take more than the last good one."""
        cliff, good = self.edges.lowest_cliff(config), self.edges.highest_good(config)
        if not (cliff and good) or self.ladder.highest(config, self.limits) < cliff.rung:
            return
        if cliff.rung - good.rung <= _NEAR_RUNGS:
            pairs = zip(self._ceilings, self.predict(config, good.rung).vram_bytes, strict=True)
            self._ceilings = [min(ceiling, math.ceil(vram)) for ceiling, vram in pairs]

    def _draft_variants(self, config: Config) -> list[Config]:
        """A draft model that costs the target layers is measured on the GPU and off it, once."""
        shapes = self._run.machine.shapes
        model = next((d.model for d in config.drafters if d.model in shapes), None)
        if not model or not self._run.machine.may_place_draft or self.has_room_to_spare(config):
            return [config]
        choices = [len(shapes[model].blocks) + 1, 0]
        variants = [
            replace(
                config,
                drafters=tuple(
                    replace(d, gpu_layers=layers) if d.model == model else d
                    for d in config.drafters
                ),
            )
            for layers in ([self._draft_layers[model]] if model in self._draft_layers else choices)
        ]
        on_gpu = variants[0]
        if self.fits_whole(on_gpu):
            return [on_gpu]
        return [v for v in variants if self._fits_at_all(v)] or variants[-1:]

    def _fits_at_all(self, config: Config) -> bool:
        vram = self.predict(config, 0).vram_bytes
        return all(used <= limit for used, limit in zip(vram, self.limits, strict=True))


def _edge_deadline(run: Runner) -> float:
    """A placement that works is worth more than the time to confirm one that was never found."""
    has_one = any(trial.step is not Step.BASELINE for trial in contenders(run.history))
    return search_deadline(run) if has_one else run.budget.deadline
