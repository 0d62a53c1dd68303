"""Launches whose purpose is not to time the workload's requests.

`inspect_server` asks a server for its context, its slots and each prompt's length. `LiveTracer`
times batches of several sizes, and collects tokenized replies on which drafters are simulated.
"""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from tuner.bench.filler import Slots
from tuner.bench.proof import few_checkpoints
from tuner.bench.servers import Servers
from tuner.core.config import Config
from tuner.core.errors import InputError
from tuner.core.machine import GpuUse
from tuner.core.measurement import Batch, Outcome, Trace, Transcript
from tuner.core.protocols import Limits
from tuner.core.request import Request
from tuner.llama.build import logging_flags
from tuner.llama.client import Client, Refused, Reply
from tuner.llama.logs import refused_argument, unloadable_model
from tuner.llama.memory_log import MemoryLog, read_memory
from tuner.predict.machine import BATCHES

# Each batch size is timed up to this often, or until it has taken this long, since the first batch
# after a change of size is slower. A draft's length hangs on these times, so where there are enough
# the second fastest counts, and no single odd one can.
_MOST_REPEATS, _REPEATING_SECONDS = 5, 0.15
_PREFIX_TOKENS, _SPARE_TOKENS = 32, 8
_FILLER = (
    "Low tide left eleven boats leaning on mud, while two herons fished beyond an old ferry slip."
)
_BATCH_SHARE = 0.5  # of the launch's remaining time, for timing batches
_ANSWER_SECONDS = 30


class LiveTracer:
    def __init__(self, servers: Servers) -> None:
        self._servers = servers

    def trace(
        self,
        config: Config,
        requests: Sequence[Request],
        replies: Mapping[str, str],
        limits: Limits,
        wants_more: Callable[[Sequence[Transcript]], bool],
    ) -> Trace:
        trace = Trace()

        def work(client: Client) -> None:
            for request in (each for each in requests if each.id in replies):
                trace.transcripts.append(_transcribe(client, request, replies[request.id]))
            slots = self._servers.slots_of(client, config, is_for_a_claim=False)
            is_text = not (requests[0].media or requests[0].is_infill)
            held = slots.hold_the_filler(requests[0]) if slots and is_text else []
            self._time_batches(client, trace, requests, limits.deadline, held)
            more = _answers(client, [r for r in requests if r.id not in replies], limits, slots)
            while wants_more(trace.transcripts) and (another := next(more, None)):
                request, reply = another
                trace.transcripts.append(_transcribe(client, request, reply.text))
                trace.samples.append(reply.sample)

        # To make a checkpoint, the server would split each timed batch in two.
        self._servers.launch(config, limits, work, few_checkpoints(self._servers.template, 0))
        return trace

    def _time_batches(
        self,
        client: Client,
        trace: Trace,
        requests: Sequence[Request],
        deadline: float,
        held: Sequence[int],
    ) -> None:
        """Times batches of each size, by adding that many tokens to a cached prompt.

        The prompt only ever grows, since a recurrent model cannot go back.
        """
        stop = time.monotonic() + (deadline - time.monotonic()) * _BATCH_SHARE
        scenario, source = self._servers.scenario, itertools.cycle(client.tokenize(_FILLER))
        longest = max(request.max_tokens for request in requests) + scenario.concurrency
        sizes, prompt = [n for n in BATCHES if n <= longest], list(held)

        def extend(size: int) -> float | None:
            prompt.extend(itertools.islice(source, size))
            body = {"prompt": prompt, "max_tokens": 1, "cache_prompt": True, "ignore_eos": True}
            body |= {"id_slot": 0} if held else {}
            if len(prompt) + 2 <= (scenario.context_tokens or 0):
                with suppress(Refused):
                    sample = client.complete(Request("batch", body)).sample
                    return sample.prefill_seconds if sample.prefill_tokens == size else None
            return None

        extend(_PREFIX_TOKENS)
        for place, size in enumerate([*sizes, 1]):  # the last shows what a fuller context costs
            times: list[float] = []
            room = (scenario.context_tokens or 0) - len(prompt) - _SPARE_TOKENS
            repeats = min(max(room // (sum(sizes[place:]) or 1), 1), _MOST_REPEATS)
            while len(times) < repeats and sum(times) < _REPEATING_SECONDS:
                if (size > 1 and time.monotonic() > stop) or not (seconds := extend(size)):
                    break
                times.append(seconds)
            if times:
                seconds = sorted(times)[len(times) > 2]
                trace.batches.append(Batch(size, len(prompt) - size, seconds))


def _answers(
    client: Client, requests: Sequence[Request], limits: Limits, slots: Slots | None
) -> Iterator[tuple[Request, Reply]]:
    """Has requests answered until the deadline.

    Each is given without the filler text of `--depth`, since no reply copies that.
    """
    seconds = 0.0
    for request in map(limits.shorten, requests):
        if time.monotonic() + seconds > limits.deadline:
            return
        with suppress(Refused):
            reply = client.complete(slots.prepare(request) if slots else request)
            seconds = reply.sample.seconds
            yield request, reply


def _transcribe(client: Client, request: Request, reply: str) -> Transcript:
    prompt = client.tokenize(client.render(request), add_special=True)
    tokens = client.tokenize(reply)[: request.max_tokens]
    return Transcript(request.id, prompt, tokens, request.max_tokens)


@dataclass
class Inspection:
    context_tokens: int | None = None
    slots: int | None = None
    prompt_tokens: dict[str, int] = field(default_factory=dict)
    cached_tokens: dict[str, int] = field(default_factory=dict)  # counted only for `--depth`
    refusals: dict[str, str] = field(default_factory=dict)
    memory: MemoryLog = field(default_factory=MemoryLog)
    gpus: tuple[GpuUse, ...] = ()
    config: Config | None = None  # what was launched
    outcome: Outcome | None = None
    unloadable: str | None = None  # the server's own words, if it cannot read a model file


def inspect_server(
    servers: Servers, config: Config, requests: Sequence[Request], deadline: float
) -> Inspection:
    found = Inspection(config=config)

    def ask(client: Client) -> None:
        found.context_tokens, found.slots = client.context_and_slots()
        for request in requests:
            try:
                found.prompt_tokens[request.id] = client.prompt_tokens(request)
                if servers.scenario.depth_tokens and (earlier := request.earlier_turns):
                    found.cached_tokens[request.id] = len(client.tokens_in_common(request, earlier))
            except Refused as refusal:
                found.refusals[request.id] = str(refusal)

    # With GPUs, `Servers.launch` adds the logging flags itself.
    logging = [] if servers.gpus else logging_flags(servers.template.build)
    launch = servers.launch(config, Limits(deadline, _ANSWER_SECONDS), ask, logging)
    if refused := refused_argument(launch.log):
        raise InputError(f"llama-server refuses a flag ({refused}). Correct or remove it.")
    found.memory, found.gpus, found.outcome = read_memory(launch.log), launch.gpus, launch.outcome
    found.unloadable = unloadable_model(launch.log)
    return found
