"""Reads YAML as llama-swap and Compose do: with merge keys, and with `no` and `off` as text."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tuner.core.errors import InputError

_MOST_VALUES = 10_000  # anchors let a few lines stand for millions
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}


class _Unquoted(str):
    """Text that may stand for a number, a boolean or nothing."""


def load(text: str) -> Any:
    """Parse YAML with every scalar left as text, so that `1.10` in a macro keeps its digits."""
    import yaml

    class Loader(yaml.BaseLoader):
        def construct_scalar(self, node: Any) -> Any:
            value = super().construct_scalar(node)
            return value if node.style else _Unquoted(value)

    try:
        return yaml.load(text, Loader)
    except yaml.YAMLError as error:
        raise InputError(
            "--from looks like a llama-swap or Compose file, but is not YAML: "
            f"{' '.join(str(error).split())[:200]}. Correct it, or give the command alone."
        ) from error


def mapping(value: object) -> dict[str, Any]:
    """Return a YAML mapping with its `<<` merge keys resolved, or {} for any other value.

    The mapping's own keys win, and then those of the earliest mapping that it merges.
    """
    merged: dict[str, Any] = {}
    waiting, seen = [value], set()
    while waiting:
        if isinstance(each := waiting.pop(), dict) and id(each) not in seen:
            seen.add(id(each))
            merged |= {str(key): each[key] for key in each if key != "<<" and key not in merged}
            sources = each.get("<<")
            waiting += reversed(sources) if isinstance(sources, list) else [sources]
    return merged


def as_json(value: object, expand: Callable[[str], str]) -> Any:
    """Convert loaded YAML to JSON values, with unquoted numbers, booleans and nulls typed.

    `expand` is first applied to each scalar and key, to write out its macros.
    """
    room = _MOST_VALUES

    def convert(each: object) -> Any:
        nonlocal room
        if (room := room - 1) < 0:
            raise InputError(
                f"An entry in --from holds over {_MOST_VALUES:,} values. Give its command alone."
            )
        if isinstance(each, dict):
            return {str(expand(key)): convert(inner) for key, inner in mapping(each).items()}
        if isinstance(each, list):
            return [convert(inner) for inner in each]
        return _typed(expand(each)) if isinstance(each, str) else each

    return convert(value)


def _typed(text: str) -> Any:
    if isinstance(text, _Unquoted):
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        for number in (int, float):
            with suppress(ValueError, OverflowError):
                if math.isfinite(value := number(text)):
                    return value
    return str(text)
