"""`spectune MODEL`, the main job."""

import time
from dataclasses import fields
from typing import Annotated

from cyclopts import Parameter

from tuner.cli.parameters import AsJson, Pinned, Switch
from tuner.core.wishes import DEFAULT_MAX_KLD, Wishes


def command(
    model: str | None = None,
    /,
    *,
    workload: str | None = None,
    budget: str = "auto",
    server: str | None = None,
    from_command: Annotated[str | None, Parameter(name="--from", allow_leading_hyphen=True)] = None,
    ctx: str | None = None,
    depth: str | None = None,
    goal: str = "time",
    concurrency: int = 1,
    reply_tokens: int | None = None,
    vram_reserve: str | None = None,
    max_vram: str | None = None,
    before: str | None = None,
    after: str | None = None,
    models_dir: Annotated[list[str] | None, Parameter(consume_multiple=False)] = None,
    max_kld: float = DEFAULT_MAX_KLD,
    keep_quant: Switch = False,
    space: str | None = None,
    name: str | None = None,
    seed: int = 0,
    storage: str | None = None,
    dry_run: Switch = False,
    as_json: AsJson = False,
    pinned: Pinned = (),
) -> int:
    """Find the fastest llama-server command for your model, your machine and your prompts.

    Flags after `--` go to llama-server. For example:

        spectune model.gguf --workload code
        spectune --from "llama-server -m model.gguf -c 8192" --workload my.jsonl

    Parameters
    ----------
    model
        The GGUF file to tune, or owner/repo:QUANT on Hugging Face. --from may supply it instead.
    workload
        A file or folder of your prompts, or code, chat, prose or agent. Default: a mix.
    budget
        The most time to take, such as 90s or 10m; auto sizes it from the baseline.
    server
        The llama-server program, or a script that runs it. Default: $LLAMA_SERVER, else the one
        on PATH, in a llama.cpp checkout or in Homebrew.
    from_command
        Your llama-server or `docker run` command in quotes; `running`, for a server of yours; or
        @FILE with a script, a systemd unit, a preset, or a llama-swap or Compose file.
        It is the baseline, and is never run by a shell.
    ctx
        Tokens of context for each request, such as 32k; or max, for the longest that keeps about
        90% of the best speed. Default: as in --from, else 32k if that fits.
    depth
        Tune for a context that already holds this many tokens, such as 32k.
    goal
        What to make fast: time (whole requests), first-token or generation.
    concurrency
        How many requests are sent at once.
    reply_tokens
        The most tokens in a reply, thinking included. Default: as in the workload.
    vram_reserve
        VRAM to leave free on each GPU, such as 512M. Default: your --fit-target, else 3% and at
        least 256M.
    max_vram
        The most VRAM to use over all GPUs, such as 7.5G.
    before
        A shell command to run first, such as one that stops your own server.
    after
        A shell command to run at the end, however the run ends.
    models_dir
        Another folder to search for quants and drafters. May be repeated.
    max_kld
        The most KL divergence from your command, with the score's error, that another quant or KV
        type may have.
    keep_quant
        Try no other quant or KV cache type.
    space
        What to search: quick, default, thorough, or a TOML file.
    name
        The name of the saved profile.
    seed
        Seeds the choice of requests, their sampling and the search.
    storage
        A database URL, such as postgresql://user@host/db. Identical machines that give the same
        one share a search. Default: SQLite in the state folder.
    dry_run
        Show the plan, and launch no model.
    as_json
        Print the result as one JSON document.
    """
    given, started = {**locals(), "models_dirs": models_dir or ()}, time.monotonic()
    wishes = Wishes(
        **{each.name: given[each.name] for each in fields(Wishes) if each.name in given}
    )
    if not dry_run:
        from tuner.cli.running import run_and_show
        from tuner.run.stages import fulfil

        return run_and_show(lambda tell: fulfil(wishes, tell, started), started, as_json=as_json)

    from tuner.cli.console import open_console
    from tuner.cli.outlet import write_result
    from tuner.cli.plan import show_plan
    from tuner.run.plan import make_plan
    from tuner.store.encoding import to_json

    plan = make_plan(wishes)
    if as_json:
        write_result(to_json(plan.overview) + "\n")
    else:
        show_plan(open_console(), plan.overview, plan.budget_seconds)
    return 0
