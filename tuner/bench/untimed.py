"""Launches that time no request: the survey's questions, and tokens to replay drafters on."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from tuner.bench.servers import Servers
from tuner.core.config import Config
from tuner.core.errors import InputError
from tuner.core.machine import GpuUse
from tuner.core.measurement import Outcome, Trace, Transcript
from tuner.core.protocols import Limits
from tuner.core.request import Request
from tuner.llama.build import logging_flags
from tuner.llama.client import Client, Refused, Unparsed
from tuner.llama.logs import refused_argument
from tuner.llama.memory_log import MemoryLog, read_memory

# A batch of 33 can cost more than one of 65, so no curve is assumed. The cheap ones go twice.
_BATCHES = (1, 2, 4, 9, 1, 2, 4, 9, 17, 31, 33, 49, 65, 97, 129, 193, 257)
_PREFIX_TOKENS = 32
_BATCH_SHARE = 0.5  # of the time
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
        is_promising: Callable[[Transcript], bool],
    ) -> Trace:
        trace = Trace()

        def work(client: Client) -> None:
            for request in (limits.shorten(each) for each in requests if each.id in replies):
                trace.transcripts.append(_transcribe(client, request, replies[request.id]))
            more = _answers(client, [r for r in requests if r.id not in replies], limits)
            unjudged = trace.transcripts
            while not any(map(is_promising, unjudged)):
                if not (another := next(more, None)):
                    return
                trace.transcripts.append(another)
                unjudged = [another]
            self._time_batches(client, trace, limits.deadline)
            for another in more:
                trace.transcripts.append(another)

        self._servers.launch(config, limits, work)
        return trace

    def _time_batches(self, client: Client, trace: Trace, deadline: float) -> None:
        """The prompt only ever grows, since a recurrent model cannot go back."""
        stop = time.monotonic() + (deadline - time.monotonic()) * _BATCH_SHARE
        longest = max(transcript.max_tokens for transcript in trace.transcripts) + 1
        source = itertools.cycle(trace.transcripts[0].prompt[-_PREFIX_TOKENS:][::-1])
        prompt: list[int] = []
        for size in (_PREFIX_TOKENS, *(size for size in _BATCHES if size <= longest)):
            is_first = not prompt
            prompt += itertools.islice(source, size)
            if time.monotonic() > stop or len(prompt) + 2 > (
                self._servers.scenario.context_tokens or 0
            ):
                return
            body = {"prompt": prompt, "max_tokens": 1, "cache_prompt": True, "ignore_eos": True}
            with suppress(Unparsed):
                sample = client.complete(Request("batch", body)).sample
                if not is_first and sample.prefill_tokens == size:
                    known = trace.batch_seconds.get(size, sample.prefill_seconds)
                    trace.batch_seconds[size] = min(known, sample.prefill_seconds)


def _answers(client: Client, requests: Sequence[Request], limits: Limits) -> Iterator[Transcript]:
    seconds = 0.0
    for request in map(limits.shorten, requests):
        if time.monotonic() + seconds > limits.deadline:
            return
        with suppress(Refused):
            reply = client.complete(request)
            seconds = reply.sample.seconds
            yield _transcribe(client, request, reply.text)


def _transcribe(client: Client, request: Request, reply: str) -> Transcript:
    prompt = client.tokenize(client.render(request), add_special=True)
    tokens = client.tokenize(reply)[: request.max_tokens]
    return Transcript(request.id, prompt, tokens, request.max_tokens)


@dataclass
class Inspection:
    context_tokens: int | None = None
    slots: int | None = None
    prompt_tokens: dict[str, int] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)
    memory: MemoryLog = field(default_factory=MemoryLog)
    gpus: tuple[GpuUse, ...] = ()
    config: Config | None = None  # what was launched
    outcome: Outcome | None = None


def inspect_server(
    servers: Servers, config: Config, requests: Sequence[Request], deadline: float
) -> Inspection:
    found = Inspection(config=config)

    def ask(client: Client) -> None:
        found.context_tokens, found.slots = client.context_and_slots()
        for request in requests:
            try:
                found.prompt_tokens[request.id] = client.prompt_tokens(request)
            except Refused as refusal:
                found.refusals[request.id] = str(refusal)

    logging = [] if servers.gpus else logging_flags(servers.template.build)  # else they are given
    launch = servers.launch(config, Limits(deadline, _ANSWER_SECONDS), ask, logging)
    if refused := refused_argument(launch.log):
        raise InputError(f"llama-server refuses a flag ({refused}). Correct or remove it.")
    found.memory, found.gpus, found.outcome = read_memory(launch.log), launch.gpus, launch.outcome
    return found
