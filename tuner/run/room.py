"""The context of a command for which the user stated none."""

from tuner.command.reading import read_template
from tuner.command.typed import TypedCommand
from tuner.core.config import CONTEXT_STEP
from tuner.core.errors import InputError
from tuner.core.machine import Setup
from tuner.fetch.room import Room
from tuner.hardware.host import ram_room
from tuner.hardware.matching import bind_sensors
from tuner.llama.build import probe_build
from tuner.llama.devices import list_gpus
from tuner.llama.environment import probing_environment
from tuner.models.model import Model
from tuner.models.shape import shape_of
from tuner.predict.buffers import kv_bytes

# Enough for a coding agent's first prompt.
_USUAL_TOKENS = 32768
_LEAST_TOKENS = 4096


def usual_context(model: Model, contexts: int, *, has_gpu: bool) -> int:
    """32K for each request, or less where llama.cpp would give less, or RAM would be short.

    What fits a GPU is known only once the server has been asked.
    """
    trained, shape = model.training_context_tokens, shape_of(model)
    tokens = min(_USUAL_TOKENS, (trained or 0) // contexts or _USUAL_TOKENS)

    def takes_half_the_ram() -> bool:
        setup = Setup(tokens, caches=contexts, slots=contexts)
        return sum(kv_bytes(block, setup) for block in shape.blocks) > ram_room().total_bytes / 2

    while not has_gpu and not shape.is_rough and tokens and takes_half_the_ram():
        tokens //= 2
    return max(tokens // CONTEXT_STEP * CONTEXT_STEP, least_context(0, trained))


def least_context(needed_tokens: int, training_context_tokens: int | None) -> int:
    """What holds the workload's longest request with its reply, as far as the model can."""
    tokens = max(-(-needed_tokens // CONTEXT_STEP) * CONTEXT_STEP, _LEAST_TOKENS)
    return min(tokens, training_context_tokens or tokens)


def check_depth(depth_tokens: int, context_tokens: int | None) -> None:
    if context_tokens and depth_tokens > context_tokens:
        raise InputError(
            f"--depth is {depth_tokens} tokens, but the context holds {context_tokens}. "
            "Give a smaller --depth, or a larger --ctx."
        )


def find_room(server: str | None) -> Room:
    """On the GPUs that the server would use, or else in RAM."""
    if server:
        build = probe_build(server, probing_environment({}))
        template, _ = read_template(build, TypedCommand(), [], "any.gguf")
        if gpus := list_gpus(template, None):
            gpus = tuple(
                b if b.is_unified else a
                for a, b in zip(gpus, bind_sensors(gpus, {})[0], strict=True)
            )
            free = sum(max(gpu.free_bytes - gpu.reserve_bytes, 0) for gpu in gpus)
            return Room([gpu.name for gpu in gpus], free)
    return Room([], ram_room().free_bytes)
