"""One untimed launch, in which the server is asked about itself and counts the requests' tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tuner.bench.servers import Servers
from tuner.core.config import Config
from tuner.core.errors import InputError
from tuner.core.machine import GpuUse
from tuner.core.measurement import Outcome
from tuner.core.protocols import Limits
from tuner.core.request import Request
from tuner.llama.buffers import MemoryLog, read_memory
from tuner.llama.client import Client, Refused
from tuner.llama.logs import refused_argument

_ANSWER_SECONDS = 30


@dataclass
class Inspection:
    context_tokens: int | None = None
    slots: int | None = None
    prompt_tokens: dict[str, int] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)
    memory: MemoryLog = field(default_factory=MemoryLog)
    gpus: tuple[GpuUse, ...] = ()


def inspect_server(
    servers: Servers, config: Config, requests: Sequence[Request], deadline: float
) -> Inspection | None:
    """None if the server did not come up."""
    found = Inspection()

    def ask(client: Client) -> None:
        found.context_tokens, found.slots = client.context_and_slots()
        for request in requests:
            try:
                found.prompt_tokens[request.id] = client.prompt_tokens(request)
            except Refused as refusal:
                found.refusals[request.id] = str(refusal)

    launch = servers.launch(config, Limits(deadline, _ANSWER_SECONDS), ask)
    if refused := refused_argument(launch.log):
        raise InputError(f"llama-server refuses a flag ({refused}). Correct or remove it.")
    found.memory, found.gpus = read_memory(launch.log), launch.gpus
    return found if launch.outcome is Outcome.OK else None
