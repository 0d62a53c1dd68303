"""Finds the placement that fills the GPUs best, and corrects its predictions from launches.

Placements (`-ngl` and `-ncmoe`) form a *ladder* of numbered *rungs*, from 0, with everything in
RAM, to `top`. Each rung takes more VRAM than the one below, and is faster if it fits. A dense model
climbs by layers. A mixture of experts first puts every layer on the GPU with its experts left in
RAM, and then brings the experts over, a block at a time.

A *lesson* is the error of a prediction, as a launch showed it. It is added to later predictions for
configs with similar buffers.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate

from tuner.core.config import Config, Placement
from tuner.core.machine import GpuUse, Machine, Setup, Shape
from tuner.core.settings import Cost
from tuner.predict.memory import Prediction, memory_key, predict_memory, setup_for

_SPLIT_STEPS = 14
_NEARLY_NONE = 0.05


@dataclass(frozen=True)
class _Lesson:
    error_bytes: tuple[float, ...]  # measured less predicted, on each GPU
    saw_a_full_context: bool


Lessons = dict[tuple[object, ...], _Lesson]  # keyed by the parts of a config that size its buffers


@dataclass(frozen=True)
class Ladder:
    """The placements of a model, and the VRAM that each is predicted to take.

    All quants of the model share a ladder, so that a launch of one corrects the predictions for the
    rest.
    """

    machine: Machine
    quants: Sequence[str]  # the user's first
    lessons: Lessons = field(default_factory=dict)
    # Uncorrected predictions, which a ladder shares with those that are corrected from it.
    known: dict[object, Prediction] = field(default_factory=dict, compare=False, repr=False)

    @cached_property
    def all_layers(self) -> int:
        """The `-ngl` that offloads every layer of any quant.

        The output counts as a layer, and a quant with an MTP head has one block more.
        """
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
        return self.with_setup(setup)

    def with_setup(self, setup: Setup) -> "Ladder":
        return replace(self, machine=replace(self.machine, setup=setup), known={})

    def is_within(
        self, predicted: Prediction, limits: Sequence[float], cap: float | None = None
    ) -> bool:
        """Whether each GPU is within its limit, and their total within `cap` or `--max-vram`."""
        vram, cap = predicted.vram_bytes, cap or self.machine.max_vram_bytes or math.inf
        return sum(vram) <= cap and all(a <= b for a, b in zip(vram, limits, strict=True))

    def highest(self, config: Config, limits: Sequence[float], cap: float | None = None) -> int:
        """The highest rung that is predicted to fit, or else 0."""

        def is_over(rung: int) -> bool:
            return not self.is_within(self.predict(config, rung, limits), limits, cap)

        if not is_over(self.top):
            return self.top
        return bisect.bisect_left(range(1, self.top), True, key=is_over)

    def predict(
        self, config: Config, rung: int, limits: Sequence[float], first: int | None = None
    ) -> Prediction:
        """Predicts the memory at a rung, and chooses how several GPUs split the layers.

        They are filled about equally, unless `first` is the index of one to fill first.
        """
        layers = self.layers(rung)
        if len(limits) < 2 or not rung:
            return self.predict_at(config, layers)
        if first is not None:
            alone = replace(layers, devices=(self.machine.gpus[first].name,))
            if self.is_within(predicted := self.predict_at(config, alone), limits, math.inf):
                return predicted
        # What a GPU holds besides layers depends on the split, so this starts from a likely one.
        likely = replace(layers, tensor_split=tuple(max(limit, 1) for limit in limits))
        tries = [self.predict_at(config, likely)]
        for _ in range(2):
            last = tries[-1]
            fixed = [a - b for a, b in zip(last.vram_bytes, last.placed_bytes, strict=True)]
            split = tuple(map(float, _split(last.layer_bytes, fixed, limits, first)))
            tries.append(self.predict_at(config, replace(layers, tensor_split=split)))

        def fullness(predicted: Prediction) -> float:
            return max(a / max(b, 1) for a, b in zip(predicted.vram_bytes, limits, strict=True))

        return min(tries[1:], key=fullness)

    def predict_at(self, config: Config, placement: Placement) -> Prediction:
        predicted = self._uncorrected(config, placement)
        if not (lesson := self._lesson_for(config)):
            return predicted
        errors = zip(predicted.vram_bytes, lesson.error_bytes, strict=True)
        return replace(predicted, vram_bytes=tuple(vram and vram + more for vram, more in errors))

    def corrected(
        self, config: Config, placement: Placement, uses: Sequence[GpuUse], filled_tokens: int
    ) -> "Ladder":
        """Returns a ladder corrected by the VRAM that a launch took with `filled_tokens` in use.

        Some builds take at once what others take as the context fills. So once a launch has been
        seen with a full context, one that was not full can only raise the correction.
        """
        plain = self._uncorrected(config, placement)
        empty = max(1 - filled_tokens / setup_for(self.machine, config).context_tokens, 0)
        least = [use.peak_bytes - vram for use, vram in zip(uses, plain.vram_bytes, strict=True)]
        most = [error + late * empty for error, late in zip(least, plain.late_bytes, strict=True)]
        lesson, known = _Lesson(tuple(most), empty < _NEARLY_NONE), self._lesson_for(config)
        # Such a launch shows only the least that it needs.
        if any(use.may_have_spilled for use in uses):
            errors = known.error_bytes if known else (0.0,) * len(uses)
            lesson = _Lesson(
                tuple(map(max, least, errors)), bool(known and known.saw_a_full_context)
            )
        elif known and known.saw_a_full_context and not lesson.saw_a_full_context:
            lesson = replace(known, error_bytes=tuple(map(max, least, known.error_bytes)))
        return replace(self, lessons={**self.lessons, _buffers_key(config): lesson})

    def rung_holding(self, uses: Sequence[GpuUse], config: Config) -> int | None:
        """Returns the rung whose weights on the GPUs are nearest in size to a launch's.

        None if the launch did not report them.
        """
        if not uses or any(use.weight_bytes is None for use in uses):
            return None
        held = sum(use.weight_bytes or 0 for use in uses)

        def distance(rung: int) -> float:
            return abs(sum(self.predict_at(config, self.layers(rung)).weight_bytes) - held)

        return min(range(self.top, -1, -1), key=distance)

    def _uncorrected(self, config: Config, placement: Placement) -> Prediction:
        if (key := (memory_key(config, self.machine.setup), placement)) not in self.known:
            if config.model not in self.machine.shapes:
                config = replace(config, model=self.quants[0])
            self.known[key] = predict_memory(self.machine, config, placement)
        return self.known[key]

    def _shape(self, path: str) -> Shape:
        shapes = self.machine.shapes
        return shapes.get(path) or shapes.get(self.quants[0], Shape(()))

    def _lesson_for(self, config: Config) -> _Lesson | None:
        """Returns the correction from the most similar config that was launched.

        That is one with the same buffers, or else the same model drafters, or else no drafter or
        changed buffer.
        """
        key = _buffers_key(config)
        alike = (each for other, each in reversed(self.lessons.items()) if other[0] == key[0])
        return self.lessons.get(key) or next(alike, self.lessons.get(_buffers_key(Config(""))))


def _buffers_key(config: Config) -> tuple[object, ...]:
    models = tuple((d.type, d.model, d.gpu_layers) for d in config.drafters if not d.is_ngram)
    return models, bool(config.ngram), *config.runtime.values_that_cost(Cost.SCRATCH)


def _split(
    items: Sequence[float], fixed: Sequence[float], limits: Sequence[float], first: int | None
) -> list[int]:
    """How many of `items` each GPU takes in turn, so that the fullest is as empty as it can be.

    The GPU that is filled `first` takes all that it can, and does not count as the fullest.
    """
    ends = [0, *accumulate(items)]

    def cut(fullness: float) -> list[int] | None:
        counts, start = [], 0
        for index, (load, limit) in enumerate(zip(fixed, limits, strict=True)):
            room = max(fullness, index == first) * max(limit, 1) - load
            end = max(bisect.bisect_right(ends, ends[start] + room) - 1, start)
            counts.append(end - start)
            start = end
        return counts if start == len(items) else None

    low, high = 0.0, 1.0
    while (best := cut(high)) is None:
        low, high = high, high * 2
    for _ in range(_SPLIT_STEPS):
        middle = (low + high) / 2
        if counts := cut(middle):
            best, high = counts, middle
        else:
            low = middle
    return best
