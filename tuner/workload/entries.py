"""What a file yields before its content is understood."""

from typing import Any, NamedTuple

from tuner.core.errors import InputError
from tuner.workload.limits import OverLimit


class Entry(NamedTuple):
    """One record's raw value. `Unusable` stands in for one that is to be counted and left out."""

    place: str  # "line 7", or "chats/a.jsonl line 7" within a folder
    value: Any


def refusal(where: str, error: ValueError) -> InputError:
    if isinstance(error, OverLimit):
        return InputError(f"{where} {error}. Shorten or remove that record.")
    return InputError(f"{where}: {error}. Fix or remove that record.")
