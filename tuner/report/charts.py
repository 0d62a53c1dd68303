"""Chooses what each plot of a run shows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from tuner.core.config import Config, Placement
from tuner.core.measurement import Outcome
from tuner.core.profile import Profile, Step, Trial
from tuner.core.units import MIB
from tuner.core.wording import rate
from tuner.report.plot import Dot, Plot, Series, speed_axis, whole_axis
from tuner.report.summary import SEARCHED, memory_name, memory_of, searched_trial

_MOST_SERIES = 6  # the style sheet has this many colours
_RAN = (Outcome.OK, Outcome.RACED_OUT)


def front_plot(profile: Profile) -> Plot | None:
    """None where the front's memory was not measured."""
    dots = {
        trial.number: _dot(trial, memory / MIB)
        for trial in profile.trials
        if trial.step in SEARCHED and trial.outcome is Outcome.OK and not trial.excluded
        if (memory := memory_of(profile, trial)) is not None
    }
    front = [dots.pop(point.trial) for point in profile.pareto if point.trial in dots]
    if not front or len(front) < len(profile.pareto):
        return None
    others = [replace(dot, shape="faint") for dot in dots.values()]
    title = f"Speed against {memory_name(profile)}"
    plot = _plot(profile, title, f"{memory_name(profile)}, MiB", [Series("", others, front)])
    return replace(plot, choices=front)


def layer_plots(profile: Profile) -> list[Plot]:
    """One for `-ngl` and one for `-ncmoe`, where the search moved it."""
    plots = [
        _layer_plot(profile, "GPU layers", "-ngl", lambda placement: placement.gpu_layers),
        _layer_plot(profile, "layers with experts in RAM", "-ncmoe", _expert_layers),
    ]
    return [plot for plot in plots if plot]


def draft_plots(profile: Profile) -> list[Plot]:
    """One for each drafter, on a shared scale. A stack is plotted by its first drafter's length."""
    dots: dict[str, dict[str, list[Dot]]] = defaultdict(lambda: defaultdict(list))
    for trial in _plottable(profile):
        config = trial.config
        if config.drafters and (length := config.drafters[0].n_max) is not None:
            dots[_drafter_names(config)][config.quant or "your file"].append(_dot(trial, length))
    plots = [
        _plot(profile, name, "draft length, tokens", _series(by_quant))
        for name, by_quant in dots.items()
    ]
    tallest = max((plot.y for plot in plots), key=lambda axis: axis.high, default=None)
    return [replace(plot, y=tallest or plot.y) for plot in plots]


def _layer_plot(
    profile: Profile, what: str, flag: str, read: Callable[[Placement], int | None]
) -> Plot | None:
    dots: dict[str, list[Dot]] = defaultdict(list)
    for trial in _plottable(profile):
        config = trial.config
        if config.placement and (layers := read(config.placement)) is not None:
            parts = (config.quant, _drafter_names(config), config.runtime.label)
            dots[", ".join(filter(None, parts))].append(_dot(trial, layers))
    cliffs = {
        bad
        for cliff in profile.cliffs
        if (bad := read(cliff.first_bad)) is not None
        if not cliff.last_good or read(cliff.last_good) != bad
    }
    if not dots or (len({dot.x for each in dots.values() for dot in each}) < 2 and not cliffs):
        return None
    return _plot(profile, f"Speed against {what}", f"{what} ({flag})", _series(dots), cliffs)


def _expert_layers(placement: Placement) -> int | None:
    return placement.cpu_moe_layers


def _plottable(profile: Profile) -> list[Trial]:
    """Those with a speed to compare with the search's, and those that failed."""
    return [
        trial
        for trial in profile.trials
        if trial.outcome not in _RAN or (trial.speed and trial.step in (*SEARCHED, Step.PROBE))
    ]


def _drafter_names(config: Config) -> str:
    return " + ".join(drafter.name for drafter in config.drafters) or "no drafter"


def _dot(trial: Trial, x: float) -> Dot:
    speed = trial.speed.tokens_per_second if trial.speed else 0
    if trial.outcome not in _RAN:
        return Dot(x, speed, f"Trial {trial.number}: {trial.outcome.replace('_', ' ')}", "cross")
    is_whole = trial.outcome is Outcome.OK and not trial.excluded
    return Dot(
        x, speed, f"Trial {trial.number}: {rate(speed)} tok/s", "solid" if is_whole else "hollow"
    )


def _series(dots: dict[str, list[Dot]]) -> list[Series]:
    """Past the number of colours, the smallest groups share one."""
    names = sorted(dots, key=lambda name: -len(dots[name]))
    named = names if len(names) <= _MOST_SERIES else names[: _MOST_SERIES - 1]
    series = [Series(name, dots[name], _best_at_each(dots[name])) for name in named]
    rest = [dot for name in names[len(named) :] for dot in dots[name]]
    return [*series, Series("others", rest)] if rest else series


def _best_at_each(dots: Iterable[Dot]) -> list[Dot]:
    ran = sorted((dot for dot in dots if dot.shape != "cross"), key=lambda dot: (dot.x, dot.y))
    return list({dot.x: dot for dot in ran}.values())


def _plot(
    profile: Profile, title: str, across: str, series: Sequence[Series], cliffs: Iterable[int] = ()
) -> Plot:
    trial = searched_trial(profile, profile.baseline.config)
    baseline = trial.speed.tokens_per_second if trial and trial.speed else None
    dots = [dot for each in series for dot in (*each.dots, *each.line)]
    x = whole_axis(across, [*(dot.x for dot in dots), *cliffs])
    y = speed_axis([baseline or 0, *(dot.y for dot in dots)])
    return Plot(title, x, y, series, baseline, sorted(cliffs))
