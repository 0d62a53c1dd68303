"""The whole profile, which `show`, `export` and `retune` read on any machine."""

from tuner.core.profile import Profile
from tuner.export.document import Document
from tuner.store.encoding import to_json


def render(profile: Profile) -> Document:
    return Document(to_json(profile) + "\n")
