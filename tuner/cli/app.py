"""The `spectune` command. Heavy imports wait until a command needs them."""

import signal
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, NoReturn

from cyclopts import App, CycloptsError, Parameter

from tuner.core.errors import InputError, SpectuneError

if TYPE_CHECKING:
    from tuner.planning import Wishes

_FAILED, _BAD_INPUT, _INTERRUPTED = 1, 2, 130

app = App(
    name="spectune",
    usage="Usage: spectune [MODEL] [OPTIONS] [-- LLAMA-SERVER FLAGS]\n       spectune COMMAND",
    help="Find the fastest llama-server command for your model, your machine and your prompts.",
    default_parameter=Parameter(negative=()),
    version_flags=(),
    help_format="plaintext",
)

AsJson = Annotated[bool, Parameter(name="--json", show_default=False)]
Pinned = Annotated[Sequence[str], Parameter(parse=False)]


@app.default
def tune(
    model: str | None = None,
    /,
    *,
    workload: str | None = None,
    budget: str = "auto",
    server: str | None = None,
    from_command: Annotated[str | None, Parameter(name="--from", allow_leading_hyphen=True)] = None,
    ctx: int | None = None,
    concurrency: int = 1,
    vram_reserve: str | None = None,
    max_vram: str | None = None,
    before: str | None = None,
    after: str | None = None,
    space: str | None = None,
    name: str | None = None,
    seed: int = 0,
    storage: str | None = None,
    dry_run: Annotated[bool, Parameter(show_default=False)] = False,
    as_json: AsJson = False,
    pinned: Pinned = (),
) -> int:
    """Find the fastest llama-server command for your model, your machine and your prompts.

    Parameters
    ----------
    model
        The GGUF file to tune. --from may supply it instead.
    workload
        A JSON Lines file of your prompts, or code, chat or prose. Default: a mix of those.
    budget
        The most time to take, such as 90s or 10m; auto sizes it from the baseline.
    server
        The llama-server program, or a script that runs it. Default: the one on PATH.
    from_command
        The llama-server command that you run now, in quotes, or @FILE. It is the baseline.
    ctx
        Tokens of context for each request. Default: as in --from, else enough for the workload.
    concurrency
        How many requests are sent at once.
    vram_reserve
        VRAM to leave free on each GPU, such as 512M. Default: your --fit-target, else 3% and at
        least 256M.
    max_vram
        The most VRAM to use over all GPUs, such as 7.5G.
    before
        A shell command to run first, such as one that stops your own server.
    after
        A shell command to run at the end, however the run ends.
    space
        A TOML file of the drafters and ranges to search.
    name
        The name of the saved profile.
    seed
        Seeds the choice of requests, their sampling and the search.
    storage
        A database URL for the Optuna study. Default: SQLite in the state folder.
    dry_run
        Show the plan, and launch no model.
    as_json
        Print the result as one JSON document.
    """
    started = time.monotonic()
    from tuner.planning import Wishes, make_plan

    wishes = Wishes(
        model=model,
        workload=workload,
        budget=budget,
        server=server,
        from_command=from_command,
        ctx=ctx,
        concurrency=concurrency,
        space=space,
        pinned=pinned,
        name=name,
        seed=seed,
        storage=storage,
        vram_reserve=vram_reserve,
        max_vram=max_vram,
        before=before,
        after=after,
    )
    if not dry_run:
        return _run(wishes, started, as_json=as_json)

    from tuner.cli.console import open_console
    from tuner.cli.plan import show_plan
    from tuner.store.encoding import to_json

    plan = make_plan(wishes)
    if as_json:
        sys.stdout.write(to_json(plan.overview) + "\n")
    else:
        show_plan(open_console(), plan.overview, plan.budget_seconds)
    return 0


@app.command
def demo(*, budget: str = "4m", as_json: AsJson = False, pinned: Pinned = ()) -> int:
    """Download llama-server and a small model, and tune it for code edits on the CPU.

    Parameters
    ----------
    budget
        The most time to take, after the downloads.
    as_json
        Print the result as one JSON document.
    """
    from tuner.cli.console import open_console, say
    from tuner.core.units import parse_budget
    from tuner.fetch.server import fetch_server
    from tuner.fetch.smollm2 import fetch_model
    from tuner.planning import Wishes

    parse_budget(budget)  # refuse a bad one before downloading
    console = open_console(stderr=True)
    server = fetch_server(lambda text: say(console, text))
    model = fetch_model(lambda text: say(console, text), server)
    wishes = Wishes(model, "code", budget, server, pinned=pinned, name="demo")
    return _run(wishes, time.monotonic(), as_json=as_json)


@app.command
def show(profile: str | None = None, /, *, pick: str | None = None) -> int:
    """Show a saved answer again, or the command of another point of its Pareto front.

    Parameters
    ----------
    profile
        A profile's name or file. Default: the latest.
    pick
        Print only the command of this point: fastest, balanced, smallest, or its number.
    """
    from tuner.cli.answer import show_answer
    from tuner.cli.console import open_console
    from tuner.cli.front import show_pick
    from tuner.store.profiles import load_profile

    if pick is None:
        show_answer(open_console(), load_profile(profile))
    else:
        show_pick(open_console(), open_console(stderr=True), load_profile(profile), pick)
    return 0


def _run(wishes: "Wishes", started: float, *, as_json: bool) -> int:
    from tuner.cli.answer import show_answer
    from tuner.cli.console import open_console
    from tuner.cli.progress import open_progress
    from tuner.store.encoding import to_json
    from tuner.tuning import fulfil

    with open_progress(open_console(stderr=True), started) as progress:
        profile = fulfil(wishes, progress, started)
    if as_json:
        sys.stdout.write(to_json(profile) + "\n")
    else:
        show_answer(open_console(), profile)
    return _INTERRUPTED if profile.interrupted else 0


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
        return _fail(f"{error} {advice}", _BAD_INPUT)
    except SpectuneError as error:
        return _fail(str(error), _BAD_INPUT if isinstance(error, InputError) else _FAILED)
    except KeyboardInterrupt:
        return _fail("Interrupted before anything was measured.", _INTERRUPTED)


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
