"""Exports an Ollama Modelfile, which can hold only part of the tuned command."""

import json

from tuner.core.profile import Profile
from tuner.core.settings import DFLASH, MTP
from tuner.export.document import Document, cannot_hold, comment, heading, text_of
from tuner.export.lossy import Remainder
from tuner.models.layouts import shard_names

_WHOLE = {
    "num_predict": "--n-predict",
    "seed": "--seed",
    "top_k": "--top-k",
    "repeat_last_n": "--repeat-last-n",
}
_DECIMAL = {
    "temperature": "--temp",
    "top_p": "--top-p",
    "min_p": "--min-p",
    "repeat_penalty": "--repeat-penalty",
    "presence_penalty": "--presence-penalty",
    "frequency_penalty": "--frequency-penalty",
}
_DRAFT_TOKENS = 4  # Ollama's default, which it applies only to a separate file
_NEEDS_NEWER = "Ollama 0.24 and older refuse DRAFT and draft_num_predict: upgrade, or delete them."


def render(profile: Profile) -> Document:
    rest = Remainder(profile)
    model = rest.peek("--model") or profile.recommended.config.model
    rest.take("--model", "--ctx-size")
    if profile.scenario.slots == 1:  # as Ollama has, unless OLLAMA_NUM_PARALLEL says otherwise
        rest.take("--parallel", "--kv-unified")
    projector, adapter = rest.peek("--mmproj"), _adapter(rest)
    rest.take("--mmproj")
    drafter = rest.take_drafter((MTP, DFLASH))
    parameters = {
        "num_ctx": profile.scenario.context_tokens,
        "main_gpu": _only_gpu(rest),
        "num_gpu": _layers(rest),
        **rest.take_settings("ollama"),
        "draft_num_predict": drafter
        and (_DRAFT_TOKENS if drafter.n_max is None else drafter.n_max),
        **{name: rest.take_whole(flag) for name, flag in _WHOLE.items()},
        **{name: rest.take_decimal(flag) for name, flag in _DECIMAL.items()},
    }
    notes = [*([_NEEDS_NEWER] if drafter else []), *rest.notes("Ollama")]
    lines = [
        *heading(profile, "Load it with `ollama create NAME -f FILE`."),
        *map(comment, notes),
        *(f"FROM {_path(shard)}" for shard in shard_names(model)),
        *([f"FROM {_path(projector)}"] if projector else []),
        *([f"ADAPTER {_path(adapter)}"] if adapter else []),
        *([f"DRAFT {_path(drafter.model)}"] if drafter and drafter.model else []),
        *(f"PARAMETER {key} {json.dumps(v)}" for key, v in parameters.items() if v is not None),
    ]
    return Document(text_of(lines), notes)


def _only_gpu(rest: Remainder) -> int | None:
    """Ollama's `main_gpu`, which is set only for `-sm none`: Ollama then uses no other GPU."""
    if rest.peek("--split-mode") != "none":
        return None
    rest.take("--split-mode")
    return rest.take_whole("--main-gpu") or 0


def _layers(rest: Remainder) -> int | None:
    if (layers := rest.peek_layers()) is not None:
        rest.take("--n-gpu-layers")
    return layers


def _adapter(rest: Remainder) -> str | None:
    """Take the LoRA adapter's path if there is exactly one, as a Modelfile has room for no more."""
    paths = [path for value in rest.values("--lora") for path in value.split(",")]
    if len(paths) != 1:
        return None
    rest.take("--lora")
    return paths[0]


def _path(path: str) -> str:
    """Check that a Modelfile can hold `path`.

    Ollama takes the rest of the line as it stands, unless that starts with a quote.
    """
    if not path.isprintable() or path != path.strip() or path[:1] in ("", '"'):
        why = "a path there is one line, with no space at its ends and no quote at its start"
        raise cannot_hold("A Modelfile", path, why)
    return path
