"""`tune`: plan, baseline, search, confirm, answer."""

import time
from collections.abc import Sequence
from dataclasses import replace

from tuner.answering import answer
from tuner.bench.hooks import hooks
from tuner.bench.live import LiveBench
from tuner.core.events import Noted, OnEvent, Planned, Saved
from tuner.core.profile import Profile
from tuner.planning import Plan, StrPath, Wishes, make_plan
from tuner.search.budget import Budget
from tuner.search.procedure import measure_all
from tuner.search.run import Run
from tuner.sensing import (
    after_stopping,
    attach_sensors,
    describe_machine,
    notes_on_company,
    refuse_to_swap,
)
from tuner.store.profiles import save_profile
from tuner.store.studies import open_study
from tuner.surveying import survey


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
    on_event(Planned(plan.overview, plan.budget_seconds))
    budget = Budget(plan.budget_seconds, started)

    def note(text: str) -> None:
        on_event(Noted(text))

    with (
        open_study(plan.name, wishes.storage, note) as study,
        hooks(wishes.before, wishes.after, note),
    ):
        plan, run = _prepare(after_stopping(plan) if wishes.before else plan, budget, on_event)
        measure_all(run, plan.space, study, wishes.seed)
        profile = answer(plan, run, study.study_name)
        try:
            path = save_profile(profile)
        except OSError as error:
            note(f"The profile cannot be saved ({error}). Set SPECTUNE_HOME elsewhere.")
        else:
            on_event(Saved(path))
    return profile


def _prepare(draft: Plan, budget: Budget, on_event: OnEvent) -> tuple[Plan, Run]:
    """Check the plan against the machine and the real server, and set up the run."""
    refuse_to_swap(draft)
    bench = LiveBench(draft.template, draft.scenario)
    plan, found = survey(attach_sensors(draft, bench, {}), bench, budget.deadline)
    # Only a launch tells the PCI ids, which match identical cards to their sensors.
    plan = attach_sensors(replace(plan, gpus=draft.gpus), bench, found.memory.pci_ids)
    plan = replace(plan, notes=(*plan.notes, *notes_on_company(plan)))
    for text in plan.notes[len(draft.notes) :]:
        on_event(Noted(text))
    return plan, Run(
        bench=bench,
        baseline=plan.template.baseline,
        requests=plan.workload.requests,
        budget=budget,
        concurrency=plan.scenario.concurrency,
        on_event=on_event,
        context_tokens=plan.scenario.context_tokens,
        machine=describe_machine(plan, found),
    )
