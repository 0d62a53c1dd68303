"""Lets the search launch, trace and score configs in a simulated world."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import optuna

from benchmarks.simulated import MODEL, SimulatedBench
from tests.rigs.runs import tune
from tests.rigs.world import World
from tuner.core.config import Config, Drafter, DrafterOffer
from tuner.core.measurement import Batch, Outcome, Quality, Sample, Trace, Transcript
from tuner.core.profile import Quant
from tuner.core.protocols import Limits
from tuner.core.request import Request
from tuner.core.settings import DRAFTING
from tuner.core.units import MIB
from tuner.predict.machine import BATCHES
from tuner.search.space.choices import Space, make_space
from tuner.search.space.file import load_space
from tuner.search.study.ledger import Ledger

_WORKLOAD_SIZE = 40
_BATCH_NOISE, _WITHOUT_LOGITS = 0.03, 0.9


class WorldBench(SimulatedBench):
    """3% noise on each launch, 2% on each request, and a machine that warms up as it works."""

    def __init__(self, world: World, seed: int) -> None:
        def outcome(config: Config) -> Outcome:
            return Outcome.OUT_OF_MEMORY if world.is_over(config) else Outcome.OK

        super().__init__(
            seed,
            gain=lambda config, request: 1 / world.slowness(config),
            outcome=outcome,
            request_noise=0.02,
            load_seconds=world.load_seconds + world.prefix_tokens / world.prefill_tokens_per_second,
            tokens_per_second=world.tokens_per_second,
            context_tokens=4096 + world.prefix_tokens,
            gpu_uses=world.uses,
        )
        self.world = world
        self.scored: list[str] = []
        self.traced: list[str] = []
        self.workload = random.Random(f"prompts {seed}").sample(world.requests, _WORKLOAD_SIZE)

    def trace(
        self,
        config: Config,
        requests: Sequence[Request],
        replies: Mapping[str, str],
        limits: Limits,
        wants_more: Callable[[Sequence[Transcript]], bool],
    ) -> Trace:
        trace = Trace()
        self.clock += self.load_seconds
        trace.batches = [Batch(size, 200, self._time_batch(config, size)) for size in BATCHES]
        for request in (r if r.id in replies else limits.shorten(r) for r in requests):
            if request.id not in replies:
                sample = self.world.sample(config, request)
                if not (
                    wants_more(trace.transcripts) and self._spend(sample.seconds, limits.deadline)
                ):
                    break
                trace.samples.append(sample)
            trace.transcripts.append(self._transcript(request))
            self.traced.append(request.id)
        return trace

    def score(
        self, config: Config, replies: Mapping[str, str], tokens: int, deadline: float
    ) -> Quality | str:
        world, passes = self.world, 1 if self.scored else 2
        self.scored.append(config.model)
        seconds = passes * (world.load_seconds + tokens / world.prefill_tokens_per_second)
        if not (world.card and self._spend(seconds, deadline)):
            return "the budget left no time for it"
        return Quality(world.card.quants[config.model][1], 0.9, 6.5, 6.2, tokens // 2)

    def release(self) -> None:
        """Nothing is kept."""

    def _time_batch(self, config: Config, size: int) -> float:
        world, noise = self.world, math.exp(self._rng.gauss(0, _BATCH_NOISE))
        cost = 1 + (world.batch_cost(size - 1) - 1) * _WITHOUT_LOGITS
        seconds = cost * noise * world.slowness(config) / world.tokens_per_second
        seconds *= world.guessers[0].prefill_cost if config.guesser else 1
        self.clock += seconds
        return seconds

    def _transcript(self, request: Request) -> Transcript:
        text = self.world.texts[request.id]
        return Transcript(
            request.id, text.prompt, text.reply[: request.max_tokens], request.max_tokens
        )

    def _sample(self, config: Config, request: Request, slowness: float, *, drafts: bool) -> Sample:
        warmth = 1 + 0.05 * (1 - math.exp(-self.clock / 300))
        noise = math.exp(self._rng.gauss(0, self.request_noise))
        return self.world.sample(config, request, slowness * warmth * noise)


def space_of(world: World) -> Space:
    """The default space, with everything that this world has."""
    file, settings = load_space(None), frozenset(each.name for each in DRAFTING)
    offers = [
        DrafterOffer(kind, None, settings) for kind in file.drafters if Drafter(kind).is_ngram
    ]
    offers += [DrafterOffer(each.type, each.file, settings) for each in world.guessers]
    sizes = (
        {path: int(size * MIB) for path, (size, _) in world.card.quants.items()}
        if world.card
        else {}
    )
    return replace(
        make_space(file, offers, allows_no_drafter=True),
        allows_stacks=True,
        quants=tuple(Quant(path, size, path) for path, size in sizes.items() if path != MODEL),
        own_quant=Quant(MODEL, sizes.get(MODEL, 0), "Q5_K_M"),
    )


def tune_in(bench, budget=None, earlier_winner=None, space=None, **options):
    """The profile of a tune on a WorldBench; with an `earlier_winner`, of a retune."""
    space = space or space_of(bench.world)
    return tune(
        bench,
        budget=budget,
        baseline=earlier_winner or Config(MODEL),
        requests=bench.workload,
        space=space,
        context_tokens=bench.context_tokens,
        machine=bench.world.machine,
        ledger=lambda run: Ledger(optuna.create_study(), bench.seed),
        **options,
    )
