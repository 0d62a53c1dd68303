"""`spectune doctor`."""

from tuner.cli.statuses import FAILED

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "bold red"}


def command(*, server: str | None = None) -> int:
    """Check the server, the devices and the environment, and say how to fix what is wrong.

    Parameters
    ----------
    server
        The llama-server program to check. Default: the one that a tune would use.
    """
    from tuner.cli.console import literal, open_console, say
    from tuner.core.units import count
    from tuner.diagnosing import Level, diagnose

    console, levels = open_console(), []
    for check in diagnose(server):
        level = literal(f"{check.level:<7}", _COLOURS[check.level])
        topic = literal(f"{check.topic:<9}", "bold")
        console.print(level, topic, literal(check.text), soft_wrap=True)
        if check.fix:
            say(console, f"{'':<8}{'Fix':<10}{check.fix}", "cyan")
        levels.append(check.level)
    problems, warnings = levels.count(Level.PROBLEM), levels.count(Level.WARNING)
    console.print()
    if problems:
        say(console, f"Not ready to tune: {count(problems, 'problem')} to fix first.", "bold")
        return FAILED
    caveat = f", with {count(warnings, 'warning')}" if warnings else ""
    say(console, f"Ready to tune{caveat}.", "bold")
    return 0
