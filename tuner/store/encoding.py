"""The JSON form of a profile or an overview, the same on disk and on stdout."""

import dataclasses
import json

from tuner.core.profile import Overview, Profile


def to_json(value: Profile | Overview) -> str:
    return json.dumps(dataclasses.asdict(value), indent=2, allow_nan=False)
