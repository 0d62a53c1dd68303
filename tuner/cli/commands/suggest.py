"""`spectune suggest`."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tuner.cli.outlet import write_result
from tuner.cli.parameters import AsJson
from tuner.core.errors import InputError
from tuner.core.units import count, parse_tokens, size

if TYPE_CHECKING:
    from tuner.fetch.suggestions import Candidate, Head, Suggestions


def command(
    model: str,
    /,
    *,
    download: list[str] | None = None,
    ctx: str = "4096",
    server: str | None = None,
    as_json: AsJson = False,
) -> int:
    """List a model's companion heads on Hugging Face, and its quants that would fit whole.

    Parameters
    ----------
    model
        OWNER/REPO, OWNER/REPO:QUANT, or a GGUF file that came from Hugging Face.
    download
        Fetch this file or quant beside the model. May be repeated.
    ctx
        The context to leave room for, in tokens.
    server
        The llama-server whose GPUs count. Default: the one that tuning would find.
    as_json
        Print the result as one JSON document.
    """
    from tuner.cli.console import open_console, say
    from tuner.fetch.suggestions import find_origin, suggest
    from tuner.llama.locating import find_server
    from tuner.run.room import find_room

    tokens = parse_tokens("--ctx", ctx) or 0
    origin, progress, program = find_origin(model), open_console(stderr=True), None
    try:
        program = find_server(server, None)
    except InputError:
        if server:
            raise
    found = suggest(origin, find_room(program), tokens, download or (), lambda t: say(progress, t))
    if not program:
        found.notes.append(
            "No llama-server was found, so only RAM counts. For GPUs, give --server."
        )
    if as_json:
        write_result(json.dumps(dataclasses.asdict(found), indent=2) + "\n")
        return 0
    console = open_console()
    for line in _lines(found):
        say(console, line, "bold" if line.endswith(":") else "")
    return 0


def _lines(found: "Suggestions") -> Iterator[str]:
    place = " and ".join(found.room.devices) or "RAM"
    yield f"Companion heads in {found.repository}:"
    yield from _rows(found.heads, [head.type for head in found.heads])
    yield (
        f"Quants that would fit whole in the {size(found.room.free_bytes)} free in {place}, "
        f"with {found.context_tokens} tokens of context:"
    )
    yield from _rows(found.quants, [f"needs about {size(q.needs_bytes)}" for q in found.quants])
    if found.too_large:
        least = size(min(quant.needs_bytes for quant in found.too_large))
        yield f"{count(len(found.too_large), 'quant')} would not fit, needing {least} or more."
    yield from (f"Ready: {path}" for path in found.downloaded)
    yield from found.notes
    listed: list[Head | Candidate] = [*found.heads, *found.quants]
    if not found.downloaded and not all(each.path for each in listed):
        yield "To fetch one, add --download NAME."


def _rows(files: "Sequence[Head | Candidate]", remarks: Sequence[str]) -> Iterator[str]:
    width = max((len(file.name) for file in files), default=0)
    for file, remark in zip(files, remarks, strict=True):
        here = ", already here" if file.path else ""
        yield f"  {file.name:<{width}}  {size(file.size_bytes):>10}  {remark}{here}"
    if not files:
        yield "  none"
