"""Shows a profile: the verdict, the command, why things won or lost, and the Pareto front."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tuner.cli.console import SPEED_HEADINGS, figure_table, literal, say
from tuner.cli.front import show_front
from tuner.core.profile import Confirmation, Profile, Verdict
from tuner.core.units import count, duration
from tuner.core.wording import (
    BLIND_SPOT,
    depth_table,
    describe_contexts,
    describe_proof,
    describe_race,
    rate,
    speed_cells,
)
from tuner.export.compose import is_a_service, service_lines
from tuner.export.shell import shell_command, words_for

_USUAL_DEPTHS = 3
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
    if race := profile.first_race or profile.confirmation:
        _show_confirmation(
            console, race, "your first command" if profile.first_race else "baseline"
        )
    _show_depths(console, profile)
    _show_command(console, profile)
    _show_edges(console, profile)
    show_reasons(console, profile)
    show_front(console, profile)
    took = f"{count(len(profile.trials), 'launch')} in {duration(profile.elapsed_seconds)}"
    say(console, f"Profile {profile.name}: {took}.", "dim")


def _show_confirmation(console: Console, confirmation: Confirmation, rival: str) -> None:
    console.print()
    say(console, f"{describe_race(confirmation)}:")
    table = figure_table(console, "config", "seconds\na request", *SPEED_HEADINGS)
    for label, speed in (
        (rival, confirmation.baseline_speed),
        (confirmation.finalist.label, confirmation.finalist_speed),
    ):
        table.add_row(literal(label), f"{speed.seconds_per_request:.2f}", *speed_cells(speed))
    console.print(table)
    if gains := confirmation.categories:
        parts = (f"{g.category} {g.speedup:.2f} ({count(g.requests, 'request')})" for g in gains)
        say(console, f"Gain by category: {', '.join(parts)}.")
    if differed := confirmation.replies_differed:
        say(console, f"The text differed from the baseline's in {differed} of those requests.")


def _show_depths(console: Console, profile: Profile) -> None:
    headings, *rows = depth_table(profile)
    if rows:
        console.print()
        say(console, "Speed by depth:", "bold")
        table = figure_table(console, *("\n".join(each.rsplit(" ", 1)) for each in headings))
        for row in rows:
            table.add_row(*row)
        console.print(table)
    if 0 < len(profile.depths) < _USUAL_DEPTHS:
        say(console, "There was no time, or no room in the context, to time more depths.", "dim")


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
    command = profile.recommended
    for line in service_lines(command) if is_a_service(command) else [shell_command(command)]:
        say(console, line)


def _show_edges(console: Console, profile: Profile) -> None:
    console.print()
    if tokens := profile.scenario.context_tokens:
        say(console, f"Context: {tokens} tokens for a request and its reply.")
    if depth := profile.scenario.depth_tokens:
        say(console, f"Depth: it held {depth} tokens before each request that was timed.")
    if profile.contexts:
        say(console, describe_contexts(profile))
    say(
        console,
        describe_proof(profile),
        "" if profile.proof and profile.proof.is_full else "yellow",
    )
    for cliff in profile.cliffs:
        console.print(
            Text("Cliff:", "bold"), literal(cliff.description), soft_wrap=not console.is_terminal
        )


def show_reasons(console: Console, profile: Profile) -> None:
    if profile.findings:
        console.print()
        say(console, "What each change gave:", "bold")
    for finding in profile.findings:
        mark, style = ("+", "green") if finding.won else ("-", "")
        _show_item(console, mark, finding.what, finding.why, style)
    if profile.trade_offs:
        console.print()
        say(console, "Trade-offs, which are never recommended:", "bold")
    for each in profile.trade_offs:
        _show_item(
            console, "-", f"{each.config.label}, {rate(each.tokens_per_second)} tok/s", each.why
        )
    scores = [each.quality for each in profile.quants] + [t.quality for t in profile.trade_offs]
    if profile.quality or any(scores):
        say(console, BLIND_SPOT, "dim")


def _show_item(console: Console, mark: str, what: str, why: str, style: str = "") -> None:
    lead, text = literal(f"  {mark} ", style), literal(f"{what}: ", style) + literal(why)
    hanging = Table.grid()
    hanging.add_column(no_wrap=True)
    hanging.add_column(overflow="fold")
    hanging.add_row(lead, text)
    console.print(
        hanging if console.is_terminal else lead + text, soft_wrap=not console.is_terminal
    )
