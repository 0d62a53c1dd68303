"""The JSON form of a profile or an overview, the same on disk and on stdout."""

import json
import re
from dataclasses import asdict, replace
from typing import Any

from pydantic import TypeAdapter

from tuner.core.profile import Overview, Profile
from tuner.core.tilde import HOME_MARK, with_home

_PROFILE = TypeAdapter(Profile)
_ON_MEASURING = re.compile(
    r"Another llama-server is running|Other programs |To fit the budget|The confirmation |Slowdown:"
    r"|With \d+ tokens in the context|\d+ of \d+ replies |The baseline is past the edge"
)


def to_json(value: Profile | Overview, *, home_is_tilde: bool = False) -> str:
    mark = {HOME_MARK: True} if home_is_tilde else {}
    return json.dumps(asdict(value) | mark, indent=2, allow_nan=False)


def from_document(document: Any) -> Profile:
    """From the values of a profile's JSON. Raises pydantic's ValidationError."""
    is_shared = isinstance(document, dict) and document.get(HOME_MARK)
    profile = _PROFILE.validate_python(with_home(document) if is_shared else document)
    return profile if "measuring_notes" in document else _with_sorted_notes(profile)


def _with_sorted_notes(profile: Profile) -> Profile:
    """The first profiles have only `notes`, in which spectune's fixed sentences can be told."""
    return replace(
        profile,
        measuring_notes=list(filter(_ON_MEASURING.match, profile.notes)),
        is_slower_at_depth=any(" is slower than the baseline: " in note for note in profile.notes),
    )
