"""The whole profile, which `show`, `export` and `retune` read on any machine."""

from tuner.core.errors import InputError
from tuner.core.profile import Profile
from tuner.export.document import Document
from tuner.export.privacy import without_quotes
from tuner.store.encoding import to_json


def render(profile: Profile) -> Document:
    try:
        return Document(to_json(without_quotes(profile)) + "\n")
    except ValueError as error:
        raise InputError(
            f"The profile {profile.name} holds a figure that is not a finite number, which JSON "
            "cannot hold. Correct the file, or tune again."
        ) from error
