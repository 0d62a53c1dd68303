"""`spectune demo`."""

import time

from tuner.cli.parameters import AsJson, Pinned
from tuner.core.wishes import Wishes


def command(*, budget: str = "4m", as_json: AsJson = False, pinned: Pinned = ()) -> int:
    """Download llama-server and a small model, and tune it for code edits on the CPU.

    Parameters
    ----------
    budget
        The most time to take, after the downloads.
    as_json
        Print the result as one JSON document.
    """
    from tuner.cli.console import open_console
    from tuner.cli.progress import open_progress
    from tuner.cli.running import run_and_show
    from tuner.core.events import Noted, Working
    from tuner.core.units import parse_budget
    from tuner.demo.downloads import fetch_model, fetch_server
    from tuner.run.stages import fulfil

    parse_budget(budget)  # refuse a bad one before downloading
    with open_progress(open_console(stderr=True), time.monotonic()) as progress:

        def tell(text: str) -> None:
            progress(Noted(text))
            progress(Working("Downloading", "the demo needs llama.cpp and a model"))

        server = fetch_server(tell)
        model = fetch_model(tell, server)
    # On some systems even the CPU build finds a GPU, where so small a model would show nothing.
    wishes = Wishes(model, "code", budget, server, pinned=["-dev", "none", *pinned], name="demo")
    started = time.monotonic()
    return run_and_show(
        lambda on_event: fulfil(wishes, on_event, started), started, as_json=as_json
    )
