"""A scatter plot in plain characters."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.text import Text

_ROWS = 9
_MARGIN = 13
# An axis spans at least this share of its values, so that jitter does not look like a trade-off.
_LEAST_SPAN = 0.1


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
