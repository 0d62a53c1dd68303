"""A plot's parts and axes. Positions are percentages, so text keeps its size on any screen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

_MOST_TICKS, _MOST_NAMES = 6, 3
_MARGIN = 0.05
# An axis spans at least this share of its values, so that jitter does not look like a trade-off.
_LEAST_SPAN = 0.1


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    def percent(self, value: float) -> float:
        return 100 * (value - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    tip: str
    shape: str = "solid"  # or "hollow", "faint" or "cross"


@dataclass(frozen=True)
class Series:
    name: str
    dots: Sequence[Dot]
    line: Sequence[Dot] = ()
    cliffs: Sequence[float] = ()


@dataclass(frozen=True)
class Level:
    """A speed to compare with, ruled across the plot."""

    name: str
    y: float


@dataclass(frozen=True)
class Plot:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    level: Level | None = None
    choices: Sequence[Dot] = ()  # numbered from 1, and can be clicked

    @property
    def cliffs(self) -> list[float]:
        return sorted({x for series in self.series for x in series.cliffs})

    def left(self, x: float) -> str:
        return f"{round(self.x.percent(x), 1):g}"

    def top(self, y: float) -> str:
        return f"{round(100 - self.y.percent(y), 1):g}"


def speed_axis(speeds: Sequence[float]) -> Axis:
    """An axis of tokens a second. It starts at zero, so that heights can be compared."""
    top = max(speeds, default=0) * (1 + 2 * _MARGIN) or 1
    return Axis("tok/s", 0, top, _ticks(0, top, least_step=0))


def whole_axis(title: str, values: Sequence[float]) -> Axis:
    low, high = min(values), max(values)
    span = max(high - low, high * _LEAST_SPAN, 2)
    padding = (span - (high - low)) / 2 + span * _MARGIN
    low, high = low - padding, high + padding
    return Axis(title, low, high, _ticks(max(low, 0), high, least_step=1))


def named_axis(title: str, names: Sequence[str]) -> Axis:
    """An axis with the names at 0, 1, 2 and so on.

    Only as many are shown as fit on a phone, always including the last.
    """
    every = math.ceil(len(names) / _MOST_NAMES)
    ticks = [(place, names[place]) for place in range(len(names) - 1, -1, -every)]
    margin = max(0.5, len(names) / 8)
    return Axis(title, -margin, len(names) - 1 + margin, ticks)


def _ticks(low: float, high: float, *, least_step: float) -> list[tuple[float, str]]:
    rough = max((high - low) / _MOST_TICKS, least_step)
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * multiple for multiple in (1, 2, 5, 10) if power * multiple >= rough)
    values = [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return [(value, f"{value:g}") for value in values]
