"""The `spectune` command. Heavy imports wait until a command needs them."""

import importlib
import pkgutil
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from tuner.cli import commands, tune
from tuner.cli.statuses import BAD_INPUT, FAILED, INTERRUPTED
from tuner.core.errors import InputError, SpectuneError

app = App(
    name="spectune",
    usage="Usage: spectune [MODEL] [OPTIONS] [-- LLAMA-SERVER FLAGS]\n       spectune COMMAND",
    help="Find the fastest llama-server command for your model, your machine and your prompts.",
    default_parameter=Parameter(negative=()),
    version_flags=(),
    help_format="plaintext",
)

app.default(tune.command)
for _module in pkgutil.iter_modules(commands.__path__):
    app.command(
        importlib.import_module(f"{commands.__name__}.{_module.name}").command, name=_module.name
    )


def run_command(words: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    split = words.index("--") if "--" in words else len(words)
    try:
        command, bound, unparsed = app.parse_args(
            list(words[:split]), print_error=False, exit_on_error=False
        )
        extra = {"pinned": tuple(words[split + 1 :])} if "pinned" in unparsed else {}
        return int(command(*bound.args, **bound.kwargs, **extra) or 0)
    except CycloptsError as error:
        advice = "See `spectune --help`; llama-server's own flags go after `--`."
        return _fail(f"{error} {advice}", BAD_INPUT)
    except SpectuneError as error:
        return _fail(str(error), BAD_INPUT if isinstance(error, InputError) else FAILED)
    except KeyboardInterrupt:
        return _fail("Interrupted before anything was measured.", INTERRUPTED)


def _fail(message: str, status: int) -> int:
    from tuner.cli.console import open_console, say

    console = open_console(stderr=True)
    for line in f"spectune: {message}".split("\n"):
        say(console, line, "red")
    return status


def main() -> NoReturn:
    # A request to stop, or a closed terminal, is treated like Ctrl-C: the best so far is saved.
    for stop in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(stop) is not signal.SIG_IGN:  # as under nohup
            signal.signal(stop, signal.default_int_handler)
    sys.exit(run_command(sys.argv[1:]))
