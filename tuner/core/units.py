"""Durations, sizes and counts, read from and written for people."""

import math
import re

from tuner.core.errors import InputError

MIB = 1 << 20
_NUMBER = r"(\d+(?:\.\d+)?)"
_DURATION = re.compile(
    rf"(?:{_NUMBER}(?:h|hrs?|hours?))?(?:{_NUMBER}(?:m|mins?|minutes?))?"
    rf"(?:{_NUMBER}(?:s|secs?|seconds?))?"
)
_UNITS = {"k": 1 << 10, "m": MIB, "g": 1 << 30}
_SIZE = re.compile(rf"{_NUMBER}(?:([kmg])(?:i?b)?)?")
_TOKENS = re.compile(r"(\d{1,12})|(\d{1,6}(?:\.\d+)?)([km])")


def parse_budget(budget: str | float | None) -> float | None:
    """Returns seconds, or None for an automatic budget, which is sized from the baseline."""
    if budget is None or budget == "auto":
        return None
    if not isinstance(budget, str):
        seconds = float(budget)
    elif match := _DURATION.fullmatch(budget.lower().replace(" ", "")):
        hours, minutes, rest = (float(part or 0) for part in match.groups())
        seconds = hours * 3600 + minutes * 60 + rest
    else:
        seconds = 0
    if not 0 < seconds < math.inf:
        raise InputError(
            f"The budget {budget!r} is not a length of time. "
            "Give one with its unit, such as 90s, 10m or 1h30m, or `auto`."
        )
    return seconds


def parse_size(flag: str, given: str | int | None) -> int | None:
    """Returns bytes. Units are binary, and text without one is in MiB, as in llama.cpp's flags."""
    if given is None or (isinstance(given, int) and given >= 0):
        return given
    if match := _SIZE.fullmatch(str(given).lower().replace(" ", "")):
        return round(float(match[1]) * _UNITS[match[2] or "m"])
    raise InputError(f"{flag} is {given!r}, which is not a size. Give one such as 512M or 7.5G.")


def parse_tokens(flag: str, given: str | int | None, other: str = "") -> int | None:
    """Parses a count such as 32768 or 32k. `other` names what else the flag takes, for errors."""
    if given is None:
        return None
    match = _TOKENS.fullmatch(str(given).lower().replace(" ", ""))
    if match and (tokens := round(float(match[1] or match[2]) * _UNITS.get(match[3], 1))):
        return tokens
    raise InputError(f"{flag} is {given}. Give a number of tokens, such as 32768 or 32k{other}.")


def size(size_bytes: float) -> str:
    return f"{size_bytes / MIB:.0f} MiB"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if not minutes:
        return f"{rest}s"
    return f"{minutes}m{rest:02d}s" if rest else f"{minutes}m"


def count(number: int, noun: str) -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number} {noun}{'es' if noun.endswith('ch') else 's'}"
