"""`spectune compare`."""

import json
import time
from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter

from tuner.cli.outlet import write_result
from tuner.cli.parameters import AsJson, Pinned

_FROM = Parameter(name="--from", allow_leading_hyphen=True, consume_multiple=False)


def command(
    model: str | None = None,
    /,
    *,
    from_commands: Annotated[list[str] | None, _FROM] = None,
    server: Annotated[list[str] | None, Parameter(consume_multiple=False)] = None,
    workload: str | None = None,
    budget: str = "auto",
    ctx: str | None = None,
    depth: str | None = None,
    goal: str = "time",
    concurrency: int = 1,
    reply_tokens: int | None = None,
    seed: int = 0,
    before: str | None = None,
    after: str | None = None,
    as_json: AsJson = False,
    pinned: Pinned = (),
) -> int:
    """Race commands, or builds, on your prompts, and print a table for a forum.

    One command alone is a benchmark. Flags after `--` go to every llama-server. For example:

        spectune compare --from 'llama-server -m a.gguf' --from 'llama-server -m a.gguf -fa off'
        spectune compare a.gguf --server old/llama-server --server new/llama-server

    Parameters
    ----------
    model
        The GGUF file. --from may supply it instead.
    from_commands
        A llama-server command in quotes, or @FILE. May be repeated.
    server
        A build of llama-server to run the command on. May be repeated.
    workload
        A file or folder of your prompts, or code, chat, prose or agent. Default: a mix.
    budget
        The most time to take, such as 90s or 10m; auto aims at 80 s for each command.
    ctx
        Tokens of context for each request, such as 32k. Default: as in each command.
    depth
        Time a context that already holds this many tokens, such as 32k.
    goal
        What decides: time (whole requests), first-token or generation.
    concurrency
        How many requests are sent at once.
    reply_tokens
        The most tokens in a reply, thinking included. Default: as in the workload.
    seed
        Seeds the choice of requests, and their sampling.
    before
        A shell command to run first, such as one that stops your own server.
    after
        A shell command to run at the end, however the run ends.
    as_json
        Print the result as one JSON document.
    """
    from tuner.api import compare
    from tuner.cli.console import open_console
    from tuner.cli.progress import open_progress
    from tuner.report.markdown import comparison_table

    with open_progress(open_console(stderr=True), time.monotonic()) as progress:
        found = compare(
            model,
            from_commands=from_commands or (),
            servers=server or (),
            workload=workload,
            budget=budget,
            ctx=ctx,
            depth=depth,
            goal=goal,
            concurrency=concurrency,
            reply_tokens=reply_tokens,
            pinned=pinned,
            seed=seed,
            before=before,
            after=after,
            on_event=progress,
        )
    write_result(json.dumps(asdict(found), indent=2) + "\n" if as_json else comparison_table(found))
    return 0
