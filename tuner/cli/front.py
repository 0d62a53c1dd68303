"""Shows a profile's Pareto front, as a table and as a scatter plot in plain characters."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console
from rich.text import Text

from tuner.cli.console import figure_table, literal, say
from tuner.core.profile import Profile
from tuner.core.units import MIB
from tuner.core.wording import describe_sensors, mebibytes, memory_name
from tuner.export.shell import own_words
from tuner.report.summary import front_shares

_ROWS = 9
_MARGIN = 13
# An axis spans at least this share of its values, so that jitter does not look like a trade-off.
_LEAST_SPAN = 0.1


def show_front(console: Console, profile: Profile) -> None:
    memory, own, shares = memory_name(profile), profile.recommended.config, front_shares(profile)
    if len(shares) < 2:
        return
    is_on_it = any(point.config == own for point in profile.pareto)
    than = "the recommended one's (*)" if is_on_it else "the fastest's"
    console.print()
    say(console, f"Pareto front: the fastest config for each amount of {memory}", "bold")
    say(console, f"Each ran once. Speed{profile.goal.qualifier} is a share of {than}.", "dim")
    table, marks = figure_table(console, "", "config", "speed", f"{memory} MiB"), []
    for place, (point, share) in enumerate(zip(profile.pareto, shares, strict=True), 1):
        is_baseline = point.config == profile.baseline.config
        label = literal("baseline: " * is_baseline + point.config.label)
        if tags := point.picks + ["not tested with a full context"] * (not point.proved):
            label += literal(f" [{', '.join(tags)}]", "cyan")
        size = point.vram_bytes if memory == "VRAM" else point.ram_bytes
        table.add_row(
            f"{'*' * (point.config == own)}{place}", label, f"{share:.0%}", mebibytes(size)
        )
        marks += [Mark(size / MIB, 100 * share, place)] if size is not None else []
    console.print(table)
    numbers = {point.trial for point in profile.pareto}
    if sources := describe_sensors([trial for trial in profile.trials if trial.number in numbers]):
        say(console, f"VRAM figures are from {sources}.", "dim")
    if len(marks) > 1:
        console.print()
        console.print(scatter(marks, min(console.width, 72), "%", "MiB"))
    words = f"spectune show {own_words(profile.name)} --pick"
    say(console, f"For another point's command: {words} N", "dim")


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    number: int  # its place on the front


def scatter(marks: Sequence[Mark], width: int, y_unit: str, x_unit: str) -> Text:
    columns = max(width - _MARGIN - 1, 20)
    left, right = _span([mark.x for mark in marks])
    bottom, top = _span([mark.y for mark in marks])
    grid = [[" "] * columns for _ in range(_ROWS)]
    for mark in sorted(marks, key=lambda mark: mark.y):
        row = grid[round((top - mark.y) / (top - bottom) * (_ROWS - 1))]
        column = round((mark.x - left) / (right - left) * (columns - 5)) + 1
        label = f"#{mark.number}"
        while "".join(row[column : column + len(label)]).strip():
            column += 1  # step past another label rather than cover it
        row[column : column + len(label)] = label

    ticks = {0: f"{top:.0f} {y_unit}", _ROWS - 1: f"{bottom:.0f} {y_unit}"}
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
