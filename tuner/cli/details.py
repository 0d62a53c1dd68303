"""What `spectune show` adds to a tune's result: the evidence, what lost, and the Pareto front."""

from rich.console import Console

from tuner.cli.console import figure_table, hanging, literal, say
from tuner.cli.front import show_front
from tuner.core.profile import Profile
from tuner.core.units import count, duration
from tuner.core.wording import BLIND_SPOT, depth_table, describe_proof
from tuner.export.shell import words_for
from tuner.report import summary

_USUAL_DEPTHS = 3


def show_details(console: Console, profile: Profile) -> None:
    took = f"{count(len(profile.trials), 'launch')} in {duration(profile.elapsed_seconds)}"
    say(console, f"Profile {profile.name}: {took}, on {profile.provenance.build_name}.", "bold")
    say(console, summary.evidence(profile))
    race = profile.first_race or profile.confirmation
    if race and (gains := race.categories):
        parts = (f"{g.category} {g.speedup:.2f}x ({count(g.requests, 'request')})" for g in gains)
        say(console, f"Gain by kind of prompt: {', '.join(parts)}.")
    say(console, describe_proof(profile))
    _show_flags(console, profile)
    _show_depths(console, profile)
    _show_losers(console, profile)
    show_front(console, profile)


def _show_flags(console: Console, profile: Profile) -> None:
    shell, changes = profile.recommended.shell, profile.changes
    if profile.recommended.config != profile.baseline.config:
        for verb, flags in (("removed", changes.removed), ("added", changes.added)):
            if flags:
                say(console, f"Flags {verb}: {' '.join(words_for(shell, each) for each in flags)}")


def _show_depths(console: Console, profile: Profile) -> None:
    headings, *rows = depth_table(profile)
    if rows:
        console.print()
        say(
            console,
            "Speed by the tokens already in the context, from one request at each depth:",
            "bold",
        )
        table = figure_table(console, *headings)
        for row in rows:
            table.add_row(*row)
        console.print(table)
    if 0 < len(profile.depths) < _USUAL_DEPTHS:
        say(console, "There was no time, or no room in the context, to time more depths.", "dim")


def _show_losers(console: Console, profile: Profile) -> None:
    lists = {
        "Where the VRAM runs out:": [("Cliff", cliff.description) for cliff in profile.cliffs],
        "What else was considered:": [(f.what, f.why) for f in profile.findings if not f.won],
        "Refused for their quality:": [(t.config.label, t.why) for t in profile.trade_offs],
    }
    for heading, items in lists.items():
        if items:
            console.print()
            say(console, heading, "bold")
        for what, why in items:
            _show_item(console, what, why)
    scores = [each.quality for each in profile.quants] + [t.quality for t in profile.trade_offs]
    if profile.quality or any(scores):
        say(console, BLIND_SPOT, "dim")


def _show_item(console: Console, what: str, why: str) -> None:
    lead, text = literal("  - "), literal(f"{what}: {why}")
    is_wrapped = console.is_terminal
    console.print(hanging(lead, text) if is_wrapped else lead + text, soft_wrap=not is_wrapped)
