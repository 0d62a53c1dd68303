"""`tune`: plan, baseline, search, confirm, answer."""

import time
from collections.abc import Sequence

from tuner.answering import answer
from tuner.bench.live import LiveBench
from tuner.core.events import Noted, OnEvent, Planned, Saved
from tuner.core.measurement import Outcome
from tuner.core.profile import Profile
from tuner.planning import StrPath, Wishes, make_plan
from tuner.search.baseline import measure_baseline
from tuner.search.budget import Budget
from tuner.search.confirmation import confirm
from tuner.search.run import Run
from tuner.search.study import search
from tuner.store.profiles import save_profile
from tuner.store.studies import open_study
from tuner.surveying import refitted, survey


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
    on_event: OnEvent | None = None,
) -> Profile:
    """Tune llama-server for `model`, save the profile, and return it.

    The arguments are the command line's: `from_command` is `--from`, `pinned` the flags after
    `--`, and `budget` may also be a number of seconds. Progress goes to `on_event`. After
    Ctrl-C the best so far is returned, with `interrupted` set, if anything was measured.

    Raises InputError for bad input, and MeasurementError if no launch works.
    """
    wishes = Wishes(
        model, workload, budget, server, from_command, ctx, concurrency, space, pinned, name, seed
    )
    return fulfil(wishes, storage, on_event or (lambda event: None), time.monotonic())


def fulfil(wishes: Wishes, storage: str | None, on_event: OnEvent, started: float) -> Profile:
    """`started` is when the user began waiting, which is where the budget counts from."""
    plan = draft = make_plan(wishes)
    on_event(Planned(plan.overview, plan.budget_seconds))
    budget = Budget(plan.budget_seconds, started)
    bench = LiveBench(plan.template, plan.scenario)
    run = Run(bench, plan.template.baseline, (), budget, wishes.concurrency, on_event)
    run.notes += plan.notes

    with open_study(plan.name, storage, run.note) as study:
        plan = survey(plan, bench, budget.deadline)
        run.requests = plan.workload.requests
        for note in plan.notes[len(draft.notes) :]:
            run.note(note)
        try:
            measure_baseline(run)
            is_too_big = run.trials[-1].outcome is Outcome.OUT_OF_MEMORY
            search(
                run, plan.space, study, refitted(plan) if is_too_big else run.baseline, wishes.seed
            )
            confirm(run)
        except KeyboardInterrupt:
            run.interrupted = True

    profile = answer(plan, run, study.study_name)
    try:
        path = save_profile(profile)
    except OSError as error:
        on_event(Noted(f"The profile cannot be saved ({error}). Set SPECTUNE_HOME elsewhere."))
    else:
        on_event(Saved(path))
    return profile
