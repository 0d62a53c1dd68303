"""The GPUs that a llama-server will use, from `--list-devices` and the command's flags."""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import replace

from tuner.core.errors import InputError
from tuner.core.machine import Gpu
from tuner.core.units import MIB
from tuner.hardware.matching import sensed_cards
from tuner.llama.memory_log import MemoryLog
from tuner.llama.options import last_value
from tuner.llama.template import Template

_LIST_SECONDS = 60
_RESERVE_SHARE, _LEAST_RESERVE_BYTES = 0.03, 256 * MIB
_LINE = re.compile(r"^\s+(\S+): (.*) \((\d+) MiB, (\d+) MiB free\)\s*$", re.MULTILINE)
_UNIFIED_NAME = re.compile(r"Metal|MTL\d+")
_UNIFIED_VULKAN = re.compile(r"ggml_vulkan: (\d+) = .*\buma: 1")
# With one of these set, running out of VRAM takes RAM instead of failing.
_OVERFLOW_VARIABLES = (
    "GGML_CUDA_ENABLE_UNIFIED_MEMORY",
    "GGML_VK_PREFER_HOST_MEMORY",
    "GGML_VK_ALLOW_SYSMEM_FALLBACK",
)


def list_gpus(
    template: Template, reserve_bytes: int | None, budget_seconds: float | None = None
) -> tuple[Gpu, ...]:
    """Lists the GPUs that the command will use, in the order that `-ts` counts them.

    Each keeps `reserve_bytes` free, or else the user's `-fitt`, or else a default share.
    ik_llama.cpp cannot list its devices, so until it is launched, it is taken to use NVIDIA's
    cards.
    """
    if not template.build.accepts("--list-devices"):
        has_gpus = template.build.has_stages and template.build.accepts("-ngl")
        visible = template.environment.for_trials().get("CUDA_VISIBLE_DEVICES")
        cards = sensed_cards(visible) if has_gpus else []
        return _with_reserves(_chosen(cards, template), template, reserve_bytes)
    server = template.build.server
    verbose = ["-v"] * template.build.accepts("-v")  # newer builds print `uma` only with -v
    env, seconds = (
        template.environment.for_trials(),
        min(budget_seconds or _LIST_SECONDS, _LIST_SECONDS),
    )
    try:
        child = template.build.program.output([*verbose, "--list-devices"], env, seconds)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(
            f"{server} --list-devices gave no answer ({error}). Check the GPU's driver."
        ) from error
    return _with_reserves(_chosen(parse_devices(child.output), template), template, reserve_bytes)


def gpus_in_use(
    listed: Sequence[Gpu], log: MemoryLog, template: Template, reserve_bytes: int | None
) -> tuple[Gpu, ...]:
    """The GPUs that a launch used, in its log's order. If it logs none, all of `listed`."""
    if not log.devices:
        return tuple(listed)
    known = {gpu.name: gpu for gpu in listed}
    for name, logged in log.devices.items():
        if logged.free_bytes and not template.build.accepts("--list-devices"):
            total = logged.total_bytes or logged.free_bytes
            known[name] = Gpu(name, logged.description, total, logged.free_bytes, "server")
    used = [known[name] for name in log.devices if name in known]
    return _with_reserves(used, template, reserve_bytes)


def _with_reserves(
    gpus: Sequence[Gpu], template: Template, reserve_bytes: int | None
) -> tuple[Gpu, ...]:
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


def _chosen(gpus: Sequence[Gpu], template: Template) -> tuple[Gpu, ...]:
    if (names := last_value(template.given, ["-dev"])) is not None:
        gpus = [gpu for name in names.split(",") for gpu in gpus if gpu.name == name]
    elif not all(gpu.is_unified for gpu in gpus):  # llama.cpp ignores integrated GPUs beside a card
        gpus = [gpu for gpu in gpus if not gpu.is_unified]
    if last_value(template.given, ["-sm"]) == "none":
        main = last_value(template.given, ["-mg"]) or "0"
        gpus = [gpu for index, gpu in enumerate(gpus) if str(index) == main]
    return tuple(gpus)
