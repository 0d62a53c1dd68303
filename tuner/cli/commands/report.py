"""`spectune report`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tuner.cli.parameters import Switch


def command(
    profile: str | None = None,
    /,
    *,
    to: Literal["html", "markdown"] | None = None,
    output: Path | None = None,
    force: Switch = False,
) -> int:
    """Write a saved answer as a web page with plots, or as a short table for a forum.

    Parameters
    ----------
    profile
        A profile's name or file. Default: the latest.
    to
        The format. Default: html, unless --output ends in .md.
    output
        The file to write. Default: stdout, or NAME.html where a page would go to the terminal.
    force
        Replace a file that holds something else, and keep a backup of it.
    """
    from tuner.cli.console import open_console, say, warn
    from tuner.cli.outlet import write_result
    from tuner.export.files import write_output
    from tuner.export.targets import vet
    from tuner.report.markdown import markdown_report
    from tuner.report.page import html_report
    from tuner.store.profiles import load_history, load_profile

    loaded = load_profile(profile)
    for shown in (loaded.recommended, loaded.baseline):
        vet(replace(loaded, recommended=shown))
    if to == "markdown" or (to is None and output and output.suffix.lower() == ".md"):
        text = markdown_report(loaded)
    else:
        history = load_history(loaded.name, lambda why: warn([why]))
        text = html_report(loaded, history)
        if output is None and sys.stdout and sys.stdout.isatty():
            output = Path(f"{loaded.name}.html")
    if output is None:
        write_result(text)
        return 0
    warn(write_output(output, text, force=force))
    say(open_console(stderr=True), f"Wrote {output.expanduser().absolute()}")
    return 0
