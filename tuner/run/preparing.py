"""Checks a plan against the machine and the real server, and sets up the run."""

from dataclasses import replace
from pathlib import Path

from tuner.bench.live import LiveBench
from tuner.bench.quality import LiveJudge
from tuner.bench.steady import SteadyBench
from tuner.bench.tracing import LiveTracer
from tuner.core.errors import InputError
from tuner.core.events import Noted, OnEvent
from tuner.llama.drafters import can_load
from tuner.models.model import read_model
from tuner.run.plan import Plan
from tuner.run.sensing import attach_sensors, describe_machine, notes_on_company, refuse_to_swap
from tuner.run.survey import survey
from tuner.search.budget import Budget
from tuner.search.run import Run
from tuner.store.home import state_folder


def prepare(draft: Plan, budget: Budget, on_event: OnEvent) -> tuple[Plan, Run]:
    refuse_to_swap(draft)
    live = LiveBench(draft.template, draft.scenario)
    live.servers.log_folder = state_folder() / "logs"
    bench = SteadyBench(live, lambda text: run.note(text))  # the survey shows it the usual load
    plan, found = survey(attach_sensors(draft, live.servers, {}), live, budget.deadline)
    if not found.context_tokens:
        _refuse_a_stripped_head(plan)
    # Only a launch tells the PCI ids, which match identical cards to their sensors.
    plan = attach_sensors(replace(plan, gpus=draft.gpus), live.servers, found.memory.pci_ids)
    company = notes_on_company(plan)
    plan = replace(plan, notes=(*plan.notes, *company))
    for text in plan.notes[len(draft.notes) :]:
        on_event(Noted(text))
    if not budget.is_stated:
        budget.search_launches = plan.search_launches
    run: Run = Run(
        bench=bench,
        baseline=plan.template.baseline,
        requests=plan.workload.requests,
        budget=budget,
        concurrency=plan.scenario.concurrency,
        on_event=on_event,
        context_tokens=plan.scenario.context_tokens,
        machine=describe_machine(plan, found),
        tracer=LiveTracer(live.servers),
        judge=LiveJudge(plan.template, plan.workload.requests, state_folder() / "quality"),
        max_kld=plan.wishes.max_kld,
        prior=plan.prior,
        measuring_notes=company,
    )
    return plan, run


def _refuse_a_stripped_head(plan: Plan) -> None:
    model = read_model(Path(plan.template.baseline.model))
    if model.is_stripped and not can_load(plan.template.build, has_head=False, is_stripped=True):
        raise InputError(
            f"{model.path} announces an MTP head whose tensors were stripped, and this "
            "llama-server cannot load such a file. Use a newer llama.cpp, or a whole file."
        )
