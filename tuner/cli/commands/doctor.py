"""`spectune doctor`."""

import textwrap

from tuner.cli.outlet import FAILED

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "bold red"}
_LEAST_WIDTH = 30


def command(*, server: str | None = None) -> int:
    """Check the server, the devices and the environment, and say how to fix what is wrong.

    Parameters
    ----------
    server
        The llama-server program to check. Default: the one that a tune would use.
    """
    from rich.text import Text

    from tuner.cli.console import literal, open_console, say
    from tuner.core.units import count
    from tuner.run.doctor import Level, diagnose

    console, levels = open_console(), []

    def show(heading: Text, text: str) -> None:
        """Print `text` beside `heading`, wrapped only between words so a path can be copied."""
        width = max(console.width - len(heading), _LEAST_WIDTH)
        for line in textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False):
            console.print(Text.assemble(heading, literal(line)), soft_wrap=True)
            heading = literal(" " * len(heading))

    for check in diagnose(server):
        level = literal(f"{check.level:<7}", _COLOURS[check.level])
        show(Text.assemble(level, literal(f" {check.topic:<10}", "bold")), check.text)
        if check.fix:
            show(literal(f"{'':<8}{'Fix':<10}", "cyan"), check.fix)
        levels.append(check.level)
    problems, warnings = levels.count(Level.PROBLEM), levels.count(Level.WARNING)
    console.print()
    if problems:
        say(console, f"Not ready to tune: {count(problems, 'problem')} to fix first.", "bold")
        return FAILED
    caveat = f", with {count(warnings, 'warning')}" if warnings else ""
    say(console, f"Ready to tune{caveat}.", "bold")
    return 0
