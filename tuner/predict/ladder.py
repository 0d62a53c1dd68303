"""Finds the placement that fills the GPUs best, and corrects its predictions from launches.

Placements form a ladder: each rung takes more VRAM than the one below, and is faster if it fits.
A dense model climbs by layers. A mixture of experts first puts every layer on the GPU with its
experts left in RAM, and then brings the experts over, a block at a time.
"""

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import median

from tuner.core.config import Config, Placement
from tuner.core.machine import GpuUse, Machine, Shape
from tuner.core.settings import Cost
from tuner.predict.memory import Prediction, predict_memory

_SPLIT_STEPS = 30
_NEARLY_NONE = 0.05


@dataclass(frozen=True)
class _Lesson:
    error_bytes: tuple[float, ...]  # measured less predicted, on each GPU
    saw_a_full_context: bool


@dataclass(frozen=True)
class Ladder:
    """One for all the quants of a model, so that what a launch of one teaches serves the rest."""

    machine: Machine
    quants: Sequence[str]  # the user's first
    lessons: Mapping[object, _Lesson] = field(default_factory=dict)  # by what sizes the buffers

    @cached_property
    def all_layers(self) -> int:
        """The output counts as one, and a quant with an MTP head has a block more."""
        return max(len(self._shape(path).blocks) for path in self.quants) + 1

    @cached_property
    def has_experts(self) -> bool:
        return any(block.expert_bytes for block in self._shape(self.quants[0]).blocks)

    @property
    def top(self) -> int:
        return self.all_layers + (self.all_layers - 1) * self.has_experts

    def layers(self, rung: int) -> Placement:
        in_ram = min(self.top - rung, self.all_layers - 1) if self.has_experts and rung else 0
        return Placement(min(rung, self.all_layers), in_ram or None)

    def rung_at(self, placement: Placement) -> int | None:
        wanted = Placement(placement.gpu_layers, placement.cpu_moe_layers)
        return next((rung for rung in range(self.top + 1) if self.layers(rung) == wanted), None)

    def at_context(self, tokens: int) -> "Ladder":
        setup = replace(self.machine.setup, context_tokens=tokens)
        return replace(self, machine=replace(self.machine, setup=setup))

    def is_within(
        self, predicted: Prediction, limits: Sequence[float], *, capped: bool = True
    ) -> bool:
        """Within each GPU's limit, and `--max-vram`."""
        vram, cap = predicted.vram_bytes, self.machine.max_vram_bytes
        is_over_all = capped and cap is not None and sum(vram) > cap
        return not is_over_all and all(a <= b for a, b in zip(vram, limits, strict=True))

    def highest(self, config: Config, limits: Sequence[float], *, capped: bool = True) -> int:
        """The highest rung that is predicted to fit, or else 0."""

        def is_over(rung: int) -> bool:
            return not self.is_within(self.predict(config, rung, limits), limits, capped=capped)

        return bisect.bisect_left(range(1, self.top + 1), True, key=is_over)

    def predict(self, config: Config, rung: int, limits: Sequence[float]) -> Prediction:
        """With several GPUs, the layers are split to fill each one's limit about equally."""
        layers = self.layers(rung)
        if len(limits) < 2 or not rung:
            return self.predict_at(config, layers)
        # What a GPU holds besides layers depends on the split, so this starts from a likely one.
        likely = replace(layers, tensor_split=tuple(max(limit, 1) for limit in limits))
        tries = [self.predict_at(config, likely)]
        for _ in range(2):
            last = tries[-1]
            fixed = [a - b for a, b in zip(last.vram_bytes, last.placed_bytes, strict=True)]
            split = tuple(float(len(group)) for group in _split(last.layer_bytes, fixed, limits))
            tries.append(self.predict_at(config, replace(layers, tensor_split=split)))

        def fullness(predicted: Prediction) -> float:
            return max(a / max(b, 1) for a, b in zip(predicted.vram_bytes, limits, strict=True))

        return min(tries[1:], key=fullness)

    def predict_at(self, config: Config, placement: Placement) -> Prediction:
        if config.model not in self.machine.shapes:
            config = replace(config, model=self.quants[0])
        predicted = predict_memory(self.machine, config, placement)
        if not (lesson := self._lesson_for(config)):
            return predicted
        vram = map(sum, zip(predicted.vram_bytes, lesson.error_bytes, strict=True))
        return replace(predicted, vram_bytes=tuple(vram))

    def corrected(
        self, config: Config, placement: Placement, uses: Sequence[GpuUse], filled_tokens: int
    ) -> "Ladder":
        """A ladder that allows for what a launch took with so much of its context filled.

        Some builds take at once what others take as the context fills. So after a full launch, one
        that was not full only bounds the error.
        """
        plain = replace(self, lessons={}).predict_at(config, placement)
        empty = max(1 - filled_tokens / self.machine.setup.context_tokens, 0)
        least = [use.peak_bytes - vram for use, vram in zip(uses, plain.vram_bytes, strict=True)]
        most = [error + late * empty for error, late in zip(least, plain.late_bytes, strict=True)]
        lesson, known = _Lesson(tuple(most), empty < _NEARLY_NONE), self._lesson_for(config)
        if any(use.may_have_spilled for use in uses):  # which shows only that it takes this much
            errors = known.error_bytes if known else (0.0,) * len(uses)
            lesson = _Lesson(
                tuple(map(max, least, errors)), bool(known and known.saw_a_full_context)
            )
        elif known and known.saw_a_full_context:
            bounded = map(median, zip(least, known.error_bytes, most, strict=True))
            lesson = replace(known, error_bytes=tuple(bounded))
        return replace(self, lessons={**self.lessons, _buffers_key(config): lesson})

    def rung_holding(self, uses: Sequence[GpuUse], config: Config) -> int | None:
        """The rung nearest to the weights that a launch put on its GPUs, in whatever way."""
        if not uses or any(use.weight_bytes is None for use in uses):
            return None
        held = sum(use.weight_bytes or 0 for use in uses)

        def distance(rung: int) -> float:
            return abs(sum(self.predict_at(config, self.layers(rung)).weight_bytes) - held)

        return min(range(self.top, -1, -1), key=distance)

    def _shape(self, path: str) -> Shape:
        shapes = self.machine.shapes
        return shapes.get(path) or shapes.get(self.quants[0], Shape(()))

    def _lesson_for(self, config: Config) -> _Lesson | None:
        """The nearest: of the same buffers, or else of the plainest config."""
        return self.lessons.get(_buffers_key(config)) or self.lessons.get(_buffers_key(Config("")))


def _buffers_key(config: Config) -> object:
    models = tuple((d.type, d.model, d.gpu_layers) for d in config.drafters if not d.is_ngram)
    return models, *config.runtime.values_that_cost(Cost.SCRATCH)


def _split(
    items: Sequence[float], fixed: Sequence[float], limits: Sequence[float]
) -> list[Sequence[float]]:
    """Cut `items` into a run for each GPU, so that the fullest is as empty as it can be."""

    def cut(fullness: float) -> list[Sequence[float]] | None:
        groups, first = [], 0
        for load, limit in zip(fixed, limits, strict=True):
            last = first
            while last < len(items) and load + items[last] <= fullness * max(limit, 1):
                load, last = load + items[last], last + 1
            groups.append(items[first:last])
            first = last
        return groups if first == len(items) else None

    low, high = 0.0, 1.0
    while (best := cut(high)) is None:
        low, high = high, high * 2
    for _ in range(_SPLIT_STEPS if len(limits) > 1 else 0):
        middle = (low + high) / 2
        if groups := cut(middle):
            best, high = groups, middle
        else:
            low = middle
    return best
