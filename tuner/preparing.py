"""Checks a plan against the machine and the real server, and sets up the run."""

from dataclasses import replace

from tuner.bench.live import LiveBench
from tuner.core.events import Noted, OnEvent
from tuner.planning import Plan
from tuner.search.budget import Budget
from tuner.search.run import Run
from tuner.sensing import attach_sensors, describe_machine, notes_on_company, refuse_to_swap
from tuner.surveying import survey


def prepare(draft: Plan, budget: Budget, on_event: OnEvent) -> tuple[Plan, Run]:
    refuse_to_swap(draft)
    bench = LiveBench(draft.template, draft.scenario)
    plan, found = survey(attach_sensors(draft, bench.servers, {}), bench, budget.deadline)
    # Only a launch tells the PCI ids, which match identical cards to their sensors.
    plan = attach_sensors(replace(plan, gpus=draft.gpus), bench.servers, found.memory.pci_ids)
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
        prior=plan.prior,
    )
