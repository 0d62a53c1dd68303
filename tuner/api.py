"""The Python API: `tune`, `retune`, `estimate` and `compare`.

The stages of a run are imported late, so that a retune with nothing to do does not wait for Optuna.
"""

import time
from collections.abc import Sequence

from tuner.core.events import Event, Noted, OnEvent
from tuner.core.interrupts import interrupting_once
from tuner.core.profile import Profile
from tuner.core.units import parse_budget
from tuner.core.wishes import DEFAULT_MAX_KLD, StrPath, Wishes
from tuner.predict.estimate import Estimate
from tuner.search.decide.comparison import Comparison
from tuner.store.profiles import left_open, load_for_retuning, load_profile

__all__ = ["Comparison", "Estimate", "Event", "Profile"]
__all__ += ["compare", "estimate", "load_profile", "retune", "tune"]


def tune(
    model: StrPath | None = None,
    *,
    workload: StrPath | None = None,
    budget: str | float | None = "auto",
    server: StrPath | None = None,
    from_command: str | None = None,
    ctx: int | str | None = None,
    concurrency: int = 1,
    space: StrPath | None = None,
    pinned: Sequence[str] = (),
    name: str | None = None,
    seed: int = 0,
    storage: str | None = None,
    vram_reserve: str | int | None = None,
    max_vram: str | int | None = None,
    before: str | None = None,
    after: str | None = None,
    models_dirs: Sequence[StrPath] = (),
    max_kld: float = DEFAULT_MAX_KLD,
    keep_quant: bool = False,
    reply_tokens: int | None = None,
    depth: int | str | None = None,
    goal: str = "time",
    on_event: OnEvent | None = None,
) -> Profile:
    """Tune llama-server for `model`, save the profile, and return it.

    The arguments are the command line's: `from_command` is `--from`, `pinned` the flags after
    `--`. `budget` may also be a number of seconds, and a size a number of bytes. Progress goes
    to `on_event`. After Ctrl-C the best so far is returned, with `interrupted` set, if anything
    was measured; the same call then resumes the run.

    Raises InputError for bad input, and MeasurementError if no launch works.
    """
    wishes = Wishes(**{name: value for name, value in locals().items() if name != "on_event"})

    from tuner.run.stages import fulfil

    with interrupting_once():
        return fulfil(wishes, on_event or (lambda event: None), time.monotonic())


def estimate(
    model: StrPath | None = None,
    *,
    server: StrPath | None = None,
    from_command: str | None = None,
    ctx: int | str | None = None,
    vram_reserve: str | int | None = None,
    max_vram: str | int | None = None,
    models_dirs: Sequence[StrPath] = (),
    pinned: Sequence[str] = (),
) -> Estimate:
    """Predict what fits, and give one command to start with. No model is loaded.

    The arguments are those of `tune`. Raises InputError for bad input, and for a model that
    cannot fit at all.
    """
    wishes = Wishes(**locals())

    from tuner.run.estimate import estimate_for

    return estimate_for(wishes)


def compare(
    model: StrPath | None = None,
    *,
    from_commands: Sequence[str] = (),
    servers: Sequence[StrPath] = (),
    workload: StrPath | None = None,
    budget: str | float | None = "auto",
    ctx: int | str | None = None,
    depth: int | str | None = None,
    goal: str = "time",
    concurrency: int = 1,
    reply_tokens: int | None = None,
    pinned: Sequence[str] = (),
    seed: int = 0,
    before: str | None = None,
    after: str | None = None,
    on_event: OnEvent | None = None,
) -> Comparison:
    """Race several commands, or one command on several builds. Nothing is saved.

    The other arguments are those of `tune`, and hold for every command. One that does not start
    has an `error` in the result. Raises as `tune` does if none works.
    """
    shared = Wishes(**{name: value for name, value in locals().items() if hasattr(Wishes, name)})

    from tuner.run.comparing import compare_all

    tell = on_event or (lambda event: None)
    with interrupting_once():
        return compare_all(shared, from_commands, servers, tell, time.monotonic())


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
    which has exported files. If nothing changed, it is returned as it is, unless `force` is set
    or it is unconfirmed, in which case its race goes on. The result's `provenance.retune` says what
    changed. The other arguments are those of `tune`.

    Raises as `tune` does, and KeyboardInterrupt after Ctrl-C. Unless the new revision was
    already being saved, nothing is then saved or refreshed.
    """
    from tuner.run.retuning.replanning import what_to_retune

    started, tell = time.monotonic(), on_event or (lambda event: None)
    parse_budget(budget)
    old = profile if isinstance(profile, Profile) else load_for_retuning(profile)
    old, changes = what_to_retune(old, server, force=force)
    if not (changes or force or left_open(old)):
        tell(Noted(f"Nothing has changed since {old.name} was tuned."))
        return old

    from tuner.run.retuning.renewing import renew

    given = Wishes(server=server, budget=budget, before=before, after=after)
    with interrupting_once():
        return renew(old, changes, given, tell, started, force=force)
