"""Compares a profile's revisions, the saved results of its tunes and retunes, across builds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from textwrap import shorten

from tuner.core.profile import Profile
from tuner.core.wording import rate
from tuner.export.picks import recommended_speed
from tuner.report.plot import Dot, Plot, Series, named_axis, speed_axis
from tuner.report.summary import file_name, own_file, sides

_MOST_RUNS = 30
_TICK_CHARACTERS = 11


@dataclass(frozen=True)
class Revision:
    number: int
    profile: Profile
    build: str
    baseline_speed: float | None
    recommended_speed: float | None
    changed: list[str]  # what changed since the revision before, besides the build


def revisions(profile: Profile, history: Sequence[Profile]) -> list[Revision]:
    """The latest revisions in `history`, up to and including `profile`.

    A profile that is not in `history`, such as a file from another machine, has none, whatever its
    name.
    """
    dates = [each.created for each in history]
    if profile.created not in dates:
        return []
    runs = history[: len(dates) - dates[::-1].index(profile.created)]
    return [_revision(number, run, runs[max(number - 2, 0)]) for number, run in enumerate(runs, 1)][
        -_MOST_RUNS:
    ]


def history_plot(runs: Sequence[Revision]) -> Plot:
    def series(name: str, speeds: list[float | None]) -> Series:
        dots = [
            Dot(place, speed, f"{runs[place].build}: {rate(speed)} tok/s")
            for place, speed in enumerate(speeds)
            if speed is not None
        ]
        return Series(name, dots, dots)

    both = [
        series("recommended", [run.recommended_speed for run in runs]),
        series("baseline", [run.baseline_speed for run in runs]),
    ]
    names = [shorten(run.build, _TICK_CHARACTERS, placeholder="") for run in runs]
    x = named_axis(
        "build", [name or f"run {run.number}" for name, run in zip(names, runs, strict=True)]
    )
    return Plot("Speed across builds", x, speed_axis([d.y for s in both for d in s.dots]), both)


def _revision(number: int, run: Profile, before: Profile) -> Revision:
    own = replace(run, first_race=None)  # a retune's baseline is the previous answer
    baseline, recommended = sides(own)[0].speed, recommended_speed(run)
    return Revision(
        number,
        run,
        run.provenance.build_name,
        baseline.tokens_per_second if baseline else None,
        recommended.tokens_per_second if recommended else None,
        [what for what, now in _inputs(run).items() if now != _inputs(before)[what]],
    )


def _inputs(run: Profile) -> dict[str, object]:
    return {
        "model": file_name(own_file(run)),
        "workload": run.workload.digest,
        "context": (run.scenario.context_tokens, run.scenario.slots, run.scenario.concurrency),
        "machine": run.provenance.machine,
    }
