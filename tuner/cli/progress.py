"""Shows a run's plan and then its progress: a live table on a terminal, plain lines elsewhere."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tuner.cli.console import SPEED_HEADINGS, figure_table, literal, say
from tuner.core import events
from tuner.core.config import Drafter, Scenario
from tuner.core.machine import Gpu
from tuner.core.measurement import Outcome
from tuner.core.profile import Overview, Step, Trial
from tuner.core.units import count, duration, size
from tuner.core.wording import mebibytes, speed_cells
from tuner.export.shell import shell_command

# Drawing shares the processor with the server that is being timed.
_REFRESHES_PER_SECOND = 1
_LINES_AROUND_THE_TABLE, _LINES_A_ROW = 7, 3


class PlainProgress:
    def __init__(self, console: Console) -> None:
        self._console = console

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Planned(overview, budget_seconds):
                show_plan(self._console, overview, budget_seconds)
            case events.Estimated(_, remaining_seconds, requests):
                text = f"up to {duration(remaining_seconds)} more, at {count(requests, 'request')}"
                show_row(self._console, "Estimate", f"{text} a trial")
            case events.Noted(text):
                show_row(self._console, "Note", text)
            case events.Saved(path):
                show_row(self._console, "Saved", str(path))
            case events.TrialFinished(trial) | events.TrialAmended(trial):
                say(self._console, _line(trial))


class LiveProgress(PlainProgress):
    def __init__(self, console: Console, started: float) -> None:
        super().__init__(console)
        self.trials: list[Trial] = []
        self._started = started
        self._total_seconds: float | None = None
        self._activity = "reading the input"

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Planned(_, total_seconds) | events.Estimated(total_seconds):
                self._total_seconds = total_seconds
                self._activity = "checking the server"
            case events.TrialStarted(step, config):
                self._activity = f"{step}: {config.label}"
            case events.TrialFinished(trial):
                self.trials.append(trial)
                return
            case events.TrialAmended(trial):
                # `--ctx max` numbers the trials of its two searches apart.
                self.trials[trial.number - 1 - self.trials[-1].number] = trial
                return
        super().__call__(event)

    def __rich__(self) -> RenderableType:
        elapsed, total = time.monotonic() - self._started, self._total_seconds
        status = Table.grid(padding=(0, 1))
        status.add_column(min_width=20)
        status.add_column(no_wrap=True, min_width=14)
        status.add_column(overflow="fold")
        status.add_row(
            ProgressBar(total=total, completed=elapsed, width=20),
            duration(elapsed) + (f" of {duration(total)}" if total else ""),
            literal(self._activity),
        )
        rows = max((self._console.height - _LINES_AROUND_THE_TABLE) // _LINES_A_ROW, 1)
        return Group(status, self.table(self.trials[-rows:])) if self.trials else status

    def table(self, trials: list[Trial]) -> Table:
        by_vram = any(trial.gpus for trial in self.trials)
        memory = "VRAM\nMiB" if by_vram else "RAM\nMiB"
        table = figure_table(self._console, "#", "config", *SPEED_HEADINGS, memory)
        for trial in trials:
            label = literal(trial.config.label)
            if trial.step is not Step.SEARCH:
                label = literal(f"{trial.step}: ", "cyan") + label
            if trial.outcome is not Outcome.OK or trial.excluded:
                label += "\n"
                label += literal(_status(trial), "yellow")
            elif trial.step is Step.PROOF and trial.depth:
                label += f"\nworks at {trial.depth.tokens} tokens"
            table.add_row(
                str(trial.number),
                label,
                *speed_cells(trial.speed),
                mebibytes(trial.vram_bytes if by_vram else trial.ram_bytes),
            )
        return table


@contextmanager
def open_progress(console: Console, started: float) -> Iterator[events.OnEvent]:
    if not console.is_terminal or console.is_dumb_terminal:
        yield PlainProgress(console)
        return
    progress = LiveProgress(console, started)
    try:
        with Live(
            progress,
            console=console,
            refresh_per_second=_REFRESHES_PER_SECOND,
            transient=True,
            redirect_stdout=False,
        ):
            yield progress
    finally:
        if progress.trials:
            console.print()
            console.print(progress.table(progress.trials))


def _line(trial: Trial) -> str:
    line = f"Trial {trial.number:<3} {trial.step} ({trial.config.label}): {_status(trial)}"
    if trial.speed:
        overall, prefill, generation, first, kept = speed_cells(trial.speed)
        line += f", {overall} tok/s overall, prefill {prefill}, generation {generation}"
        line += f", first token in {first} s"
        if trial.speed.acceptance is not None:
            line += f", {kept} of drafts kept"
        line += f", {mebibytes(trial.ram_bytes)} MiB RAM"
    if trial.vram_bytes is not None:
        line += f", {mebibytes(trial.vram_bytes)} MiB VRAM"
    if trial.depth and not trial.depth.failed:
        line += f", filled to {trial.depth.tokens} tokens"
    return line


def _status(trial: Trial) -> str:
    if trial.outcome is not Outcome.OK:
        return f"{trial.outcome} ({trial.reason}{f'; log in {trial.log}' if trial.log else ''})"
    return f"ruled out ({trial.excluded})" if trial.excluded else trial.outcome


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
        ("Budget", duration(budget_seconds) if budget_seconds else "sized after the baseline"),
        *(("Skipped", f"{skipped.what}: {skipped.why}") for skipped in overview.skipped),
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
        f"{scenario.context_tokens} tokens" if scenario.context_tokens else "the server's choice"
    )
    slots = count(scenario.slots, "slot") if scenario.slots else "its own number of slots"
    depth = f", after {scenario.depth_tokens} tokens" * bool(scenario.depth_tokens)
    return f"{tokens}, with {slots}; {count(scenario.concurrency, 'request')} at a time{depth}"
