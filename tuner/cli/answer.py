"""Shows a profile: the verdict, the command, and the Pareto front."""

from rich.console import Console
from rich.text import Text

from tuner.cli.console import literal, say
from tuner.cli.figures import SPEED_HEADINGS, figure_table, mebibytes, speed_cells
from tuner.cli.plot import Mark, scatter
from tuner.core.measurement import Outcome
from tuner.core.profile import Confirmation, Profile, Step, Verdict
from tuner.core.units import count, duration
from tuner.export.shell import shell_command, shell_words

_COLOURS = {
    Verdict.FASTER: "green",
    Verdict.KEEP: "cyan",
    Verdict.FIXED: "green",
    Verdict.UNCONFIRMED: "yellow",
}


def show_answer(console: Console, profile: Profile) -> None:
    console.print()
    verdict = Text(f"Verdict: {profile.verdict}.", f"bold {_COLOURS[profile.verdict]}")
    console.print(verdict, literal(profile.reason), soft_wrap=not console.is_terminal)
    if profile.confirmation:
        _show_confirmation(console, profile.confirmation)
    _show_command(console, profile)
    _show_front(console, profile)
    took = f"{count(len(profile.trials), 'launch')} in {duration(profile.elapsed_seconds)}"
    say(console, f"Profile {profile.name}: {took}.", "dim")


def _show_confirmation(console: Console, confirmation: Confirmation) -> None:
    console.print()
    say(
        console,
        f"From {confirmation.pairs} fresh pairs of launches on "
        f"{count(confirmation.requests, 'request')}, with {confirmation.launch_noise:.1%} "
        "launch noise:",
    )
    table = figure_table(console, "config", "seconds\na request", *SPEED_HEADINGS)
    for label, speed in (
        ("baseline", confirmation.baseline_speed),
        (confirmation.finalist.label, confirmation.finalist_speed),
    ):
        table.add_row(literal(label), f"{speed.seconds_per_request:.2f}", *speed_cells(speed))
    console.print(table)
    if differed := confirmation.replies_differed:
        say(console, f"The text differed from the baseline's in {differed} of those requests.")


def _show_command(console: Console, profile: Profile) -> None:
    console.print()
    if profile.changes.removed or profile.changes.added:
        say(console, "Changes:", "bold")
        for words in profile.changes.removed:
            say(console, f"  - {shell_words(words)}", "red")
        for words in profile.changes.added:
            say(console, f"  + {shell_words(words)}", "green")
        console.print()
    is_unconfirmed = profile.verdict is Verdict.UNCONFIRMED
    say(console, "Command (unconfirmed):" if is_unconfirmed else "Command:", "bold")
    say(console, shell_command(profile.recommended))


def _show_front(console: Console, profile: Profile) -> None:
    trials = {trial.number: trial for trial in profile.trials}
    console.print()
    say(console, "Pareto front of speed against RAM", "bold")
    say(console, "One launch each, on the search's requests; * is the recommended config.", "dim")
    table = figure_table(console, "#", "config", *SPEED_HEADINGS, "RAM\nMiB")
    for point in profile.pareto:
        trial = trials[point.trial]
        star = "*" if point.config == profile.recommended.config else ""
        label = f"{'baseline: ' if trial.step is Step.BASELINE else ''}{point.config.label}"
        table.add_row(
            f"{star}{trial.number}",
            literal(label),
            *speed_cells(trial.speed),
            mebibytes(point.ram_bytes),
        )
    console.print(table)
    on_front = {point.trial for point in profile.pareto}
    marks = [
        Mark(t.ram_bytes / 2**20, t.speed.tokens_per_second, t.number, t.number in on_front)
        for t in profile.trials
        if t.step is not Step.CONFIRM and t.outcome is Outcome.OK and t.speed and t.ram_bytes
    ]
    if marks:
        console.print()
        console.print(scatter(marks, min(console.width, 72), "tok/s", "MiB"))
