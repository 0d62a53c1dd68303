"""Shows what a run is doing and why, its best command so far, and the time that is left."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tuner.cli.console import hanging, literal
from tuner.cli.plan import show_plan, show_row
from tuner.core import events
from tuner.core.config import Config
from tuner.core.measurement import Outcome
from tuner.core.profile import Step, Trial
from tuner.core.timing import TIE
from tuner.core.units import duration, size
from tuner.core.wording import STEPS, describe_outcome, speed_cells
from tuner.export.shell import shell_command

# Drawing shares the processor with the server that is being timed.
_REFRESHES_PER_SECOND = 1
_MOST_SILENT_SECONDS = 25
_PURPOSES = {
    Step.BASELINE: "to measure the speed to beat",
    Step.PROBE: "to find where the VRAM runs out",
    Step.PROOF: "to check that it still works with a nearly full context",
    Step.CONFIRM: "to race the commands in turns, so that luck and drift cancel out",
    Step.FRONT: "to show what using less memory would cost",
    Step.CONTEXT: "to see how fast a longer context is",
}


class Progress:
    """Shows a run's events: finished steps are printed, and `__rich__` draws the live status."""

    def __init__(self, console: Console, started: float, *, is_live: bool) -> None:
        self._console, self._started, self._is_live = console, started, is_live
        self._work = events.Working("Reading the model and the workload", "")
        self._leading: events.Leading | None = None
        self._baseline: Config | None = None
        self._predicted_gain: float | None = None
        self._total_seconds: float | None = None
        self._is_budget_stated = False
        self._told: dict[int, str] = defaultdict(str)  # the outcome that was shown for each trial
        self._printed_at = time.monotonic()

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Planned(overview, budget_seconds):
                self._total_seconds, self._is_budget_stated = budget_seconds, bool(budget_seconds)
                self._baseline = overview.baseline.config
                show_plan(self._console, overview, budget_seconds)
            case events.Estimated(_, remaining_seconds):
                self._expect(remaining_seconds)
            case events.Proposed(gain, remaining_seconds):
                self._predicted_gain = gain
                self._expect(remaining_seconds)
            case events.Working():
                self._begin(event)
            case events.TrialStarted(step, config):
                why = _PURPOSES.get(step) or self._why_searched()
                self._begin(events.Working(f"Trying {self._name(config)}", why))
            case events.Leading():
                self._leading = event
                if not self._is_live and event.command.config != self._baseline:
                    self._print("Best", f"{self._standing(event)}: {shell_command(event.command)}")
            case events.TrialFinished(trial):
                self._print_trial(trial, self._result(trial))
            case events.TrialAmended(trial) if describe_outcome(trial) != self._told[trial.number]:
                self._print_trial(trial, f"in the light of later launches: {_fate(trial)}")
            case events.Noted(text):
                self._print("Note", text)
            case events.Saved(path):
                self._print("Saved", str(path))

    def __rich__(self) -> RenderableType:
        clock = Table.grid(padding=(0, 1))
        bar = ProgressBar(total=self._total_seconds, completed=self._elapsed, width=20)
        clock.add_row(bar, self._time_left())
        lines: list[RenderableType] = [Text(), clock, literal(self._work.what, "bold")]
        lines += [literal(f"Why: {self._work.why}", "dim")] * bool(self._work.why)
        if leading := self._leading:
            lines.append(literal(f"Best so far, {self._standing(leading)}:", "bold green"))
            lines.append(literal(shell_command(leading.command)))
        return Group(*lines)

    def break_the_silence(self) -> None:
        """Print a line if none has been printed for a while, so a log shows the run is alive."""
        if time.monotonic() - self._printed_at >= _MOST_SILENT_SECONDS:
            self._print("Still", f"{self._work.what} ({self._time_left()})")

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._started

    def _expect(self, remaining_seconds: float) -> None:
        if not self._is_budget_stated:
            self._total_seconds = self._elapsed + remaining_seconds

    def _time_left(self) -> str:
        gone = f"{duration(self._elapsed)} gone"
        if self._total_seconds is None:
            return f"{gone}, time left not known yet"
        if (left := self._total_seconds - self._elapsed) < 1:
            return f"{gone}, which is longer than was estimated"
        if self._is_budget_stated:
            return f"{gone}, at most {duration(left)} left"
        return f"{gone}, about {duration(round(left / 60) * 60 if left > 90 else left)} left"

    def _begin(self, work: events.Working) -> None:
        self._work = work
        if not self._is_live:
            self._print("Now", f"{work.what}; why: {work.why} ({self._time_left()})")

    def _why_searched(self) -> str:
        gain, self._predicted_gain = self._predicted_gain, None
        if gain is None:
            return "to see whether it works, and how fast it is"
        if gain > TIE:
            return f"it is predicted to be {gain:.2f} times as fast as the best so far"
        return "it may beat the best so far, and only a launch can tell"

    def _standing(self, leading: events.Leading) -> str:
        if leading.command.config == self._baseline:
            return "still the baseline"
        if leading.gain is None:
            return "it works, and the baseline does not"
        doubt = "confirmed" if leading.is_confirmed else "not confirmed yet"
        return f"{leading.gain:.2f} times as fast as the baseline, {doubt}"

    def _name(self, config: Config) -> str:
        return "the baseline" if config == self._baseline else config.label

    def _result(self, trial: Trial) -> str:
        name = trial.config.label if trial.step is Step.BASELINE else self._name(trial.config)
        facts = [_fate(trial)] * (trial.outcome is not Outcome.OK or bool(trial.excluded))
        if trial.speed:
            generation, prefill, *_ = speed_cells(trial.speed)
            facts.append(f"generation {generation} tok/s, prefill {prefill} tok/s")
        if trial.step is Step.PROOF and trial.depth and not trial.depth.failed:
            facts.append(f"works with {trial.depth.tokens} tokens in the context")
        if memory := trial.vram_bytes or trial.ram_bytes:
            facts.append(f"{size(memory)} {'VRAM' if trial.vram_bytes else 'RAM'}")
        return f"[{STEPS[trial.step]}] {name}: {', '.join(facts) or 'ok'}"

    def _print_trial(self, trial: Trial, text: str) -> None:
        self._told[trial.number], label = describe_outcome(trial), f"Trial {trial.number}"
        if self._is_live and not trial.log:  # wrapping would break up a log's path
            self._console.print(hanging(literal(f"{label:<9} ", "bold"), literal(text)))
        else:
            self._print(label, text)

    def _print(self, label: str, text: str) -> None:
        self._printed_at = time.monotonic()
        show_row(self._console, label, text)


@contextmanager
def open_progress(console: Console, started: float) -> Iterator[events.OnEvent]:
    is_live = console.is_terminal and not console.is_dumb_terminal
    progress = Progress(console, started, is_live=is_live)
    if is_live:
        rate = _REFRESHES_PER_SECOND
        with Live(
            progress,
            console=console,
            refresh_per_second=rate,
            transient=True,
            redirect_stdout=False,
        ):
            yield progress
        return
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(1):
            progress.break_the_silence()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield progress
    finally:
        ended.set()
        watcher.join()


def _fate(trial: Trial) -> str:
    log = f"; log in {trial.log}" if trial.log else ""
    return describe_outcome(trial) + (f" ({trial.fault}{log})" if trial.fault else "")
