"""`retune`: what changed, then a short tune whose baseline is the previous answer."""

import time

from tuner.core.events import Noted, OnEvent
from tuner.core.interrupts import interrupting_once
from tuner.core.profile import Profile
from tuner.core.units import parse_budget
from tuner.core.wishes import StrPath, Wishes
from tuner.retuning.checking import what_changed
from tuner.store.profiles import load_for_retuning

__all__ = ["retune", "what_changed"]


def retune(
    profile: Profile | StrPath | None = None,
    *,
    server: StrPath | None = None,
    budget: str | float | None = "auto",
    force: bool = False,
    before: str | None = None,
    after: str | None = None,
    on_event: OnEvent | None = None,
) -> Profile:
    """Bring a profile up to date, save it as a new revision, and refresh its exported files.

    `profile` is a Profile, a name or a file; left out, it is the latest, or that of its model
    which has exported files. If nothing changed, it is returned as it is, unless `force` is set.
    Otherwise the result's `provenance.retune` says what changed. The other arguments are those of
    `tune`.

    Raises as `tune` does, and KeyboardInterrupt after Ctrl-C. Unless the new revision was
    already being saved, nothing is then saved or refreshed.
    """
    started, tell = time.monotonic(), on_event or (lambda event: None)
    parse_budget(budget)
    old = profile if isinstance(profile, Profile) else load_for_retuning(profile)
    changes = what_changed(old, server)
    if not changes and not force:
        tell(Noted(f"Nothing has changed since {old.name} was tuned."))
        return old

    from tuner.retuning.renewing import renew  # a check should not wait for Optuna

    given = Wishes(server=server, budget=budget, before=before, after=after)
    with interrupting_once():
        return renew(old, changes, given, tell, started, force=force)
