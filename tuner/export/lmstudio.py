"""LM Studio's load settings, in the shape of its per-model defaults. They are lossy."""

import json
import re
from pathlib import Path

from tuner.core.config import DRAFT_MODEL, MTP
from tuner.core.errors import InputError
from tuner.core.profile import Profile
from tuner.export.document import Document
from tuner.export.lossy import ALL_LAYERS, Remainder

_IN_ITS_FOLDER = re.compile(r".*[\\/](?:\.lmstudio|lm-studio)[\\/]models[\\/](.+)")


def render(profile: Profile) -> Document:
    config = profile.recommended.config
    rest = Remainder(profile.recommended)
    rest.take("--model")
    settings = {
        "contextLength": rest.take_whole("--ctx-size") or profile.scenario.context_tokens,
        "numParallelSessions": rest.take_whole("--parallel") or profile.scenario.slots,
        **_placement(rest, config.model),
        "llama.flashAttention": _flash_attention(rest),
        "llama.evalBatchSize": rest.take_whole("--batch-size"),
        "llama.physicalBatchSize": rest.take_whole("--ubatch-size"),
        **{f"llama.speculativeDecoding.{key}": value for key, value in _drafting(rest).items()},
    }
    fields = [{"key": f"llm.load.{k}", "value": v} for k, v in settings.items() if v is not None]
    document = {"preset": "", "operation": {"fields": []}, "load": {"fields": fields}}
    usage = f"Enter these in LM Studio's load settings for {config.model}."
    return Document(json.dumps(document, indent=2) + "\n", [usage, *rest.notes("LM Studio")])


def _placement(rest: Remainder, model: str) -> dict[str, object]:
    """LM Studio takes shares of the model's blocks, not counts. It is kept whole or not at all."""
    layers, blocks = rest.peek_layers(), _blocks(model)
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
    if layers is not None and (ratio := _offload_ratio(layers, blocks)):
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


def _flash_attention(rest: Remainder) -> bool | None:
    is_on = {"on": True, "off": False}.get(rest.peek("--flash-attn") or "")
    if is_on is not None:
        rest.take("--flash-attn")
    return is_on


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
