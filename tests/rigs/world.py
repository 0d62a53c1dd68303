"""A simulated machine, model and workload, whose true speed is known for every config."""

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property

from benchmarks.simulated import MODEL
from tests.rigs.shapes import shape_in_mib
from tests.rigs.texts import Text, make_text, play
from tuner.core.config import Config, Drafter
from tuner.core.machine import Gpu, GpuUse, Machine, Setup
from tuner.core.measurement import Sample
from tuner.core.request import Request
from tuner.core.units import MIB

_POPULATION = 150
_BLOCKS, _KV_MIB, _COMPUTE_MIB, _HIDDEN_MIB, _FIT_MARGIN_MIB = 48, 12, 400, 250, 1024
_RAM_SLOWDOWN = 14.6
_FADING = 0.985  # each further guess of a round is a little less likely to be right


@dataclass(frozen=True)
class Guesser:
    """A model drafter. Costs are in plain tokens."""

    type: str
    file: str | None
    chances: tuple[float, ...]  # that a guess is right, for each kind of prompt
    token_cost: float
    prefill_cost: float = 1.09
    mebibytes: float = 0
    reach: float = math.inf  # guesses past this many are never right


@dataclass(frozen=True)
class Card:
    """The model's own file, at full offload, would run at the world's speed."""

    mebibytes: int
    quants: Mapping[str, tuple[float, float]]  # by file: MiB, and divergence from the given one


@dataclass(frozen=True, eq=False)
class World:
    tokens_per_second: float
    prefill_tokens_per_second: float
    load_seconds: float
    edits: float  # the share of prompts whose reply copies from them
    small_batch_cost: float  # of each further token in a batch, until it is as fast as prefill
    guessers: tuple[Guesser, ...] = ()
    reply_tokens: tuple[int, int] = (128, 384)
    prefix_tokens: int = 0  # shared by all, and so read once a launch
    card: Card | None = None

    @cached_property
    def texts(self) -> dict[str, Text]:
        rng = random.Random(f"{self.edits} {self.reply_tokens} 0")
        return {
            f"line {n}": make_text(
                rng, rng.randint(*self.reply_tokens), copies=rng.random() < self.edits
            )
            for n in range(_POPULATION)
        }

    @cached_property
    def requests(self) -> list[Request]:
        return [Request(id, {"max_tokens": len(text.reply)}) for id, text in self.texts.items()]

    def true_seconds(self, config: Config) -> float:
        """Over all the prompts; infinite if it does not start."""
        if self.is_over(config):
            return math.inf
        return sum(self.sample(config, request).seconds for request in self.requests)

    def sample(self, config: Config, request: Request, slowness: float = 1) -> Sample:
        text, slowness = self.texts[request.id], slowness * self.slowness(config)
        tokens = min(len(text.reply), request.max_tokens)
        undrafted, cost, drafted, accepted = tokens - 1.0, 0.0, 0.0, 0.0
        prefill = len(text.prompt) / self.prefill_tokens_per_second
        for drafter in (each for each in config.drafters if each.is_ngram):
            drafts, undrafted = play(text, drafter, request.max_tokens)
            cost = sum(self.batch_cost(length) for length, _ in drafts)
            cost *= math.exp(0.05 * self._draw(request, drafter.type))  # the text changes a little
            drafted, accepted = (sum(each[i] for each in drafts) for i in (0, 1))
        if guesser := self._guesser(config):
            length, kept, guesses = self._round(guesser, config.drafters[-1], request)
            rounds = undrafted / (1 + kept)
            cost += rounds * (self.batch_cost(length) + guesses * guesser.token_cost)
            drafted, accepted = drafted + rounds * length, accepted + rounds * kept
            prefill *= guesser.prefill_cost
        else:
            cost += undrafted
        prefill, decode = prefill * slowness, cost * slowness / self.tokens_per_second
        return Sample(
            request.id,
            prefill + decode,
            len(text.prompt),
            prefill,
            tokens,
            decode,
            round(drafted),
            round(accepted),
        )

    def batch_cost(self, drafted: float) -> float:
        large = self.tokens_per_second / self.prefill_tokens_per_second
        return 1 + min(self.small_batch_cost * drafted, 8 * self.small_batch_cost + large * drafted)

    def slowness(self, config: Config) -> float:
        """Time per token is linear in the layers left in RAM, and in the size of the file."""
        if not self.card:
            return 1
        in_ram = 1 - self.layers(config) / (_BLOCKS + 1)
        size = self.card.quants[config.model][0] / self.card.quants[MODEL][0]
        return size * (1 + in_ram * (_RAM_SLOWDOWN - 1))

    def layers(self, config: Config) -> int:
        if config.placement and config.placement.gpu_layers is not None:
            return config.placement.gpu_layers
        room = (
            self.card.mebibytes - _FIT_MARGIN_MIB - _COMPUTE_MIB - _HIDDEN_MIB if self.card else 0
        )
        return min(int(room / (self._layer_mib(config.model) + _KV_MIB)), _BLOCKS + 1)

    def is_over(self, config: Config) -> bool:
        return any(use.peak_bytes > (use.free_before_bytes or 0) for use in self.uses(config))

    def uses(self, config: Config) -> tuple[GpuUse, ...]:
        if not self.card:
            return ()
        weights = self.layers(config) * self._layer_mib(config.model)
        peak = weights + self.layers(config) * _KV_MIB + _COMPUTE_MIB + _HIDDEN_MIB
        if guesser := self._guesser(config):
            peak += guesser.mebibytes
        return (
            GpuUse(
                "GPU", int(peak * MIB), "simulated", int(weights * MIB), self.card.mebibytes * MIB
            ),
        )

    @property
    def machine(self) -> Machine:
        if not self.card:
            return Machine()
        setup, total = Setup(8192), self.card.mebibytes * MIB
        shapes = {
            path: shape_in_mib(setup, _BLOCKS, layer, _KV_MIB, layer, _COMPUTE_MIB)
            for path in self.card.quants
            if (layer := self._layer_mib(path))
        }
        return Machine((Gpu("GPU", "", total, total, "simulated"),), shapes, setup)

    def _layer_mib(self, path: str) -> float:
        return self.card.quants[path][0] / (_BLOCKS + 1) if self.card else 0

    def _guesser(self, config: Config) -> Guesser | None:
        wanted = {(drafter.type, drafter.model) for drafter in config.drafters}
        return next((each for each in self.guessers if (each.type, each.file) in wanted), None)

    def _round(
        self, guesser: Guesser, drafter: Drafter, request: Request
    ) -> tuple[float, float, float]:
        """The tokens drafted, accepted and guessed. p-min drops wrong guesses, and some right."""
        usual = guesser.chances[int(request.id.split()[1]) % len(guesser.chances)]
        luck = 0.015 * self._draw(request, drafter.n_max)  # in where its rounds happen to begin
        chance = min(usual + 0.05 * self._draw(request, "chance") + luck, 0.98)
        dropped = min(1.5 * (drafter.p_min or 0) * (1 - chance), 1)
        right = min(chance * (1 - 0.6 * dropped), 1 - dropped)
        depths = range(1, (drafter.n_max or 3) + 1)
        sent = [n for n in depths if n >= (drafter.n_min or 0)] or [0]
        drafted = sum((1 - dropped) ** max(n, sent[0]) for n in depths)
        kept = sum(
            right**n * _FADING ** (n * (n - 1) / 2) * (1 - dropped) ** max(sent[0] - n, 0)
            for n in depths
            if n <= guesser.reach
        )
        return drafted, kept, sum((1 - dropped) ** (n - 1) for n in depths)

    def _draw(self, request: Request, key: object) -> float:
        return _normal(0, request.id, key)


@cache
def _normal(*key: object) -> float:
    return random.Random(repr(key)).gauss(0, 1)
