"""Guesses whether a quant and a KV type will keep within a limit of KL divergence.

Errors roughly add. The first guesses follow llama.cpp's published figures, and scores correct
them. A guess only decides what is worth a launch: nothing is recommended without its score.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tuner.core.config import LossyParts
from tuner.core.profile import Quant
from tuner.predict.beliefs import Beliefs, Draws, fit

# The divergence from F16 of a quant with this many bits a weight, and the power of the bits with
# which divergence falls.
_USUAL_BITS, _USUAL_DIVERGENCE, _FALL = 4.85, 0.028, 4.5
_KV_DIVERGENCE = {"q8_0": 0.003, "q5_1": 0.015, "q5_0": 0.025, "q4_1": 0.06}
_OTHER_KV_DIVERGENCE, _NO_DIVERGENCE = 0.09, 1e-4
EXACT_KV_TYPES = ("f32", "f16", "bf16")
_SCORE_NOISE = 0.05


@dataclass(frozen=True)
class QualityModel:
    own: Quant
    own_kv_type: str
    others: tuple[Quant, ...]
    scores: Mapping[LossyParts, float]

    def chance_within(self, parts: LossyParts, limit: float) -> float:
        return float(np.mean(self._divergence(self._beliefs, parts) <= limit))

    @cached_property
    def _beliefs(self) -> Beliefs:
        def misfits(beliefs: Beliefs) -> Iterator[Draws]:
            for parts, score in self.scores.items():
                ratio = self._divergence(beliefs, parts) / (score + _NO_DIVERGENCE)
                yield np.log(ratio) / _SCORE_NOISE

        return fit(misfits, {}, {})

    def _divergence(self, b: Beliefs, parts: LossyParts) -> Draws:
        path, kv_type, *_ = parts
        errors = [np.full(b.width, _NO_DIVERGENCE)]
        for quant in (each for each in self.others if each.path == path):
            errors += [self._of_weights(b, each) for each in (self.own, quant)]
        for each in {kv_type, self.own_kv_type} - {*EXACT_KV_TYPES} if kv_type else ():
            usual = _KV_DIVERGENCE.get(each or "", _OTHER_KV_DIVERGENCE)
            errors.append(b.factor("cache", 1, 0.6) * b.factor(f"cache {each}", usual, 0.25))
        total: Draws = np.sum(errors, axis=0)
        return total

    def _of_weights(self, b: Beliefs, quant: Quant) -> Draws:
        named = re.search(r"\d+", self.own.name or "")
        own_bits = int(named[0]) + 0.85 if named else _USUAL_BITS
        bits = own_bits * max(quant.size_bytes, 1) / max(self.own.size_bytes, 1)
        usual = _USUAL_DIVERGENCE * (_USUAL_BITS / bits) ** _FALL
        return b.factor("weights", 1, 0.6) * b.factor(f"weights {quant.path}", usual, 0.3)
