"""Says whether a profile is stale, and why."""

from tuner.core.errors import InputError
from tuner.core.profile import Profile
from tuner.core.wishes import StrPath, Wishes, path_text
from tuner.llama.locating import find_server
from tuner.run.fingerprint import differences, take_fingerprint
from tuner.run.retuning.replanning import replan, server_of


def what_changed(
    profile: Profile, server: StrPath | None = None, *, is_unattended: bool = False
) -> list[str]:
    """Empty for a fresh profile. Launches no model, and raises only if `server` is not there."""
    changes, was = [], server_of(profile.recommended)
    if server is not None and (chosen := find_server(path_text(server), None)) != was:
        changes.append(f"The server is to be {chosen}, not {was}.")
    try:
        # From the baseline, as the recorded one was: another model has other files beside it.
        given = Wishes(server=server, is_unattended=is_unattended)
        current = take_fingerprint(replan(profile, profile.baseline, given))
    except InputError as error:
        return [*changes, f"The run cannot be repeated as it was. {error}"]
    return changes + differences(profile.provenance.fingerprint, current)
