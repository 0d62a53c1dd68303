"""Launches a real llama-server with one config, and times the workload's requests on it."""

import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

from tuner.bench.filler import Slots
from tuner.bench.launch import Launch
from tuner.bench.proof import Filling, check_abilities, few_checkpoints
from tuner.bench.servers import Servers
from tuner.core.config import Config
from tuner.core.measurement import Ability, DepthGoal, Measurement, Outcome, Sample
from tuner.core.protocols import Limits
from tuner.core.request import Request
from tuner.hardware.host import allows_swap, ram_room
from tuner.llama import logs
from tuner.llama.client import Client, Refused, Reply

_WARM_UP = Request("warm-up", {"prompt": "Seven gulls left the pier at dawn,", "max_tokens": 4})
# The limit on context checkpoints in a launch that only fills its context, where each step would
# leave more of them in RAM. With none at all, a hybrid model would fail the check of its prompt
# cache.
_CHECKPOINTS = 2


@dataclass
class _Timings:
    samples: list[Sample] = field(default_factory=list)
    replies: dict[str, str] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)
    serving_seconds: float = 0
    priming_seconds: float = 0
    saving_seconds: float = 0
    is_speculating: bool | None = None
    abilities: dict[Ability, bool] = field(default_factory=dict)


class LiveBench:
    def __init__(self, servers: Servers) -> None:
        self.servers = servers

    def now(self) -> float:
        return time.monotonic()

    def ram_room_bytes(self) -> int:
        return sys.maxsize if allows_swap() else ram_room().free_bytes

    def measure(
        self,
        config: Config,
        requests: Sequence[Request],
        limits: Limits,
        keep_going: Callable[[Sequence[Sample]], bool],
        depth: DepthGoal | None = None,
    ) -> Measurement:
        started = self.now()
        timings = _Timings()
        filling = Filling(self.servers.scenario.context_tokens or 0)

        def work(client: Client) -> None:
            slots = self.servers.slots_of(client, config, is_for_a_claim=limits.is_for_a_claim)
            self._time_requests(pool, requests, limits, keep_going, timings, client, slots)
            if depth and len(timings.samples) >= depth.after_samples:
                if depth.seconds:
                    filling.run(client, depth, limits.request_seconds / 2)
                has_projector = self.servers.template.has_projector
                timings.abilities = check_abilities(
                    client, limits.deadline, has_projector=has_projector
                )

        # The pool outlives the server, whose exit is what frees a thread that is still waiting.
        with ThreadPoolExecutor(self.servers.scenario.concurrency) as pool:
            flags = [] if requests else few_checkpoints(self.servers.template, _CHECKPOINTS)
            launch = self.servers.launch(config, limits, work, flags)
        if filling.depth and launch.outcome is Outcome.RACED_OUT:  # out of time, not at fault
            launch.outcome, filling.depth = Outcome.OK, replace(filling.depth, failed=False)
        elif filling.depth and filling.depth.failed:
            launch.reason = f"past {filling.depth.tokens} tokens of context: {launch.reason}"
        outcome, reason = _judge(config, launch, timings, is_timed=bool(requests))
        if outcome in (Outcome.DID_NOT_DRAFT, Outcome.BAD_OUTPUT, Outcome.OUT_OF_MEMORY):
            self.servers.keep_log(launch)
        return Measurement(
            config=config,
            outcome=outcome,
            reason=reason,
            argv=tuple(self.servers.template.trial_argv(config, self.servers.scenario)),
            samples=tuple(timings.samples),
            elapsed_seconds=self.now() - started,
            serving_seconds=timings.serving_seconds,
            peak_ram_bytes=launch.peak_ram_bytes,
            gpus=launch.gpus,
            depth=filling.depth,
            replies=timings.replies,
            refusals=timings.refusals,
            log=launch.kept_log,
            priming_seconds=timings.priming_seconds,
            abilities=timings.abilities,
            stops=filling.stops,
            saving_seconds=timings.saving_seconds,
        )

    def _time_requests(
        self,
        pool: ThreadPoolExecutor,
        requests: Sequence[Request],
        limits: Limits,
        keep_going: Callable[[Sequence[Sample]], bool],
        timings: _Timings,
        client: Client,
        slots: Slots | None,
    ) -> None:
        def prime(request: Request, place: int) -> Request:
            if slots:
                return slots.prepare(request, place)
            if earlier := request.earlier_turns:
                _send(client, earlier)
            return request

        timings.is_speculating = client.is_speculating()
        _send(client, _WARM_UP)
        width = self.servers.scenario.concurrency
        for first in range(0, len(requests), width):
            wave = list(map(limits.shorten, requests[first : first + width]))
            started = self.now()
            # The requests are primed concurrently, so that each lands in a slot of its own.
            wave = list(pool.map(prime, wave, range(width)))
            timings.priming_seconds = max(timings.priming_seconds, self.now() - started)
            # The first priming reads any shared prefix, which happens once a launch, like loading
            # the model. So it does not count as serving time.
            if not first:
                started, timings.saving_seconds = self.now(), slots.saving_seconds if slots else 0
            for request, reply in zip(wave, pool.map(partial(_send, client), wave), strict=True):
                if isinstance(reply, Refused):
                    timings.refusals[request.id] = str(reply)
                else:
                    timings.samples.append(reply.sample)
                    timings.replies[request.id] = reply.text
            timings.serving_seconds += self.now() - started
            if not keep_going(timings.samples):
                return


def _send(client: Client, request: Request) -> Reply | Refused:
    try:
        return client.complete(request)
    except Refused as refusal:
        return refusal


def _judge(
    config: Config, launch: Launch, timings: _Timings, *, is_timed: bool
) -> tuple[Outcome, str | None]:
    if launch.outcome is not Outcome.OK:
        return launch.outcome, launch.reason
    # Out of memory, Metal's server stays up and answers with an error.
    if timings.refusals and (line := logs.out_of_memory_error(launch.serving_log)):
        return Outcome.OUT_OF_MEMORY, line
    if not is_timed:
        return Outcome.OK, None
    if not timings.samples:
        request, error = next(iter(timings.refusals.items()), ("every request", "no reply"))
        return Outcome.BAD_OUTPUT, f"{request}: {error}"
    drafted = any(sample.drafted_tokens for sample in timings.samples)
    # An n-gram drafter that is on may rightly find nothing to draft; a model always drafts.
    may_be_idle = timings.is_speculating is not False and all(d.is_ngram for d in config.drafters)
    if config.drafters and not drafted and not may_be_idle:
        reason = logs.drafting_error(launch.log) or "the server ran, but drafted no token"
        return Outcome.DID_NOT_DRAFT, reason
    return Outcome.OK, None
