"""A Bench with a clock of its own, so that thousands of runs take seconds."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tuner.core.config import Config
from tuner.core.machine import GpuUse
from tuner.core.measurement import Depth, DepthGoal, Measurement, Outcome, Sample
from tuner.core.protocols import Limits
from tuner.core.request import Request

MODEL = "simulated.gguf"
_PREFILL_GAIN = 10  # how many times as fast as generation
_FILLER = Request("line 1", {})


def make_requests(number: int, seed: int = 0) -> list[Request]:
    """Requests whose replies run from 64 to 192 tokens."""
    rng = random.Random(seed)
    return [
        Request(f"line {line}", {"prompt": f"request {line}", "max_tokens": rng.randint(64, 192)})
        for line in range(1, number + 1)
    ]


def _same_speed(config: Config, request: Request) -> float:
    return 1


def _obvious_faults(config: Config) -> Outcome:
    if config.model != MODEL:
        return Outcome.CRASHED
    if any(not drafter.is_ngram and not drafter.model for drafter in config.drafters):
        return Outcome.DID_NOT_DRAFT
    return Outcome.OK


@dataclass
class SimulatedBench:
    """`gain` is a config's true speed on a request, relative to `tokens_per_second`."""

    seed: int = 0
    gain: Callable[[Config, Request], float] = _same_speed
    outcome: Callable[[Config], Outcome] = _obvious_faults
    launch_noise: float = 0.03
    request_noise: float = 0
    drift_per_minute: float = 0  # how much slower the machine gets
    load_seconds: float = 1
    tokens_per_second: float = 30
    acceptance: float = 0.5
    prompt_tokens: int = 150
    prefill_share: float = 0.1
    context_tokens: int = 4096
    ram_room: int = 1 << 40
    gpu_uses: Callable[[Config], tuple[GpuUse, ...]] = lambda config: ()
    gain_at_depth: Callable[[Config], float] = lambda config: 1  # 0: it runs out of memory
    clock: float = 0
    launches: list[tuple[Config, list[str]]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._rng = random.Random(self.seed)
        self._whole_tokens: dict[str, int] = {}

    def now(self) -> float:
        return self.clock

    def ram_room_bytes(self) -> int:
        return self.ram_room

    def measure(
        self,
        config: Config,
        requests: Sequence[Request],
        limits: Limits,
        keep_going: Callable[[Sequence[Sample]], bool],
        depth: DepthGoal | None = None,
    ) -> Measurement:
        started, outcome = self.clock, self.outcome(config)
        slowness = math.exp(self._rng.gauss(0, self.launch_noise))
        samples: list[Sample] = []
        self._whole_tokens |= {request.id: request.max_tokens for request in requests}
        if not self._spend(self.load_seconds, limits.deadline):
            outcome = Outcome.RACED_OUT
        is_loaded = outcome in (Outcome.OK, Outcome.DID_NOT_DRAFT)
        for request in requests if is_loaded else ():
            sample = self._sample(
                config, limits.shorten(request), slowness, drafts=outcome is Outcome.OK
            )
            patience = self.clock + limits.request_seconds
            if not self._spend(sample.seconds, min(patience, limits.deadline)):
                outcome = Outcome.TIMED_OUT if patience < limits.deadline else Outcome.RACED_OUT
                break
            samples.append(sample)
            if not keep_going(samples):
                break
        reached, stops = None, {}
        if (
            depth
            and depth.seconds
            and outcome is Outcome.OK
            and len(samples) >= depth.after_samples
        ):
            is_short = depth.ends_at_the_last_stop
            most = depth.stops[-1].tokens if is_short else self.context_tokens
            reached = self._fill(config, min(depth.seconds, limits.deadline - self.clock), most)
            for stop in (each for each in depth.stops if each.tokens <= reached.tokens):
                slower = (1 / self.gain_at_depth(config) - 1) * stop.tokens / self.context_tokens
                sample = self._sample(config, stop.request, slowness * (1 + slower), drafts=True)
                if self._spend(sample.seconds, limits.deadline):
                    stops[stop.tokens] = sample
            outcome = Outcome.OUT_OF_MEMORY if reached.failed else outcome
        self.launches.append((config, [sample.request for sample in samples]))
        return Measurement(
            config=config,
            outcome=outcome,
            reason=None
            if outcome is Outcome.OK
            else f"the server exited with a simulated {outcome}",
            samples=tuple(samples),
            elapsed_seconds=self.clock - started,
            serving_seconds=sum(sample.seconds for sample in samples),
            peak_ram_bytes=(300 + 100 * config.complexity) << 20,
            gpus=self.gpu_uses(config) if is_loaded else (),
            depth=reached,
            stops=stops,
            replies={sample.request: "reply" for sample in samples},
        )

    def _fill(self, config: Config, seconds: float, most: int) -> Depth:
        speed = self.tokens_per_second * self.gain(config, _FILLER) * self.gain_at_depth(config)
        if not speed:
            return Depth(0, failed=True)
        tokens = min(most, int(seconds * speed * _PREFILL_GAIN))
        seconds = tokens / speed / _PREFILL_GAIN
        self.clock += seconds
        return Depth(tokens, tokens == self.context_tokens, speed, seconds=seconds)

    def _spend(self, seconds: float, deadline: float) -> bool:
        fits = self.clock + seconds <= deadline
        self.clock = self.clock + seconds if fits else max(self.clock, deadline)
        return fits

    def _sample(self, config: Config, request: Request, slowness: float, *, drafts: bool) -> Sample:
        tokens = request.max_tokens
        slowness *= math.exp(self._rng.gauss(0, self.request_noise))
        slowness *= 1 + self.drift_per_minute * self.clock / 60
        whole = self._whole_tokens.get(request.id, tokens)
        seconds = slowness * whole / self.tokens_per_second / self.gain(config, request)
        prefill = seconds * self.prefill_share  # which cutting a reply does not shorten
        decoding = (seconds - prefill) * ((tokens - 1) / (whole - 1) if tokens < whole else 1)
        drafted = tokens if drafts and config.drafters else 0
        return Sample(
            request=request.id,
            seconds=prefill + decoding,
            prefill_tokens=self.prompt_tokens,
            prefill_seconds=prefill,
            generated_tokens=tokens,
            decode_seconds=decoding,
            drafted_tokens=drafted,
            accepted_tokens=int(drafted * self.acceptance),
        )
