"""The profile without what is private, which `show`, `export` and `retune` read on any machine."""

from tuner.core.errors import InputError
from tuner.core.profile import Profile
from tuner.export.document import Document
from tuner.export.sharing import describe_left_out, for_sharing
from tuner.store.encoding import to_json


def render(profile: Profile) -> Document:
    shared = for_sharing(profile)
    try:
        text = to_json(shared, home_is_tilde=True)
    except ValueError as error:
        raise InputError(
            f"The profile {profile.name} holds a figure that is not a finite number, which JSON "
            "cannot hold. Correct the file, or tune again."
        ) from error
    return Document(f"{text}\n", list(filter(None, [describe_left_out(shared.recommended)])))
