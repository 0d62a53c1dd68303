"""Which values of the runtime settings are worth a launch, and which of the user's cost speed."""

from collections.abc import Mapping, Sequence
from typing import Any

from tuner.core.machine import Gpu
from tuner.core.profile import Skipped
from tuner.core.settings import RUNTIME, SETTINGS, Setting
from tuner.core.units import count
from tuner.llama.flags import flags_of
from tuner.llama.options import having, last_value
from tuner.llama.template import Template

_FAST_KV_TYPES = ("f16", "bf16", "q8_0", "q4_0", "f8_e4m3")  # fast only if K and V match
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
    gpus: Sequence[Gpu],
    cores: int,
    longest_tokens: int,
) -> tuple[dict[str, list[Any]], list[Skipped]]:
    """Of each setting's `wanted` values, those that would change something."""
    offered, skipped = {}, []
    for setting in (each for each in RUNTIME if wanted[each.name]):
        if why_not := _why_not(template, setting, len(gpus)):
            skipped.append(Skipped(setting.name.replace("_", " "), why_not))
            continue
        own = template.value_of(setting)
        if own is None and setting.follows:
            own = template.value_of(SETTINGS[setting.follows])
        effects: dict[object, Any] = {}
        usable = (
            value for value in wanted[setting.name] if _can_be(template, setting, value, gpus)
        )
        for value in (cores if own is None else own, *usable):
            is_capped = setting.is_batch and isinstance(value, int)
            effects.setdefault(min(value, longest_tokens) if is_capped else value, value)
        if others := list(effects.values())[1:]:
            offered[setting.name] = others
    return offered, skipped


def own_values(template: Template, gpus: int, cores: int) -> dict[str, Any]:
    """The command's own value of each runtime setting that can be set.

    A setting that is unset and takes another's value, as `-tb` takes that of `-t`, has None.
    """
    values = {}
    for setting in (each for each in RUNTIME if can_set(template, each, gpus)):
        own = template.value_of(setting)
        if own is None or isinstance(own, setting.kind):
            values[setting.name] = cores if own is None and not setting.follows else own
    return values


def penalty_at_work(template: Template, bodies: Sequence[Mapping[str, Any]]) -> str | None:
    """Names a repetition penalty that the command or a request turns on, if there is one.

    Such a penalty works against the very tokens that an n-gram drafter guesses.
    """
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
    is_off = not template.value_of(SETTINGS["flash_attention"])
    if not has_cuda or is_off or (keys == values and keys in _FAST_KV_TYPES):
        return None
    return (
        f"A default CUDA build has no fast flash-attention kernel for -ctk {keys} with -ctv "
        f"{values}, which can make it several times slower. q8_0 for both has one, and is tried "
        "unless --keep-quant forbids it."
    )


def can_set(template: Template, setting: Setting, gpus: int) -> bool:
    return _why_not(template, setting, gpus) is None


def _can_be(template: Template, setting: Setting, value: Any, gpus: Sequence[Gpu]) -> bool:
    """Whether this build, on these GPUs, has that value."""
    listed = template.options_for(setting, value)[0].flag.values
    if listed.startswith("{") and str(value) not in listed:
        return False
    needed = SETTINGS.get(setting.value_needs.get(value, ""))
    has_back_end = all(gpu.name.startswith(setting.only_on.get(value, "")) for gpu in gpus)
    return has_back_end and (needed is None or bool(template.value_of(needed)))


def _why_not(template: Template, setting: Setting, gpus: int) -> str | None:
    flags, own = flags_of(setting), template.value_of(setting)
    if not template.spelling_of(setting):
        return f"this llama-server has no {' or '.join(flags)}"
    if having(template.pinned, flags):
        return "you set it after `--`"
    if gpus < setting.least_gpus:
        return f"it needs {count(setting.least_gpus, 'GPU')} or more"
    if setting.kind is bool and not isinstance(own, bool):
        return f"your command sets its flag to {own}, which is neither on nor off"
    if setting.needs and not template.value_of(SETTINGS[setting.needs]):
        return f"it needs {SETTINGS[setting.needs].flag}, which your command turns off"
    for other in (each for each in RUNTIME if each.needs == setting.name):
        if last_value(template.given, flag := flags_of(other)[-1:]) not in (None, other.default):
            return f"your command's {flag[0]} needs it"
    return None
