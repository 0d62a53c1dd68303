"""Shows a profile's Pareto front."""

from rich.console import Console

from tuner.cli.console import SPEED_HEADINGS, figure_table, literal, say
from tuner.cli.plot import Mark, scatter
from tuner.core.measurement import Outcome
from tuner.core.profile import Profile, Step
from tuner.core.units import MIB
from tuner.core.wording import mebibytes, memory_name, memory_of, speed_cells
from tuner.export.shell import shell_words


def show_front(console: Console, profile: Profile) -> None:
    trials = {trial.number: trial for trial in profile.trials}
    memory = memory_name(profile)
    console.print()
    say(console, f"Pareto front of speed against {memory}", "bold")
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
        Mark(size / MIB, trial.speed.tokens_per_second, places.get(trial.number))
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
