"""`spectune estimate`."""

import json
from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter

from tuner.cli.outlet import write_result
from tuner.cli.parameters import AsJson, Pinned


def command(
    model: str | None = None,
    /,
    *,
    from_command: Annotated[str | None, Parameter(name="--from", allow_leading_hyphen=True)] = None,
    server: str | None = None,
    ctx: str | None = None,
    vram_reserve: str | None = None,
    max_vram: str | None = None,
    models_dir: Annotated[list[str] | None, Parameter(consume_multiple=False)] = None,
    as_json: AsJson = False,
    pinned: Pinned = (),
) -> int:
    """Predict what fits on your GPU, in seconds and without loading the model.

    Flags after `--` go to llama-server.

    Parameters
    ----------
    model
        The GGUF file. --from may supply it instead.
    from_command
        Your llama-server command in quotes, or @FILE. Its flags are kept.
    server
        The llama-server program. Default: the one that tuning would find.
    ctx
        Tokens of context for each request, such as 32k. Default: as in --from, else 32768.
    vram_reserve
        VRAM to leave free on each GPU, such as 512M. Default: as for tuning.
    max_vram
        The most VRAM to use over all GPUs, such as 7.5G.
    models_dir
        Another folder to search for quants and drafters. May be repeated.
    as_json
        Print the result as one JSON document.
    """
    from tuner.api import estimate

    found = estimate(
        model,
        from_command=from_command,
        server=server,
        ctx=ctx,
        vram_reserve=vram_reserve,
        max_vram=max_vram,
        models_dirs=models_dir or (),
        pinned=pinned,
    )
    if as_json:
        write_result(json.dumps(asdict(found), indent=2) + "\n")
        return 0

    from tuner.cli.console import open_console
    from tuner.cli.fits import show_estimate

    show_estimate(open_console(), found)
    return 0
