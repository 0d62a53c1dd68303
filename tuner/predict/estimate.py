"""What `spectune estimate` answers. Every figure in it is a prediction, with the context full."""

from dataclasses import dataclass

from tuner.core.command import Command
from tuner.core.machine import Gpu


@dataclass(frozen=True)
class Choice:
    """One way to run the model. `argv` runs with the recommended command's environment."""

    argv: list[str]
    model: str
    quant: str
    context_tokens: int  # for each request
    kv_type: str
    drafter: str | None
    vram_bytes: int  # over all GPUs
    gpu_bytes: list[int]  # on each
    ram_bytes: int  # with the weights that stay in RAM
    is_whole: bool  # nothing is left in RAM for want of VRAM
    fits: bool


@dataclass(frozen=True)
class Estimate:
    recommended: Command
    predicted: Choice  # for the recommended command
    given: Choice | None  # for the user's own command, if its flags say where the layers go
    options: list[Choice]
    context_tokens: int  # the one that was asked for, or else the usual one
    gpus: list[Gpu]
    room_bytes: int  # what may be used: of the GPUs, or of RAM where there is none
    is_rough: bool
    notes: list[str]
