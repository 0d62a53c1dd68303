"""Reads JSON objects whose keys may be in any case, and whose values may be of any type."""

import json
import re
from functools import lru_cache
from typing import Any, NamedTuple

from tuner.core.errors import InputError
from tuner.workload.limits import TOO_DEEP, OverLimit, check_depth, check_size

_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[\s-]+")
_LONGEST_KEY = 100


class Malformed(ValueError):
    """A record cannot be read, which stops the run."""


class Unusable(Exception):
    """A well-formed record holds nothing to time. It is left out, with this text as the reason."""


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        for key, each in pairs:
            if each is not value[key] and each != value[key]:
                raise Malformed(f"it has {key[:40]!r} twice, with different values")
    return value


# pandas writes NaN for null.
_DECODER = json.JSONDecoder(parse_constant=lambda name: None, object_pairs_hook=_unambiguous)
decode_from = _DECODER.raw_decode


def tidy_key(key: str) -> str:
    """`Max Tokens`, `maxTokens` and `MAX_TOKENS` are all `max_tokens`."""
    return _snake_case(key) if len(key) <= _LONGEST_KEY else key


@lru_cache(maxsize=1024)
def _snake_case(key: str) -> str:
    return _WORD_BREAK.sub("_", key.strip()).lower()


class Fields(dict[str, Any]):
    """A JSON object with its keys in snake case and no nulls. An absent key reads as empty."""

    def __init__(self, value: Any, name: str = "it") -> None:
        if not isinstance(value, dict):
            raise Malformed(f"{name} should be a JSON object")
        for key, each in value.items():
            if each is not None and self.setdefault(tidy_key(key), each) != each:
                raise Malformed(f"{name} has `{tidy_key(key)}` twice, in different spellings")

    def text(self, key: str) -> str:
        value = self.get(key, "")
        if not isinstance(value, str):
            raise Malformed(f"`{key}` should be text")
        return value

    def word(self, key: str) -> str:
        return self.text(key).strip().lower()

    def array(self, key: str) -> list[Any]:
        """The list under `key`, which tables and some data sets hold as JSON inside a string."""
        value = self.get(key, [])
        if isinstance(value, str):
            value = embedded_json(value, key) if value.strip() else []
        if not isinstance(value, list):
            raise Malformed(f"`{key}` should be a list")
        return value

    def child(self, key: str) -> "Fields":
        return Fields(self.get(key, {}), f"`{key}`")

    def children(self, key: str) -> "list[Fields]":
        return [Fields(each, f"`{key}.{n}`") for n, each in enumerate(self.array(key))]

    def parts(self, key: str) -> "list[Fields]":
        """A message's content, in which a bare string is a part of type `text`."""
        value = self.get(key, [])
        if not isinstance(value, str | list):
            raise Malformed(f"`{key}` should be a string or a list of parts")
        return [
            Fields({"type": "text", "text": each} if isinstance(each, str) else each, "a part")
            for each in ([value] if isinstance(value, str) else value)
        ]

    def only(self, *keys: str) -> dict[str, Any]:
        return {key: self[key] for key in keys if key in self}

    def without(self, *keys: str) -> dict[str, Any]:
        return {key: value for key, value in self.items() if key not in keys}


def embedded_json(text: str, key: str) -> Any:
    check_size(text)
    try:
        value = _DECODER.decode(text)
    except Malformed:
        raise
    except RecursionError as error:
        raise OverLimit(TOO_DEEP) from error
    except ValueError as error:
        raise Malformed(f"`{key}` holds text that is not JSON") from error
    check_depth(value)
    return value


class Entry(NamedTuple):
    """One record's raw value. `Unusable` stands in for one that is to be counted and left out."""

    place: str  # "line 7", or "chats/a.jsonl line 7" within a folder
    value: Any


def refusal(where: str, error: ValueError) -> InputError:
    if isinstance(error, OverLimit):
        return InputError(f"{where} {error}. Shorten or remove that record.")
    return InputError(f"{where}: {error}. Fix or remove that record.")
