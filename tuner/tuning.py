"""`tune`: plan, baseline, search, confirm, answer."""

import time
from collections.abc import Sequence

from tuner.answering import answer
from tuner.bench.hooks import hooks
from tuner.core.events import Noted, OnEvent, Planned
from tuner.core.profile import Profile
from tuner.core.wishes import DEFAULT_MAX_KLD, StrPath, Wishes
from tuner.keeping import keep
from tuner.planning import Plan, make_plan
from tuner.preparing import prepare
from tuner.search.budget import Budget
from tuner.search.ledger import Ledger
from tuner.search.procedure import measure_all
from tuner.sensing import (
    after_stopping,
)
from tuner.store.studies import open_study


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
    was measured.

    Raises InputError for bad input, and MeasurementError if no launch works.
    """
    wishes = Wishes(**{name: value for name, value in locals().items() if name != "on_event"})
    return fulfil(wishes, on_event or (lambda event: None), time.monotonic())


def fulfil(wishes: Wishes, on_event: OnEvent, started: float) -> Profile:
    """`started` is when the user began waiting, which is where the budget counts from."""
    plan = make_plan(wishes)
    return keep(carry_out(plan, on_event, started), plan, on_event)


def carry_out(plan: Plan, on_event: OnEvent, started: float) -> Profile:
    """Steps 2 to 5. The profile is not saved."""
    on_event(Planned(plan.overview, plan.budget_seconds))
    wishes, budget = plan.wishes, Budget(plan.budget_seconds, started)

    def note(text: str) -> None:
        on_event(Noted(text))

    with (
        open_study(plan.name, wishes.storage, note) as study,
        hooks(wishes.before, wishes.after, note),
    ):
        plan, run = prepare(after_stopping(plan) if wishes.before else plan, budget, on_event)
        measure_all(run, plan.space, Ledger(study, wishes.seed))
        return answer(plan, run, study.study_name)
