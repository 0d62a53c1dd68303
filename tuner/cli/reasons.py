"""Shows why each drafter and quant won or lost, and what was refused for its quality."""

from rich.console import Console
from rich.table import Table

from tuner.cli.console import literal, say
from tuner.core.profile import Profile
from tuner.core.wording import BLIND_SPOT, rate


def show_reasons(console: Console, profile: Profile) -> None:
    if profile.findings:
        console.print()
        say(console, "Why, from one launch each:", "bold")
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
    if any(each.quality for each in profile.quants) or any(
        each.quality for each in profile.trade_offs
    ):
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
