"""How speeds and sizes are written in tables and lines."""

from rich import box
from rich.console import Console
from rich.table import Table

SPEED_HEADINGS = ("overall\ntok/s", "prefill\ntok/s", "generate\ntok/s", "drafts\nkept")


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
