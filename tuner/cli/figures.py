"""How speeds and sizes are written in tables and lines."""

from rich import box
from rich.console import Console
from rich.table import Table

from tuner.core.profile import Speed
from tuner.core.units import MIB

UNKNOWN = "-"
SPEED_HEADINGS = ("overall\ntok/s", "prefill\ntok/s", "generate\ntok/s", "drafts\nkept")


def rate(tokens_per_second: float | None) -> str:
    if tokens_per_second is None:
        return UNKNOWN
    return f"{tokens_per_second:.{0 if tokens_per_second >= 100 else 1}f}"


def mebibytes(size_bytes: int | None) -> str:
    return UNKNOWN if size_bytes is None else f"{size_bytes / MIB:.0f}"


def speed_cells(speed: Speed | None) -> tuple[str, ...]:
    """One cell for each of SPEED_HEADINGS."""
    if speed is None:
        return (UNKNOWN,) * len(SPEED_HEADINGS)
    return (
        rate(speed.tokens_per_second),
        rate(speed.prefill_tokens_per_second),
        rate(speed.generation_tokens_per_second),
        UNKNOWN if speed.acceptance is None else f"{speed.acceptance:.0%}",
    )


def figure_table(console: Console, *headings: str) -> Table:
    """The column headed "config" holds text; the others hold figures."""
    table = Table(
        box=box.SIMPLE_HEAD if console.is_terminal else None,
        show_edge=False,
        pad_edge=False,
        padding=(0, 0 if console.is_terminal and console.width < 100 else 1),
    )
    for heading in headings:
        if heading == "config":
            table.add_column(heading, overflow="fold")
        else:
            table.add_column(heading, justify="right", no_wrap=True)
    return table
