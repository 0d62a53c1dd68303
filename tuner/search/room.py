"""Gives any config the placement with the most on the GPUs that fits, as launches have shown.

A *rung* is a placement, numbered by how much it puts on the GPUs: see `predict.ladder`. A *cliff*
is a failure or a sharp slowdown for lack of VRAM, and a *miss* is a cliff in a launch that was
predicted to fit. "Own" means as in the user's command.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from statistics import fmean

from tuner.core.config import Config, Drafter, Placement
from tuner.core.machine import Setup
from tuner.core.profile import CliffKind, Trial
from tuner.core.settings import Cost
from tuner.core.units import MIB
from tuner.predict.ladder import Ladder
from tuner.predict.memory import Prediction, memory_key
from tuner.search.faults import cliff_in
from tuner.search.history import History
from tuner.search.space.choices import EVEN, OWN, Choice
from tuner.search.space.levers import Levers

_ROOMY = 0.9  # llama.cpp's own fitting leaves a config whole if it fits in this share of the limits
_SHARE_OF_SWING, _AS_FULL = 0.4, 0.85
_SAME_WEIGHTS_BYTES = 16 * MIB
# The layers to go down by after a miss. A prediction knows least of what a full context adds.
_STRIDE, _STRIDE_WHEN_FULL = 0.5, 2


@dataclass(frozen=True)
class Point:
    """A launch whose placement is known, with what it is predicted to take."""

    trial: Trial
    placement: Placement
    vram_bytes: Sequence[float]
    cliff: CliffKind | None

    @property
    def has_worked(self) -> bool:
        trial = self.trial
        return bool(trial.gpus and not self.cliff and not trial.outcome.is_failure)


class Room:
    """Places configs, for one state of the history.

    With a `setup`, it places them as if the user's command had that setup instead of its own.
    """

    def __init__(self, history: History, setup: Setup | None = None) -> None:
        self._history, self._machine, self._setup = history, history.brief.machine, setup
        self.is_active = bool(self._machine.gpus) and self._machine.may_place
        self._rungs: dict[object, int | None] = {}
        self._limits: dict[object, list[float]] = {}

    @cached_property
    def ladder(self) -> Ladder:
        """The placements and their predicted VRAM, corrected by every launch so far."""
        ladder = self._history.brief.ladder
        for trial in (each for each in self._history.launches if each.gpus):
            placement = self.held_in(trial)
            weights = ladder.predict_at(trial.config, placement).weight_bytes
            misses = (
                abs((u.weight_bytes or 0) - w) for u, w in zip(trial.gpus, weights, strict=True)
            )
            if placement.gpu_layers and (
                trial.config.placement or max(misses) < _SAME_WEIGHTS_BYTES
            ):
                prompts = (sample.prompt_tokens for sample in trial.samples)
                filled = max([trial.depth.tokens if trial.depth else 0, *prompts])
                ladder = ladder.corrected(trial.config, placement, trial.gpus, filled)
        return ladder.with_setup(self._setup) if self._setup else ladder

    @cached_property
    def points(self) -> list[Point]:
        points = []
        for trial in self._history.launches if self._machine.gpus else ():
            if trial.config.placement or trial.gpus or self._machine.setup.placement:
                placement = self.held_in(trial)
                vram = self.ladder.predict_at(trial.config, placement).vram_bytes
                taken = [use.peak_bytes for use in trial.gpus] or vram
                points.append(Point(trial, placement, vram, cliff_in(self._history, trial, taken)))
        return points

    @cached_property
    def levers(self) -> Levers:
        history, gpus = self._history, self._machine.gpus
        names = [gpu.name for gpu in gpus] if gpus[1:] and self._machine.may_choose_devices else []
        layouts = [EVEN, OWN, *names] if self.is_active else [EVEN]
        replays = bool(history.fit and history.fit.forecast.evidence.replays)
        return Levers(history.brief.space, history.baseline, layouts, self._draft_layers, replays)

    @cached_property
    def own(self) -> Placement:
        """Where the user's command puts the layers, or the nearest to that."""
        trials = self._history.launches_of(self._history.baseline)
        held = (self._held(trial) for trial in trials)
        return next(filter(None, held), self._machine.setup.placement or self.ladder_top)

    @property
    def ladder_top(self) -> Placement:
        ladder = self._history.brief.ladder
        return ladder.layers(ladder.top if self._machine.gpus else 0)

    def held_in(self, trial: Trial) -> Placement:
        return trial.config.placement or self._held(trial) or self.own

    def spelled_out(self, config: Config) -> Config:
        """Returns the config with its placement set, to the user's own if it had none."""
        return config if config.placement else replace(config, placement=self.own)

    def choice_of(self, config: Config) -> Choice:
        """Returns the unplaced choice that gives `config`, or the evenly split one if none does."""
        choices = [Choice(config.unplaced, layout) for layout in self.levers.layouts]
        return next((each for each in choices if self.place(each) == config), choices[0])

    def place(self, choice: Choice) -> Config | None:
        rung = self.rung_for(choice)
        return None if rung is None else self.at(choice, rung)

    def rung_for(self, choice: Choice, cap: float | None = None) -> int | None:
        """Returns the highest rung that fits, with at most `cap` on all GPUs together, or None."""
        key = (memory_key(choice.config, self._machine.setup), choice.layout, cap)
        if key not in self._rungs:
            self._rungs[key] = self._find_rung(choice, cap)
        return self._rungs[key]

    def at(self, choice: Choice, rung: int) -> Config:
        """Returns the choice as a config placed at `rung`.

        It is left unplaced if the user's own flags already give that placement.
        """
        config = choice.config
        if not self.is_active or choice.layout == OWN:
            return config
        names = [gpu.name for gpu in self._machine.gpus]
        first = names.index(choice.layout) if choice.layout in names else None
        placement = self.ladder.predict(config, rung, self.limits(config), first).placement
        is_own = first is None and self._is_own(config, rung)
        return config if is_own else replace(config, placement=placement)

    def predict(self, config: Config) -> Prediction:
        return self.ladder.predict_at(config, config.placement or self.own)

    def would_swap(self, config: Config, room_bytes: float) -> bool:
        """Whether the config needs more RAM than `room_bytes`, and so would cause swapping.

        It may always need as much as a working baseline, since the user runs that.
        """
        is_alike = all(value is None for value in config.runtime.values_that_cost(Cost.RAM))
        is_alike &= self._history.baseline_works
        usual = self.needed_ram_bytes(self._history.baseline) if is_alike else 0
        return self.needed_ram_bytes(config) > max(room_bytes, usual)

    def needed_ram_bytes(self, config: Config) -> float:
        """Predicts the RAM that the config needs.

        On unified memory, mapped weights count too, since layers that leave the GPU free nothing
        there.
        """
        predicted = self.predict(config)
        is_one_pool = any(gpu.is_unified for gpu in self._history.brief.machine.gpus)
        return predicted.ram_bytes + predicted.mapped_bytes * is_one_pool

    def limits(self, config: Config) -> list[float]:
        """Returns the VRAM that the config may take on each GPU.

        After a miss the limits are lowered, so that later launches bisect for the most that fits.
        """
        source = config.guesser and config.guesser.source
        if source not in self._limits:
            whole = self._history.headroom.limits
            limits = [a - b for a, b in zip(whole, self._margins, strict=True)]
            misses = [miss for miss in self._misses if _guesser_in(miss) in (None, source)]
            for miss in misses:
                fullness = [a / max(b, 1) for a, b in zip(miss.vram_bytes, whole, strict=True)]
                for gpu, share in enumerate(fullness):
                    # A miss does not say which GPU ran out, so all the fullest ones are lowered.
                    if share >= _AS_FULL * max(fullness):
                        limits[gpu] = min(limits[gpu], self._below(miss, gpu, len(misses)))
            self._limits[source] = limits
        return self._limits[source]

    def is_doubtful_when_full(self, config: Config) -> bool:
        """Whether the config's trial should fill the context too.

        It should after a miss that only a full context showed, if it takes more VRAM than any
        launch that passed with a filled one.
        """
        proved = [sum(p.vram_bytes) for p in self.points if p.has_worked and p.trial.depth]
        has_missed = any(miss.cliff is CliffKind.FULL_CONTEXT for miss in self._misses)
        return has_missed and sum(self.predict(config).vram_bytes) > max(proved, default=0)

    @cached_property
    def _margins(self) -> list[float]:
        """By GPU, extra VRAM to leave free where other programs' use goes up and down.

        A desktop may come to take a little more than it was seen to.
        """
        margins = []
        for index, gpu in enumerate(self._machine.gpus):
            uses = (trial.gpus[index] for trial in self._history.launches if trial.gpus)
            frees = [use.free_before_bytes for use in uses if use.free_before_bytes]
            changes = [b - a for a, b in pairwise([gpu.free_bytes, *frees])]
            swing = min(max(changes, default=0), -min(changes, default=0), gpu.reserve_bytes)
            margins.append(max(swing, 0) * _SHARE_OF_SWING)
        return margins

    @cached_property
    def _misses(self) -> list[Point]:
        limits = self._history.headroom.limits
        fallen = (point for point in self.points if point.cliff and self.is_active)
        return [p for p in fallen if all(a <= b for a, b in zip(p.vram_bytes, limits, strict=True))]

    def _below(self, miss: Point, gpu: int, misses: int) -> float:
        is_late, bad = miss.cliff is CliffKind.FULL_CONTEXT, miss.vram_bytes[gpu]
        good = [
            point.vram_bytes[gpu]
            for point in self.points
            if point.has_worked and point.vram_bytes[gpu] < bad
            if _guesser_in(miss) in (None, _guesser_in(point))
            if point.trial.depth or not is_late
        ]
        layers = self.ladder.predict_at(miss.trial.config, self.ladder_top).layer_bytes
        stride = fmean(layers) * (_STRIDE_WHEN_FULL if is_late else _STRIDE) * 3 ** (misses - 1)
        gap = bad - max(good, default=0)
        # The step is a little under half the gap, so that a last layer between the miss and the
        # working launch gets its try.
        return bad - min(stride, gap / 2 - 0.1 * min(fmean(layers), gap))

    def _find_rung(self, choice: Choice, cap: float | None) -> int | None:
        config, ladder, history = choice.config, self.ladder, self._history
        if not self._machine.gpus:
            return 0
        limits = self.limits(config)
        if not self.is_active or choice.layout == OWN:
            predicted = self.predict(config)
            is_as_ever = sum(predicted.vram_bytes) <= sum(self.predict(history.baseline).vram_bytes)
            fits = ladder.is_within(predicted, limits, cap) or (is_as_ever and not cap)
            # With other buffers, llama.cpp's own fitting would choose another placement.
            if self.is_active:
                fits &= self._has_own_buffers(config) and self._own_works
            return 0 if fits else None
        rung = ladder.highest(config, limits, cap)
        fits = ladder.is_within(ladder.predict(config, rung, limits), limits, cap)
        return rung if fits or not history.reference else None

    def _is_own(self, config: Config, rung: int) -> bool:
        ladder, own, limits = self.ladder, self.own, self.limits(config)
        is_same = replace(own, tensor_split=None) == ladder.layers(rung)
        is_plain = rung == ladder.top or (len(limits) == 1 and not ladder.has_experts)
        if not (is_same and is_plain and self._own_works):
            return False
        is_sure = self._machine.setup.placement or self._has_own_buffers(config)
        if not is_sure and rung < ladder.top:
            return False
        share = 1 if is_sure else _ROOMY
        return ladder.is_within(self.predict(config), [limit * share for limit in limits])

    def _has_own_buffers(self, config: Config) -> bool:
        """Whether the config needs the same memory as the baseline at any one placement.

        An n-gram drafter's buffers are too small to count.
        """
        ours, theirs = (
            memory_key(
                replace(each, drafters=tuple(filter(None, [each.guesser]))), self._machine.setup
            )
            for each in (config, self._history.baseline)
        )
        return ours == theirs

    @cached_property
    def _own_works(self) -> bool:
        baseline = self._history.baseline
        has_fallen = any(p.cliff for p in self.points if p.trial.config == baseline)
        return self._history.baseline_works and not has_fallen

    def _held(self, trial: Trial) -> Placement | None:
        """Infers a launch's placement from the size of the weights that it put on its GPUs."""
        ladder = self._history.brief.ladder
        if (rung := ladder.rung_holding(trial.gpus, trial.config)) is None:
            return None
        stated = self._machine.setup.placement
        shares = (stated and stated.tensor_split) or None
        if trial.gpus[1:] and not stated:
            shares = tuple(float(use.weight_bytes or 0) for use in trial.gpus)
        return replace(ladder.layers(rung), tensor_split=shares)

    def _draft_layers(self, drafter: Drafter) -> Sequence[int | None]:
        shape = self._machine.shapes.get(drafter.model or "")
        may_move = shape and self.is_active and self._machine.may_place_draft
        return [len(shape.blocks) + 1, 0] if shape and may_move else [None]


@lru_cache(maxsize=2)
def room_in(history: History) -> Room:
    return Room(history)


def _guesser_in(point: Point) -> object:
    guesser = point.trial.config.guesser
    return guesser and guesser.source
