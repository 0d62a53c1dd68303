"""Shows the saved profiles, and what is kept about one of them."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from rich.console import Console

from tuner.cli.console import figure_table, literal, say
from tuner.core.profile import Profile
from tuner.core.wording import UNKNOWN, rate
from tuner.export.picks import recommended_speed
from tuner.export.shell import own_words
from tuner.store.exports import Recipe

_HEADINGS = ("tuned", "build", "verdict", "speed-up", "generation tok/s", "config")
_TEXT = ("name", "build", "verdict")


def show_profiles(console: Console, profiles: Sequence[Profile]) -> None:
    _show_table(console, "name", [(profile.name, profile) for profile in profiles])


def show_history(console: Console, history: Sequence[Profile]) -> None:
    console.print()
    say(console, "History by build, oldest first", "bold")
    _show_table(console, "", [(str(place), old) for place, old in enumerate(history, 1)])
    for place, profile in enumerate(history, 1):
        drift = retune.drift if (retune := profile.provenance.retune) else None
        if drift and drift.is_slowdown:
            before, now = rate(drift.tokens_per_second_before), rate(drift.tokens_per_second_now)
            text = f"Slowdown at {place}: the previous answer fell from {before} to {now} tok/s."
            say(console, text, "yellow")


def show_exports(console: Console, exports: Sequence[tuple[Path, Recipe]]) -> None:
    console.print()
    say(console, "Exports that a retune refreshes:", "bold")
    for path, recipe in exports:
        pick = f", --pick {recipe.pick}" if recipe.pick else ""
        say(console, f"  {path} ({recipe.target}{pick})")


def show_dashboard(console: Console, study: str | None, url: str) -> None:
    console.print()
    say(console, f"To browse the study {study} (pip install optuna-dashboard):", "bold")
    say(console, "optuna-dashboard " + own_words(url))


def _show_table(console: Console, heading: str, rows: Sequence[tuple[str, Profile]]) -> None:
    table = figure_table(console, heading, *_HEADINGS)
    for column in table.columns:
        if column.header in _TEXT:
            column.justify, column.no_wrap, column.overflow = "left", False, "fold"
    for label, profile in rows:
        speed = recommended_speed(profile)
        cells = (
            label,
            _day(profile.created),
            profile.provenance.build_name,
            profile.verdict,
            _speedup(profile),
            rate(speed.generation_tokens_per_second if speed else None),
            profile.recommended.config.label,
        )
        table.add_row(*map(literal, cells))
    console.print(table)


def _speedup(profile: Profile) -> str:
    return f"{profile.gain.estimate:.2f}x" if profile.gain else UNKNOWN


def _day(created: str) -> str:
    try:
        return datetime.fromisoformat(created).astimezone().date().isoformat()
    except (ValueError, OverflowError):
        return UNKNOWN
