"""Shows what a run is about to do."""

from itertools import groupby
from operator import attrgetter

from rich.console import Console
from rich.text import Text

from tuner.cli.console import literal
from tuner.core.config import Drafter, Scenario
from tuner.core.machine import Gpu
from tuner.core.profile import Overview
from tuner.core.units import count, duration, size
from tuner.export.shell import shell_command


def show_plan(console: Console, overview: Overview, budget_seconds: float | None) -> None:
    workload = overview.workload
    drafters = [Drafter(drafter.type, drafter.path).name for drafter in overview.drafters]
    own, *others = (quant.name or quant.path for quant in overview.quants)
    rows = [
        ("Model", overview.baseline.config.model),
        (
            "Workload",
            f"{workload.source}: up to {workload.requests} of {workload.records} requests",
        ),
        ("Context", _context(overview.scenario)),
        *(("GPU", describe_gpu(gpu)) for gpu in overview.gpus),
        ("Baseline", shell_command(overview.baseline)),
        *([("Quants", f"{own} (yours), {', '.join(others)}")] if others else []),
        ("Drafters", ", ".join(drafters) or "none to try"),
        (
            "Budget",
            duration(budget_seconds)
            if budget_seconds
            else "automatic, until no gain is likely; Ctrl-C keeps the best so far",
        ),
        *(
            ("Skipped", f"{', '.join(each.what for each in alike)}: {why}")
            for why, alike in groupby(overview.skipped, attrgetter("why"))
        ),
        *(("Note", note) for note in overview.notes),
    ]
    for label, text in rows:
        show_row(console, label, text)


def show_row(console: Console, label: str, text: str) -> None:
    heading = Text(f"{label:<9} ", "yellow" if label == "Note" else "bold")
    console.print(Text.assemble(heading, literal(text)), soft_wrap=True)


def describe_gpu(gpu: Gpu) -> str:
    return (
        f"{gpu.name} ({gpu.description}): {size(gpu.free_bytes)} free of {size(gpu.total_bytes)}, "
        f"keeping {size(gpu.reserve_bytes)} in reserve"
    )


def _context(scenario: Scenario) -> str:
    tokens = (
        f"{scenario.context_tokens} tokens"
        if scenario.context_tokens
        else "as long as llama-server chooses"
    )
    slots = (
        count(scenario.slots, "slot") if scenario.slots else "as many slots as llama-server opens"
    )
    depth = f", after {scenario.depth_tokens} tokens" * bool(scenario.depth_tokens)
    return f"{tokens}, with {slots}; {count(scenario.concurrency, 'request')} at a time{depth}"
