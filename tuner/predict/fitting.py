"""Answers whether a config fits a machine, at which placement, and up to which context."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tuner.core.config import Config, Placement
from tuner.predict.ladder import Ladder
from tuner.predict.memory import Prediction

_CONTEXT_STEP = 1024


@dataclass(frozen=True)
class Fitting:
    ladder: Ladder
    ram_bytes: int  # the RAM that a launch may take

    @cached_property
    def limits(self) -> Sequence[float]:
        return [max(gpu.free_bytes - gpu.reserve_bytes, 0) for gpu in self.ladder.machine.gpus]

    @property
    def vram_bytes(self) -> float:
        """The VRAM that a launch may take, over all the GPUs."""
        cap = self.ladder.machine.max_vram_bytes
        return sum(self.limits) if cap is None else min(sum(self.limits), cap)

    def at_context(self, tokens: int) -> "Fitting":
        return replace(self, ladder=self.ladder.at_context(tokens))

    def whole(self, config: Config) -> Prediction:
        """Predicts the memory with every layer on the GPUs, unless flags pin another placement."""
        machine = self.ladder.machine
        if not machine.may_place and machine.setup.placement:
            return self.ladder.predict_at(config, machine.setup.placement)
        return self.ladder.predict(config, self.ladder.top if self.limits else 0, self.limits)

    def best(self, config: Config) -> Prediction:
        """Predicts the memory with as many layers on the GPUs as fit there."""
        if not (self.limits and self.ladder.machine.may_place):
            return self.whole(config)
        return self.ladder.predict(config, self.ladder.highest(config, self.limits), self.limits)

    def is_whole(self, placement: Placement) -> bool:
        has_all = (placement.gpu_layers or 0) >= self.ladder.all_layers
        is_kept = any(shape.kept_bytes for shape in self.ladder.machine.shapes.values())
        return not self.limits or (has_all and not (placement.cpu_moe_layers or is_kept))

    def missing_ram_bytes(self, predicted: Prediction) -> float:
        """Returns how much more RAM the config needs than there is.

        Mapped weights count too, since reading them from the disk for every token would crawl.
        """
        return max(predicted.ram_bytes + predicted.mapped_bytes - self.ram_bytes, 0)

    def fits(self, predicted: Prediction) -> bool:
        is_within = self.ladder.is_within(predicted, self.limits)
        return is_within and not self.missing_ram_bytes(predicted)

    def longest_context(self, config: Config, most_tokens: int, *, whole: bool = True) -> int:
        """Returns the longest context that fits, up to `most_tokens`, or 0 if none does.

        With `whole`, every layer must fit on the GPUs.
        """

        def is_over(tokens: int) -> bool:
            there = self.at_context(tokens)
            return not there.fits(there.whole(config) if whole else there.best(config))

        contexts = [*range(_CONTEXT_STEP, most_tokens, _CONTEXT_STEP), most_tokens]
        return [0, *contexts][bisect.bisect_left(contexts, True, key=is_over)]
