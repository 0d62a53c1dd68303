"""Writes `~` for the home folder in what is shared, and reads it back."""

import os
import re
from collections.abc import Callable
from typing import Any

# A JSON document with this key has `~` for the home folder.
HOME_MARK = "home_is_tilde"
_PATH_START, _NAME_END = r"(?<![\w./\\~-])", r"(?![\w-]|\.\w)"


def without_home(document: Any) -> Any:
    """JSON's values, with `~` for the home folder, whose path holds the user's name."""
    home = os.path.expanduser("~")
    spellings = {os.path.normpath(home), os.path.realpath(home)} - {os.sep}
    homes = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    pattern = re.compile(f"{_PATH_START}(?:{homes}){_NAME_END}")
    return _map_text(document, lambda text: pattern.sub("~", text)) if homes else document


def with_home(document: Any) -> Any:
    home = os.path.normpath(os.path.expanduser("~"))
    pattern = re.compile(rf"{_PATH_START}~(?=[/\\]|$)")
    return _map_text(document, lambda text: pattern.sub(lambda _: home, text))


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_text(each, change) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_map_text(each, change) for each in value]
    return change(value) if isinstance(value, str) else value
