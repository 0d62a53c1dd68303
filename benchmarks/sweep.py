"""A grid sweep, as one would script it by hand. It shares no code with spectune."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from benchmarks.timing import time_commands


@dataclass(frozen=True)
class Point:
    flags: str
    tokens_per_second: float  # 0 if the server failed
    seconds: float


def lookup_table(kind: str, lookups: Sequence[int], lengths: Sequence[int]) -> list[str]:
    size_n, size_m = ("n-match", "n-max") if kind == "ngram-mod" else ("size-n", "size-m")
    return [
        f"--spec-type {kind} --spec-{kind}-{size_n} {lookup} --spec-{kind}-{size_m} {length}"
        for lookup in lookups
        for length in lengths
    ]


WIDE_GRID = [
    "",
    *lookup_table("ngram-simple", (4, 8, 12, 16, 24), (16, 48, 128, 192)),
    *lookup_table("ngram-mod", (12, 18, 24), (64, 128, 192)),
    *lookup_table("ngram-map-k", (8, 16), (48, 128)),
    *lookup_table("ngram-map-k4v", (8, 16), (48, 128)),
    "--spec-type ngram-cache",
]
NARROW_GRID = [
    "",
    *lookup_table("ngram-simple", (4, 12), (16, 128)),
    *lookup_table("ngram-mod", (18,), (128,)),
]


def sweep(
    command: str, grid: Sequence[str], bodies: Sequence[Mapping[str, Any]], recording: Path
) -> list[Point]:
    """One launch for each point of the grid. Points already in `recording` are not run again."""
    points = [Point(**p) for p in json.loads(recording.read_bytes())] if recording.exists() else []
    for flags in grid:
        if flags in (point.flags for point in points):
            continue
        started = time.monotonic()
        try:
            speed = time_commands([f"{command} {flags}"], bodies)[0].tokens_per_second
        except (RuntimeError, OSError):
            speed = 0
        points.append(Point(flags, speed, time.monotonic() - started))
        recording.write_text(json.dumps([asdict(point) for point in points], indent=1))
    return [point for point in points if point.flags in grid]
