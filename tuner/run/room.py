"""Chooses a context length where the user stated none, and finds the memory free for a model."""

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
    """The default context for each request, which is 32K at most.

    It is less where the training context is shorter or, with no GPU, where the KV cache would take
    over half of the RAM. What fits a GPU is known only once the server has been asked.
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
    """The least context that holds `needed_tokens`: 4096 or more, within the training context."""
    tokens = max(-(-needed_tokens // CONTEXT_STEP) * CONTEXT_STEP, _LEAST_TOKENS)
    return min(tokens, training_context_tokens or tokens)


def check_depth(depth_tokens: int, context_tokens: int | None) -> None:
    if context_tokens and depth_tokens > context_tokens:
        raise InputError(
            f"--depth is {depth_tokens} tokens, but the context holds {context_tokens}. "
            "Give a smaller --depth, or a larger --ctx."
        )


def find_room(server: str | None) -> Room:
    """The free memory on the GPUs that `server` would use, or in RAM if there are none."""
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
