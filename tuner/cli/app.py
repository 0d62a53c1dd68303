"""The `spectune` command. Nothing heavy is imported until it is known to be needed."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from tuner import system
from tuner.cli.commands import command_names
from tuner.cli.outlet import BAD_INPUT, FAILED, INTERRUPTED, write_result
from tuner.core.errors import InputError, SpectuneError

_CLOSED_PIPE = 141  # what a shell reports for a program that SIGPIPE ended


def run_command(words: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    try:
        return _dispatch(list(words))
    except SpectuneError as error:
        return _fail(str(error), BAD_INPUT if isinstance(error, InputError) else FAILED)
    except BrokenPipeError:  # a reader such as `head` has had enough
        return _CLOSED_PIPE
    except KeyboardInterrupt:
        return _fail("Interrupted before there was a result.", INTERRUPTED)


def _dispatch(words: list[str]) -> int:
    if words[:1] == ["help"]:
        words = [*words[1:2], "--help"]
    split = words.index("--") if "--" in words else len(words)
    ours, pinned = words[:split], words[split + 1 :]
    name = ours[0] if ours and ours[0] in command_names() else None
    if name is None and {"--help", "-h"} & set(ours):
        # cyclopts made this page. Importing it would take longer than all the rest.
        write_result(Path(__file__).with_name("help.txt").read_text("utf-8"))
        return 0
    if name is None and "--version" in ours:
        from tuner.core.version import spectune_version

        write_result(f"spectune {spectune_version()}\n")
        return 0

    from tuner.cli.parsing import parse

    return int(parse(name, ours, pinned)() or 0)


def _fail(message: str, status: int) -> int:
    from tuner.cli.console import open_console, say

    console = open_console(stderr=True)
    for line in f"spectune: {message}".split("\n"):
        say(console, line, "red")
    return status


def main() -> NoReturn:
    system.stop_as_on_ctrl_c()  # so that the best so far is saved
    sys.exit(run_command(sys.argv[1:]))
