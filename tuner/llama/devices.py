"""The GPUs that a llama-server will use, from `--list-devices` and the command's flags."""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import replace

from tuner.core.errors import InputError
from tuner.core.machine import Gpu
from tuner.core.settings import SETTINGS
from tuner.core.units import MIB
from tuner.llama.options import having, last_value
from tuner.llama.process import run_child
from tuner.llama.template import Template

_LIST_SECONDS = 60
_RESERVE_SHARE, _LEAST_RESERVE_BYTES = 0.03, 256 * MIB
_LEAST_MICRO_BATCH_TOKENS = 32
_LINE = re.compile(r"^\s+(\S+): (.*) \((\d+) MiB, (\d+) MiB free\)\s*$", re.MULTILINE)
_UNIFIED_NAME = re.compile(r"Metal|MTL\d+")
_UNIFIED_VULKAN = re.compile(r"ggml_vulkan: (\d+) = .*\buma: 1")
# With one of these set, running out of VRAM takes RAM instead of failing.
_OVERFLOW_VARIABLES = ("GGML_CUDA_ENABLE_UNIFIED_MEMORY", "GGML_VK_PREFER_HOST_MEMORY")


def list_gpus(template: Template, reserve_bytes: int | None) -> tuple[Gpu, ...]:
    """In the order that `-ts` counts them. Without a reserve, each gets the user's `-fitt`."""
    if not template.build.accepts("--list-devices"):
        return ()
    server, argv = template.build.server, [*template.build.argv, "--list-devices"]
    try:
        with run_child(argv, template.environment.for_trials()) as child:
            child.process.wait(_LIST_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(
            f"{server} --list-devices gave no answer ({error}). Check the GPU's driver."
        ) from error
    gpus = _chosen(parse_devices(child.output), template)
    targets = re.findall(r"\d+", last_value(template.given, ["-fitt"]) or "")
    reserves = [int(mib) * MIB for mib in targets] if reserve_bytes is None else [reserve_bytes]
    reserves *= len(gpus) if len(reserves) == 1 else 1  # one figure serves every device
    reserves += [
        max(int(gpu.total_bytes * _RESERVE_SHARE), _LEAST_RESERVE_BYTES)
        for gpu in gpus[len(reserves) :]
    ]
    return tuple(
        replace(gpu, reserve_bytes=kept) for gpu, kept in zip(gpus, reserves, strict=False)
    )


def overflows_into_ram(template: Template) -> bool:
    return any(name in template.environment.assigned for name in _OVERFLOW_VARIABLES)


def parse_devices(text: str) -> list[Gpu]:
    unified = {f"Vulkan{index}" for index in _UNIFIED_VULKAN.findall(text)}
    return [
        Gpu(
            name,
            description,
            int(total) * MIB,
            int(free) * MIB,
            source="server",
            is_unified=name in unified or bool(_UNIFIED_NAME.fullmatch(name)),
        )
        for name, description, total, free in _LINE.findall(text)
        if int(total)  # BLAS is listed too, with no memory
    ]


def micro_batches(template: Template, longest_prompt_tokens: int) -> tuple[int, int | None]:
    """The command's micro-batch, and another worth trying with experts in RAM.

    A larger one speeds up prompts that are longer than it; otherwise a smaller one frees VRAM.
    """
    micro, batch = (
        own if isinstance(own := template.value_of(each), int) and own else each.default
        for each in (SETTINGS["micro_batch_tokens"], SETTINGS["batch_tokens"])
    )
    micro = min(micro, batch)
    if having(template.pinned, ["-ub"]) or not template.build.accepts("-ub"):
        return micro, None
    larger, smaller = min(micro * 4, batch), max(micro // 4, _LEAST_MICRO_BATCH_TOKENS)
    other = larger if longest_prompt_tokens > micro else min(smaller, micro)
    return micro, None if other == micro else other


def _chosen(gpus: Sequence[Gpu], template: Template) -> tuple[Gpu, ...]:
    if (names := last_value(template.given, ["-dev"])) is not None:
        gpus = [gpu for name in names.split(",") for gpu in gpus if gpu.name == name]
    if last_value(template.given, ["-sm"]) == "none":
        main = last_value(template.given, ["-mg"]) or "0"
        gpus = [gpu for index, gpu in enumerate(gpus) if str(index) == main]
    return tuple(gpus)
