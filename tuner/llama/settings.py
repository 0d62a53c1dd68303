"""What the user's command says of the engine's settings, and which others are worth a launch."""

from collections.abc import Mapping, Sequence
from typing import Any

from tuner.core.machine import Gpu
from tuner.core.profile import Skipped
from tuner.llama.options import having, last_value
from tuner.llama.template import Template

# setting -> its flag, and llama.cpp's default. Flash attention is on wherever it can be.
_FLAGS = {
    "threads": ("-t", None),
    "flash_attention": ("-fa", "on"),
    "micro_batch_tokens": ("-ub", "512"),
    "batch_tokens": ("-b", "2048"),
    "split_mode": ("-sm", "layer"),
    "kv_type": ("-ctk", "f16"),
}
_FAST_KV_TYPES = ("f16", "bf16", "q8_0", "q4_0", "f8_e4m3")  # and only for K and V alike
_SPELLED = {"True": "on", "False": "off", "auto": "on", "1": "on", "0": "off"}
# A request's key, its flag, and the value at which it does nothing.
_PENALTIES = (
    ("repeat_penalty", "--repeat-penalty", 1),
    ("presence_penalty", "--presence-penalty", 0),
    ("frequency_penalty", "--frequency-penalty", 0),
    ("dry_multiplier", "--dry-multiplier", 0),
)


def other_values(
    template: Template,
    wanted: Mapping[str, Sequence[Any]],
    *,
    gpus: int,
    cores: int,
    longest_tokens: int,
) -> tuple[dict[str, list[Any]], list[Skipped]]:
    """Of each setting's `wanted` values, those that would change something."""
    offered, skipped = {}, []
    for setting, values in wanted.items():
        flag, default = _FLAGS[setting]
        own = last_value(template.given, [flag]) or default or str(cores)
        if not values:
            continue
        if why_not := _why_not(template, setting, gpus):
            skipped.append(Skipped(setting.replace("_", " "), why_not))
            continue
        effects = {_effect(setting, own, longest_tokens): None}
        for value in values:
            effects.setdefault(_effect(setting, str(value), longest_tokens), value)
        if others := list(effects.values())[1:]:
            offered[setting] = others
    return offered, skipped


def penalty_at_work(template: Template, bodies: Sequence[Mapping[str, Any]]) -> str | None:
    """A penalty on repeats, which turns down the very tokens that an n-gram drafter guesses."""
    for key, flag, neutral in _PENALTIES:
        typed = last_value(template.given, [flag])
        for value in (body.get(key, typed) for body in bodies):
            if str(value).replace(".", "", 1).isdecimal() and float(value) > neutral:
                return f"{key} {value}"
    return None


def slow_kv_cache(template: Template, gpus: Sequence[Gpu]) -> str | None:
    """Says so if the command's KV types have no fast kernel in a default CUDA build."""
    keys, values = (last_value(template.given, [flag]) or "f16" for flag in ("-ctk", "-ctv"))
    has_cuda = any(gpu.name.startswith("CUDA") for gpu in gpus)
    is_off = last_value(template.given, ["-fa"]) in ("off", "0")
    if not has_cuda or is_off or (keys == values and keys in _FAST_KV_TYPES):
        return None
    return (
        f"A default CUDA build has no fast flash-attention kernel for -ctk {keys} with -ctv "
        f"{values}, which can make it several times slower. Tune with `-ctk q8_0 -ctv q8_0` too, "
        "and compare."
    )


def _why_not(template: Template, setting: str, gpus: int) -> str | None:
    flag = _FLAGS[setting][0]
    if not template.build.accepts(flag):
        return f"this llama-server has no {flag}"
    if having(template.pinned, [flag, "-ctv"] if setting == "kv_type" else [flag]):
        return "a flag after `--` pins it"
    if setting == "split_mode" and gpus < 2:
        return "it needs two GPUs or more"
    if setting == "kv_type" and last_value(template.given, ["-fa"]) in ("off", "0"):
        return "a smaller cache needs flash attention, which your command turns off"
    if setting == "flash_attention" and last_value(template.given, ["-ctv"]) not in (None, "f16"):
        return "your command's -ctv needs it"
    return None


def _effect(setting: str, text: str, longest_tokens: int) -> str:
    """Batches that hold the longest request are all alike."""
    if setting.endswith("batch_tokens") and text.isdecimal():
        return str(min(int(text), longest_tokens))
    return _SPELLED.get(text, text) if setting == "flash_attention" else text
