"""Chooses what each plot of a run shows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from tuner.core.config import Config, Placement
from tuner.core.goal import Goal
from tuner.core.measurement import Outcome
from tuner.core.profile import Profile, Speed, Step, Trial
from tuner.core.units import MIB
from tuner.core.wording import OUTCOMES, memory_name, memory_of, rate
from tuner.report.plot import Dot, Level, Plot, Series, speed_axis, whole_axis
from tuner.report.summary import file_name, searched_trial

_MOST_SERIES = 6  # the style sheet has this many colours


def front_plot(profile: Profile) -> Plot | None:
    """Plot speed against memory, with a line through the Pareto front.

    None if the front has only one point, or if a point's memory was not measured.
    """
    dots = {
        trial.number: _dot(trial, memory / MIB, profile.goal)
        for trial in profile.trials
        if trial.step.is_ranked and trial.outcome is Outcome.OK and not trial.excluded
        if (memory := memory_of(profile, trial)) is not None
    }
    front = [dots.pop(point.trial) for point in profile.pareto if point.trial in dots]
    if len(front) < 2 or len(front) < len(profile.pareto):
        return None
    others = [replace(dot, shape="faint") for dot in dots.values()]
    name, series = memory_name(profile), [Series("", others, front)]
    plot = _plot(f"Speed against {name}", f"{name}, MiB", series, _baseline_level(profile))
    return replace(plot, choices=front)


def depth_plot(profile: Profile) -> Plot | None:
    def series(name: str, speeds: Iterable[Speed | None]) -> Series:
        rates = [speed.rate_for(profile.goal) if speed else 0 for speed in speeds]
        dots = [
            Dot(depth.tokens, speed, f"{depth.tokens} tokens: {rate(speed)} tok/s")
            for depth, speed in zip(profile.depths, rates, strict=True)
            if speed
        ]
        return Series(name, dots, dots)

    lines = [series("recommended", (depth.recommended for depth in profile.depths))]
    if profile.recommended != profile.baseline:
        lines.append(series("baseline", (depth.baseline for depth in profile.depths)))
    if len(lines[0].dots) < 2:
        return None
    return _plot("Speed by depth", "tokens in the context", [s for s in lines if s.dots], None)


def layer_plots(profile: Profile) -> list[Plot]:
    """Plot speed against `-ngl` and against `-ncmoe`, where the search varied them.

    Each model file gets its own plots, since each runs out of VRAM at a different point.
    """
    plots = [
        _layer_plot(profile, model, what, flag, read)
        for model in _files(profile)
        for what, flag, read in (
            ("GPU layers", "-ngl", attrgetter("gpu_layers")),
            ("layers with experts in RAM", "-ncmoe", attrgetter("cpu_moe_layers")),
        )
    ]
    return [plot for plot in plots if plot]


def draft_plots(profile: Profile) -> list[Plot]:
    """Plot speed against draft length for each drafter and model file, on a shared scale."""
    groups: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    for trial in _plottable(profile):
        if trial.config.drafters and trial.step not in (Step.PLACEMENT, Step.PROBE):
            groups[trial.config.model, _drafter_names(trial.config)].append(trial)
    plots = [plot for trials in groups.values() for plot in _draft_plots(profile, trials)]
    tallest = max((plot.y for plot in plots), key=lambda axis: axis.high, default=None)
    return [replace(plot, y=tallest or plot.y) for plot in plots]


def _draft_plots(profile: Profile, trials: Sequence[Trial]) -> Iterator[Plot]:
    """Yield a plot for each drafter of these trials whose draft length was varied."""
    config = trials[0].config
    lengths = {
        drafter.name: [
            _dot(trial, length, profile.goal)
            for trial in trials
            if (length := trial.config.drafters[place].n_max) is not None
        ]
        for place, drafter in enumerate(config.drafters)
    }
    varied = [name for name, dots in lengths.items() if len({dot.x for dot in dots}) > 1]
    title = _drafter_names(config) + _on(profile, config.model)
    for name in varied:
        across = "draft length, tokens" if len(lengths) == 1 else f"draft length of {name}"
        series = [Series("", lengths[name], _best_at_each(lengths[name]))]
        yield _plot(title, across, series, _plain_level(profile, config.model))


def _layer_plot(
    profile: Profile, model: str, what: str, flag: str, read: Callable[[Placement], int | None]
) -> Plot | None:
    dots: dict[str, list[Dot]] = defaultdict(list)
    names: dict[str | None, str] = {}  # each series' name, keyed by `Cliff.drafter`
    for trial in _plottable(profile):
        config, placement = trial.config, trial.config.placement
        if config.model == model and placement and (layers := read(placement)) is not None:
            name = ", ".join(filter(None, (_drafter_names(config), config.runtime.label)))
            dots[name].append(_dot(trial, layers, profile.goal))
            names.setdefault(config.drafter_label if config.drafters else None, name)
    cliffs: dict[str, list[int]] = defaultdict(list)
    for cliff in profile.cliffs:
        bad, good = read(cliff.first_bad), cliff.last_good and read(cliff.last_good)
        if cliff.model == model and cliff.drafter in names and bad is not None and bad != good:
            cliffs[names[cliff.drafter]].append(bad)
    if len({dot.x for each in dots.values() for dot in each}) < 2:
        return None
    title = f"Speed against {what}{_on(profile, model)}"
    return _plot(title, f"{what} ({flag})", _series(dots, cliffs), _baseline_level(profile))


def _files(profile: Profile) -> dict[str, str]:
    """What to call each file that was launched, the recommended one first."""
    configs = (profile.recommended.config, *(trial.config for trial in profile.trials))
    return {config.model: config.quant or file_name(config.model) for config in configs}


def _on(profile: Profile, model: str) -> str:
    files = _files(profile)
    return f", on {files[model]}" if len(files) > 1 else ""


def _baseline_level(profile: Profile) -> Level | None:
    trial = searched_trial(profile, profile.baseline.config)
    return Level("baseline", trial.speed.rate_for(profile.goal)) if trial and trial.speed else None


def _plain_level(profile: Profile, model: str) -> Level | None:
    """The model file's best speed without a drafter, as a line to compare with.

    It is for the same file, so that a quant's gain is not credited to the drafter.
    """
    speeds = [
        trial.speed.rate_for(profile.goal)
        for trial in profile.trials
        if trial.step.is_ranked and trial.outcome is Outcome.OK and trial.speed
        if trial.config.model == model and not trial.config.drafters
    ]
    if speeds:
        return Level("no drafter", max(speeds))
    return _baseline_level(profile) if model == profile.baseline.config.model else None


def _plottable(profile: Profile) -> list[Trial]:
    """The trials that failed, and those whose speed can be compared with the search's."""
    return [
        trial
        for trial in profile.trials
        if trial.outcome.is_failure
        or (trial.speed and (trial.step.is_ranked or trial.step is Step.PROBE))
    ]


def _drafter_names(config: Config) -> str:
    return " + ".join(drafter.name for drafter in config.drafters) or "no drafter"


def _dot(trial: Trial, x: float, goal: Goal) -> Dot:
    speed = trial.speed.rate_for(goal) if trial.speed else 0
    if trial.outcome.is_failure:
        return Dot(x, speed, f"Trial {trial.number}: {OUTCOMES[trial.outcome]}", "cross")
    is_whole = trial.outcome is Outcome.OK and not trial.excluded
    return Dot(
        x, speed, f"Trial {trial.number}: {rate(speed)} tok/s", "solid" if is_whole else "hollow"
    )


def _series(dots: dict[str, list[Dot]], cliffs: dict[str, list[int]]) -> list[Series]:
    """Make a series of each group of dots. If colours run out, the smallest groups share one."""
    names = sorted(dots, key=lambda name: (name not in cliffs, -len(dots[name])))
    series = [Series(n, dots[n], _best_at_each(dots[n]), cliffs.get(n, ())) for n in names]
    if len(series) <= _MOST_SERIES:
        return series
    named, rest = series[: _MOST_SERIES - 1], series[_MOST_SERIES - 1 :]
    their_dots = [dot for each in rest for dot in each.dots]
    return [*named, Series("others", their_dots, (), [x for each in rest for x in each.cliffs])]


def _best_at_each(dots: Iterable[Dot]) -> list[Dot]:
    ran = sorted((dot for dot in dots if dot.shape != "cross"), key=lambda dot: (dot.x, dot.y))
    return list({dot.x: dot for dot in ran}.values())


def _plot(title: str, across: str, series: Sequence[Series], level: Level | None) -> Plot:
    dots = [dot for each in series for dot in (*each.dots, *each.line)]
    x = whole_axis(across, [*(dot.x for dot in dots), *(x for s in series for x in s.cliffs)])
    y = speed_axis([level.y if level else 0, *(dot.y for dot in dots)])
    return Plot(title, x, y, series, level)
