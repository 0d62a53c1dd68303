"""Shows a profile: the verdict, the command, and the Pareto front."""

from rich.console import Console
from rich.text import Text

from tuner.cli.console import literal, say
from tuner.cli.figures import SPEED_HEADINGS, figure_table
from tuner.cli.front import show_front
from tuner.cli.reasons import show_reasons
from tuner.core.profile import Confirmation, Profile, Verdict
from tuner.core.units import count, duration
from tuner.core.wording import describe_proof, describe_race, speed_cells
from tuner.export.shell import shell_command, words_for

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
    for trial in profile.trials:
        if trial.log and trial.reason and trial.reason in profile.reason:
            say(console, f"The server's own words are in {trial.log}")
            break
    if profile.confirmation:
        _show_confirmation(console, profile.confirmation)
    _show_command(console, profile)
    _show_edges(console, profile)
    show_reasons(console, profile)
    show_front(console, profile)
    took = f"{count(len(profile.trials), 'launch')} in {duration(profile.elapsed_seconds)}"
    say(console, f"Profile {profile.name}: {took}.", "dim")


def _show_confirmation(console: Console, confirmation: Confirmation) -> None:
    console.print()
    say(console, f"{describe_race(confirmation)}:")
    table = figure_table(console, "config", "seconds\na request", *SPEED_HEADINGS)
    for label, speed in (
        ("baseline", confirmation.baseline_speed),
        (confirmation.finalist.label, confirmation.finalist_speed),
    ):
        table.add_row(literal(label), f"{speed.seconds_per_request:.2f}", *speed_cells(speed))
    console.print(table)
    if gains := confirmation.categories:
        parts = (f"{g.category} {g.speedup:.2f} ({count(g.requests, 'request')})" for g in gains)
        say(console, f"Gain by category: {', '.join(parts)}.")
    if differed := confirmation.replies_differed:
        say(console, f"The text differed from the baseline's in {differed} of those requests.")


def _show_command(console: Console, profile: Profile) -> None:
    console.print()
    if profile.changes.removed or profile.changes.added:
        shell = profile.recommended.shell
        say(console, "Changes:", "bold")
        for words in profile.changes.removed:
            say(console, f"  - {words_for(shell, words)}", "red")
        for words in profile.changes.added:
            say(console, f"  + {words_for(shell, words)}", "green")
        console.print()
    is_unconfirmed = profile.verdict is Verdict.UNCONFIRMED
    say(console, "Command (unconfirmed):" if is_unconfirmed else "Command:", "bold")
    say(console, shell_command(profile.recommended))


def _show_edges(console: Console, profile: Profile) -> None:
    console.print()
    if tokens := profile.scenario.context_tokens:
        say(console, f"Context: {tokens} tokens for a request and its reply.")
    say(
        console,
        describe_proof(profile),
        "" if profile.proof and profile.proof.is_full else "yellow",
    )
    for cliff in profile.cliffs:
        console.print(
            Text("Cliff:", "bold"), literal(cliff.description), soft_wrap=not console.is_terminal
        )
