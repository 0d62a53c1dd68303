"""Saves a run's profile."""

from tuner.core.events import Noted, OnEvent, Saved
from tuner.core.profile import Profile
from tuner.planning import Plan
from tuner.store.profiles import save_profile


def keep(profile: Profile, plan: Plan, on_event: OnEvent) -> Profile:
    """The profile as it was saved. A folder that cannot be written costs only a note."""
    try:
        path = save_profile(profile)
    except OSError as error:
        on_event(Noted(f"The profile cannot be saved ({error}). Set SPECTUNE_HOME elsewhere."))
    else:
        on_event(Saved(path))
    return profile
