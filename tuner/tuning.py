"""`tune`: plan, baseline, search, confirm, answer."""

import time
from collections.abc import Callable, Sequence

from tuner.answering import answer
from tuner.bench.hooks import hooks
from tuner.claiming import claim_devices
from tuner.core.events import Noted, OnEvent, Planned
from tuner.core.interrupts import interrupting_once, uninterrupted
from tuner.core.profile import Profile
from tuner.core.wishes import DEFAULT_MAX_KLD, StrPath, Wishes
from tuner.fingerprint import take_fingerprint
from tuner.keeping import keep, with_fingerprint
from tuner.planning import Plan, make_plan
from tuner.preparing import prepare
from tuner.resuming import open_records
from tuner.search.budget import Budget
from tuner.search.procedure import measure_all
from tuner.sensing import after_stopping
from tuner.store.database import open_database


def tune(
    model: StrPath | None = None,
    *,
    workload: StrPath | None = None,
    budget: str | float | None = "auto",
    server: StrPath | None = None,
    from_command: str | None = None,
    ctx: int | None = None,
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
    with interrupting_once():
        return fulfil(wishes, on_event or (lambda event: None), time.monotonic())


def fulfil(wishes: Wishes, on_event: OnEvent, started: float) -> Profile:
    """`started` is when the user began waiting, which is where the budget counts from."""
    plan = make_plan(wishes, say=lambda text: on_event(Noted(text)))
    return carry_out(plan, on_event, started, lambda profile: keep(profile, plan, on_event))


def carry_out(
    plan: Plan,
    on_event: OnEvent,
    started: float,
    finish: Callable[[Profile], Profile] = lambda profile: profile,
) -> Profile:
    """Steps 2 to 5. `finish` saves the profile; until it has, the run can be resumed.

    It is called before `--after`, which may start a server from the files that it writes.
    """
    on_event(Planned(plan.overview, plan.budget_seconds))
    wishes, budget = plan.wishes, Budget(plan.budget_seconds, started)

    def note(text: str) -> None:
        on_event(Noted(text))

    with (
        claim_devices(plan, note),
        open_database(wishes.storage, note) as database,
        hooks(wishes.before, wishes.after, note),
    ):
        plan = after_stopping(plan) if wishes.before else plan
        fingerprint = take_fingerprint(plan)
        plan, run = prepare(plan, budget, on_event)
        with open_records(plan, fingerprint, run, database) as records:
            measure_all(run, plan.space, records.ledger, records.journal.earlier)
            profile = answer(plan, run, records.study)
        with uninterrupted():
            profile = finish(with_fingerprint(profile, fingerprint))
            if not profile.interrupted:
                records.journal.discard()
    return profile
