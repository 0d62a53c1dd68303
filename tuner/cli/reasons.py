"""Shows why each drafter and quant won or lost, and what was refused for its quality."""

from rich.console import Console

from tuner.cli.console import literal, say
from tuner.core.profile import Profile
from tuner.core.wording import rate

_BLIND_SPOT = (
    "Divergence is an average over a short text, against your file. It cannot show rare errors, "
    "or a loss in long contexts or long reasoning."
)


def show_reasons(console: Console, profile: Profile) -> None:
    if profile.findings:
        console.print()
        say(console, "Why, from one launch each:", "bold")
    for finding in profile.findings:
        mark, style = ("+", "green") if finding.won else ("-", "")
        _show_item(console, f"{mark} {finding.what}", finding.why, style)
    if profile.trade_offs:
        console.print()
        say(console, "Trade-offs, which are never recommended:", "bold")
    for each in profile.trade_offs:
        _show_item(
            console, f"- {each.config.label}, {rate(each.tokens_per_second)} tok/s", each.why
        )
    if any(each.quality for each in profile.quants) or any(
        each.quality for each in profile.trade_offs
    ):
        say(console, _BLIND_SPOT, "dim")


def _show_item(console: Console, what: str, why: str, style: str = "") -> None:
    text = literal(f"  {what}: ", style) + literal(why)
    console.print(text, soft_wrap=not console.is_terminal)
