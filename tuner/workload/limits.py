"""How much a workload may hold. Each limit is far above what people bring."""

from typing import Any

from tuner.core.units import MIB

MOST_BYTES = 1024 * MIB  # after decompression, over all of its files
MOST_FILES = 100_000
MOST_RECORDS = 1_000_000
MOST_RECORD_CHARACTERS = 32 * MIB
MOST_RECORD_MARKS = 1_000_000  # commas and opening brackets, each of which may cost an object
MOST_DEPTH = 64

TOO_DEEP = f"is nested deeper than the limit of {MOST_DEPTH} levels"


class OverLimit(ValueError):
    """A record is over a limit. The message is worded to follow a place, such as "line 7"."""


class Tally:
    """The size of one record, which may be read in pieces."""

    def __init__(self) -> None:
        self._characters = self._marks = 0

    def add(self, text: str) -> None:
        self._characters += len(text)
        check_length(self._characters)
        self._marks += sum(map(text.count, ",[{"))
        if self._marks > MOST_RECORD_MARKS:
            raise OverLimit(f"is over the limit of {MOST_RECORD_MARKS:,} values for a record")


def check_length(characters: int) -> None:
    if characters > MOST_RECORD_CHARACTERS:
        raise OverLimit(f"is over the limit of {MOST_RECORD_CHARACTERS // MIB} MiB for a record")


def check_size(text: str) -> None:
    """Check a record's text, or as much of it as has been read."""
    if len(text) > min(MOST_RECORD_MARKS, MOST_RECORD_CHARACTERS):
        Tally().add(text)


def check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MOST_DEPTH + 1):
        nests = [each for each in level if isinstance(each, dict | list)]
        if not nests:
            return
        level = [x for each in nests for x in (each.values() if isinstance(each, dict) else each)]
    raise OverLimit(TOO_DEEP)
