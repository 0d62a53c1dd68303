"""Exports LM Studio's per-model load settings, which can hold only part of the tuned command."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from tuner.core.errors import InputError
from tuner.core.profile import Profile
from tuner.core.settings import DRAFT_MODEL, MTP
from tuner.export.document import Document
from tuner.export.lossy import ALL_LAYERS, Remainder

_KV_TYPES = ("f32", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1")
_SAMPLING = {
    "topPSampling": "--top-p",
    "minPSampling": "--min-p",
    "repeatPenalty": "--repeat-penalty",
    "llama.presencePenalty": "--presence-penalty",
    "llama.frequencyPenalty": "--frequency-penalty",
}
_IN_ITS_FOLDER = re.compile(r".*[\\/](?:\.lmstudio|lm-studio)[\\/]models[\\/](.+)")


def render(profile: Profile) -> Document:
    config = profile.recommended.config
    rest = Remainder(profile)
    rest.take("--model")
    if (projector := rest.peek("--mmproj")) and Path(projector).parent == Path(config.model).parent:
        rest.take("--mmproj")  # LM Studio loads the one beside the model
    settings = {
        "contextLength": rest.take_whole("--ctx-size") or profile.scenario.context_tokens,
        "numParallelSessions": rest.take_whole("--parallel") or profile.scenario.slots,
        **_placement(rest, config.model),
        # llama.cpp turns flash attention on by itself, and LM Studio may not. Without it, more
        # memory is needed.
        "llama.flashAttention": True,
        **_kv_cache(rest),
        **rest.take_settings("lmstudio"),
        **{f"llama.speculativeDecoding.{key}": value for key, value in _drafting(rest).items()},
    }
    document = {
        "preset": "",
        "operation": _fields("llm.prediction", _sampling(rest)),
        "load": _fields("llm.load", settings),
    }
    usage = f"Enter these in LM Studio's load settings for {config.model}."
    return Document(json.dumps(document, indent=2) + "\n", [usage, *rest.notes("LM Studio")])


def _fields(scope: str, settings: Mapping[str, object]) -> dict[str, object]:
    given = {f"{scope}.{key}": value for key, value in settings.items() if value is not None}
    return {"fields": [{"key": key, "value": value} for key, value in given.items()]}


def _checked(value: object) -> dict[str, object] | None:
    """LM Studio's form for a setting that has a box to turn it on."""
    return None if value is None else {"checked": True, "value": value}


def _kv_cache(rest: Remainder) -> dict[str, object]:
    settings: dict[str, object] = {}
    for side in "kv":
        if (kind := rest.peek(f"--cache-type-{side}")) in _KV_TYPES:
            rest.take(f"--cache-type-{side}")
            settings[f"llama.{side}CacheQuantizationType"] = _checked(kind)
    if rest.has("--no-kv-offload"):
        rest.take("--no-kv-offload")
        settings["offloadKVCacheToGpu"] = False
    return settings


def _sampling(rest: Remainder) -> dict[str, object]:
    return {
        "temperature": rest.take_decimal("--temp"),
        "topKSampling": rest.take_whole("--top-k"),
        "seed": _checked(rest.take_whole("--seed")),
        "maxPredictedTokens": _checked(max(rest.take_whole("--n-predict") or 0, 0) or None),
        **{key: _checked(rest.take_decimal(flag)) for key, flag in _SAMPLING.items()},
    }


def _placement(rest: Remainder, model: str) -> dict[str, object]:
    """LM Studio's settings for `-ngl` and `-ncmoe`, as shares of the model's blocks.

    If the experts' placement cannot be expressed, the GPU layers are left out too.
    """
    blocks = _blocks(model)
    if rest.has("--override-tensor"):
        return {}
    settings: dict[str, object] = {}
    if rest.has("--cpu-moe"):
        rest.take("--cpu-moe", "--n-cpu-moe")
        settings["numCpuExpertLayersRatio"] = 1
    elif rest.has("--n-cpu-moe"):
        if not blocks or (in_ram := rest.take_whole("--n-cpu-moe")) is None:
            return {}
        settings["numCpuExpertLayersRatio"] = min(in_ram / blocks, 1)
    if (layers := rest.peek_layers()) is not None and (ratio := _offload_ratio(layers, blocks)):
        rest.take("--n-gpu-layers")
        settings |= {"llama.acceleration.offloadRatio": ratio, "llama.autoFit": False}
    return settings


def _offload_ratio(layers: int, blocks: int | None) -> float | str | None:
    if layers == 0:
        return "off"
    if layers > (blocks or ALL_LAYERS - 1):
        return "max"
    return layers / blocks if blocks else None


def _blocks(model: str) -> int | None:
    from tuner.models.model import open_model  # brings in numpy, which no other target needs

    try:
        return open_model(Path(model)).number("block_count") or None
    except InputError:
        return None


def _drafting(rest: Remainder) -> dict[str, object]:
    drafter = rest.take_drafter((MTP, DRAFT_MODEL))
    if drafter is None:
        return {"draftMtp": False, "draftSimple": False}
    rest.take("--spec-draft-n-min", "--spec-draft-p-min")
    return {
        "draftMtp": drafter.type == MTP and not drafter.model,
        "draftSimple": drafter.type == DRAFT_MODEL,
        "draftMtpSidecar": True if drafter.type == MTP and drafter.model else None,
        "draftModel": drafter.model and _model_key(drafter.model),
        "draftMaxTokens": drafter.n_max,
        "draftMinTokens": drafter.n_min,
        "draftMinContinueProbability": drafter.p_min,
    }


def _model_key(path: str) -> str:
    """LM Studio names a model by its path within the models folder."""
    match = _IN_ITS_FOLDER.fullmatch(path)
    return match[1].replace("\\", "/") if match else path
