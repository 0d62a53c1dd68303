"""Shows a profile's Pareto front, as a table and as a scatter plot in plain characters."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console
from rich.text import Text

from tuner.cli.console import SPEED_HEADINGS, figure_table, literal, say
from tuner.core.measurement import Outcome
from tuner.core.profile import Profile, Step
from tuner.core.units import MIB
from tuner.core.wording import mebibytes, memory_name, memory_of, speed_cells
from tuner.export.shell import shell_words

_ROWS = 9
_MARGIN = 13
# An axis spans at least this share of its values, so that jitter does not look like a trade-off.
_LEAST_SPAN = 0.1


def show_front(console: Console, profile: Profile) -> None:
    trials = {trial.number: trial for trial in profile.trials}
    memory = memory_name(profile)
    console.print()
    say(console, f"Pareto front of speed{profile.goal.qualifier} against {memory}", "bold")
    is_on_it = any(point.config == profile.recommended.config for point in profile.pareto)
    legend = "* is the recommended config" if is_on_it else "the recommended config is not on it"
    say(console, f"One launch each, on the search's requests; {legend}.", "dim")
    table = figure_table(console, "", "config", *SPEED_HEADINGS, f"{memory}\nMiB")
    for place, point in enumerate(profile.pareto, 1):
        trial = trials.get(point.trial)  # a file may have been trimmed to be passed on
        is_baseline = trial and trial.step is Step.BASELINE
        label = literal(f"{'baseline: ' if is_baseline else ''}{point.config.label}")
        if tags := point.picks + ["unproved"] * (not point.proved):
            label += literal(f" ({', '.join(tags)})", "cyan")
        table.add_row(
            f"{'*' if point.config == profile.recommended.config else ''}{place}",
            label,
            *speed_cells(trial.speed if trial else None),
            mebibytes(point.vram_bytes if memory == "VRAM" else point.ram_bytes),
        )
    console.print(table)
    places = {point.trial: place for place, point in enumerate(profile.pareto, 1)}
    if sources := {use.source for t in profile.trials if t.number in places for use in t.gpus}:
        say(console, f"VRAM figures are from: {', '.join(sorted(sources))}.", "dim")

    marks = [
        Mark(size / MIB, trial.speed.rate_for(profile.goal), places.get(trial.number))
        for trial in profile.trials
        if trial.step.is_ranked and trial.outcome is Outcome.OK and not trial.excluded
        if trial.speed and (size := memory_of(profile, trial)) is not None
    ]
    if marks:
        console.print()
        console.print(scatter(marks, min(console.width, 72), "tok/s", "MiB"))
    if len(profile.pareto) > 1:
        words = shell_words(["spectune", "show", profile.name, "--pick"])
        say(console, f"For another point's command: {words} N", "dim")


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    number: int | None  # its place on the front, if it has one

    @property
    def is_on_front(self) -> bool:
        return self.number is not None


def scatter(marks: Sequence[Mark], width: int, y_unit: str, x_unit: str) -> Text:
    """Marks on the front show their number; the others are dots."""
    columns = max(width - _MARGIN - 1, 20)
    left, right = _span([mark.x for mark in marks])
    bottom, top = _span([mark.y for mark in marks])
    grid = [[" "] * columns for _ in range(_ROWS)]
    for mark in sorted(marks, key=lambda mark: (mark.is_on_front, mark.y)):
        row = grid[round((top - mark.y) / (top - bottom) * (_ROWS - 1))]
        column = round((mark.x - left) / (right - left) * (columns - 5)) + 1
        label = f"#{mark.number}" if mark.is_on_front else "."
        while mark.is_on_front and "".join(row[column : column + len(label)]).strip(" ."):
            column += 1  # step past another label rather than cover it
        row[column : column + len(label)] = label

    ticks = {0: f"{top:.1f} {y_unit}", _ROWS - 1: f"{bottom:.1f} {y_unit}"}
    lines = [
        f"{ticks.get(index, ''):>{_MARGIN - 1}} |{''.join(row)}".rstrip()
        for index, row in enumerate(grid)
    ]
    first, last = f"{left:.0f} {x_unit}", f"{right:.0f} {x_unit}"
    lines.append(f"{'':>{_MARGIN}}+{'-' * columns}")
    lines.append(f"{'':>{_MARGIN}} {first}{last:>{columns - len(first)}}")
    text = Text("\n".join(lines), no_wrap=True)
    text.highlight_regex(r"#\d+", "bold green")
    return text


def _span(values: Sequence[float]) -> tuple[float, float]:
    low, high = min(values), max(values)
    padding = max((high * _LEAST_SPAN or 1) - (high - low), 0) / 2
    return max(low - padding, 0), high + padding
