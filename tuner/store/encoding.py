"""The JSON form of a profile or of a plan's overview, the same on disk and on stdout.

A copy that is meant to be shared has `~` for the home folder.
"""

import json
import os
import re
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from pydantic import TypeAdapter

from tuner.core.profile import Overview, Profile

_PROFILE = TypeAdapter(Profile)
_ON_MEASURING = re.compile(
    r"Another llama-server is running|Other programs |To fit the budget|The confirmation |Slowdown:"
    r"|With \d+ tokens in the context|\d+ of \d+ replies |The baseline is past the edge"
)
# A JSON document with this key has `~` for the home folder.
HOME_MARK = "home_is_tilde"
_PATH_START, _NAME_END = r"(?<![\w./\\~-])", r"(?![\w-]|\.\w)"


def to_json(value: Profile | Overview, *, home_is_tilde: bool = False) -> str:
    mark = {HOME_MARK: True} if home_is_tilde else {}
    return json.dumps(asdict(value) | mark, indent=2, allow_nan=False)


def from_document(document: Any) -> Profile:
    """Builds a profile from its parsed JSON. Raises pydantic's ValidationError."""
    is_shared = isinstance(document, dict) and document.get(HOME_MARK)
    profile = _PROFILE.validate_python(with_home(document) if is_shared else document)
    return profile if "measuring_notes" in document else _with_sorted_notes(profile)


def _with_sorted_notes(profile: Profile) -> Profile:
    """Fills in two fields that early profiles lack, by finding known sentences in their `notes`."""
    return replace(
        profile,
        measuring_notes=list(filter(_ON_MEASURING.match, profile.notes)),
        is_slower_at_depth=any(" is slower than the baseline: " in note for note in profile.notes),
    )


def without_home(document: Any) -> Any:
    """Replaces the home folder with `~` in parsed JSON, as its path holds the user's name."""
    home = os.path.expanduser("~")
    spellings = {os.path.normpath(home), os.path.realpath(home)} - {os.sep}
    homes = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    if os.path.normcase("A/") != "A/":  # on Windows, either slash and any case will do
        homes = "(?i:{})".format(homes.replace("\\\\", r"[\\/]"))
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
