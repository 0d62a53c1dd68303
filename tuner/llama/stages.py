"""ik_llama.cpp's spelling of drafters: one `--spec-type TYPE:key=value,...` for each.

Such a value is called a stage.
"""

import re

from tuner.core.config import Drafter
from tuner.core.settings import DFLASH, DRAFT_MODEL, DRAFTERS, MTP

# ik_llama.cpp's names for the types that llama.cpp calls otherwise, or lacks.
_TYPES = {
    **{"draft": DRAFT_MODEL, "mtp": MTP, "dflash": DFLASH},
    **{"dspark": "draft-dspark", "suffix": "ngram-suffix"},
}
_NAMES = {kind: name for name, kind in _TYPES.items()}
_LISTED = re.compile(r"types: ((?:[\w-]+, )*[\w-]+)")


def listed_types(description: str) -> frozenset[str]:
    """The drafter types in the help's description of `--spec-type`, by llama.cpp's names."""
    listed = _LISTED.search(description)
    names = listed[1].split(", ") if listed else []
    return frozenset(_TYPES.get(name, name) for name in names if name != "none")


def is_a_stage(value: str) -> bool:
    """Whether this `--spec-type` value is in ik_llama.cpp's form, which llama.cpp cannot read."""
    return ":" in value or value in _TYPES


def takes_as_a_stage(value: str) -> bool:
    """Whether ik_llama.cpp can read this value of `--spec-type`.

    It takes no lists of types, and shares only the names of the n-gram types with llama.cpp.
    """
    return is_a_stage(value) or not (value.startswith("draft-") or "," in value)


def keys_of(kind: str) -> dict[str, tuple[str, ...]]:
    """The stage keys that set each of a drafter's settings. `n_max` also caps n-gram drafts."""
    keys: dict[str, tuple[str, ...]] = {name: (name,) for name in DRAFTERS.get(kind, {})}
    if "lookup" in keys:
        keys["lookup"] = ("ngram_size_n",)
        keys["n_max"] = ("n_max",) if "n_min" in keys else ("ngram_size_m", "n_max")
    return keys


def spell_stage(drafter: Drafter) -> str:
    values = ((keys, getattr(drafter, name)) for name, keys in keys_of(drafter.type).items())
    pairs = [f"{key}={value:g}" for keys, value in values if value is not None for key in keys]
    return ":".join(filter(None, [_NAMES.get(drafter.type, drafter.type), ",".join(pairs)]))


def read_stage(value: str) -> tuple[str, dict[str, str]]:
    """Parses a stage into llama.cpp's name for its type, and the text of each key's value."""
    name, _, rest = value.partition(":")
    pairs = (pair.partition("=") for pair in rest.split(","))
    return _TYPES.get(name, name), {key.replace("-", "_"): text for key, _, text in pairs if text}
