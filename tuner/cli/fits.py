"""Shows an estimate: a table of what fits, and the command to start with."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tuner.cli.console import literal, say
from tuner.cli.plan import describe_gpu
from tuner.export.shell import shell_command
from tuner.predict.estimate import Choice, Estimate

_GIB, _K = 1 << 30, 1024


def show_estimate(console: Console, estimate: Estimate) -> None:
    for gpu in estimate.gpus:
        say(console, describe_gpu(gpu))
    memory = "VRAM" if estimate.gpus else "RAM"
    options = [each for each in estimate.options if each.is_whole] or estimate.options
    has_longest = any(each.context_tokens != estimate.context_tokens for each in options)
    console.print(
        f"These are predictions; no model was loaded. For each KV cache type: the GiB of {memory} "
        f"with {estimate.context_tokens} tokens of context"
        f"{', and the longest context that fits' if has_longest else ''}. "
        f"An x marks what does not fit in {_gib(estimate.room_bytes)}.\n"
    )
    console.print(_table(estimate, options, has_longest=has_longest))
    console.print()
    if given := estimate.given:
        say(
            console,
            f"Your command takes {_needs(given)}, and {'fits' if given.fits else 'does not fit'}.",
        )
    for note in estimate.notes:
        console.print(literal(note, "yellow"))
    say(console, f"Start with this, which takes {_needs(estimate.predicted)}:", "bold")
    say(console, shell_command(estimate.recommended))


def _table(estimate: Estimate, options: list[Choice], *, has_longest: bool) -> Table:
    kv_types = list(dict.fromkeys(each.kv_type for each in options))
    table = Table(box=None, show_edge=False, pad_edge=False)
    table.add_column("quant", overflow="fold")
    table.add_column("drafter", overflow="fold")
    for kv_type in kv_types:
        heading = literal(f"KV {kv_type}") + ("\nGiB   up to" if has_longest else "\nGiB  ")
        table.add_column(heading, justify="right", no_wrap=True)
    rows: dict[tuple[str, str, str], list[Choice]] = {}
    for each in options:
        rows.setdefault((each.model, each.quant, each.drafter or "none"), []).append(each)
    for (_, quant, drafter), row in rows.items():
        cells = ([each for each in row if each.kv_type == kv_type] for kv_type in kv_types)
        shown = (_cell(estimate, cell, has_longest=has_longest) for cell in cells)
        table.add_row(literal(quant), literal(drafter), *shown)
    return table


def _cell(estimate: Estimate, choices: list[Choice], *, has_longest: bool) -> Text:
    wanted = next(each for each in choices if each.context_tokens == estimate.context_tokens)
    taken = wanted.vram_bytes if estimate.gpus else wanted.ram_bytes
    text = f"{taken / _GIB:.1f} {' ' if wanted.fits else 'x'}"
    if has_longest:
        longest = max((each.context_tokens for each in choices if each.fits), default=0)
        text += f" {f'{longest // _K}K' if longest else '-':>5}"
    return Text(text, "green" if wanted.fits else "")


def _needs(choice: Choice) -> str:
    ram = f"{_gib(choice.ram_bytes)} of RAM"
    return f"{_gib(choice.vram_bytes)} of VRAM and {ram}" if choice.gpu_bytes else ram


def _gib(size_bytes: int) -> str:
    return f"{size_bytes / _GIB:.1f} GiB"
