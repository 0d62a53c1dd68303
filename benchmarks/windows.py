"""Would a window from the middle of a known reply do in place of the whole reply, in a trial?

python -m benchmarks.windows [ranking|cost]...

`ranking` ranks eight drafter settings on a real model, by whole replies, by windows, and by
replies cut to a window's length. It uses draft counts and no clock. `cost` adds up what a launch
takes each way, on two homes of the twin.
"""

import json
import random
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tuner
from benchmarks.homes.home import HOMES
from benchmarks.homes.prompts import Body
from benchmarks.homes.visiting import moved_into
from benchmarks.newest.build import build_server
from benchmarks.sweep import lookup_table
from benchmarks.timing import call, serving
from benchmarks.twin.stopwatch import launched
from tuner.demo.downloads import fetch_model, fetch_server

_WINDOW_TOKENS, _REPLY_TOKENS, _TEMPERATURE = 48, 256, 0.7
_PROMPTS = {"code": 14, "prose": 6}
_TRIAL_REQUESTS = 8  # as in today's trials
# What verifying a drafted token costs, in plain tokens: on a fast card, a slow one and a CPU.
_PRICES = (0.03, 0.1, 0.3)
_DRAFT_MODEL_PRICE = 0.15


@dataclass(frozen=True)
class Piece:
    """A request for /completion, and how many of the workload's tokens it stands for."""

    body: Body
    weight: int


def _pieces(url: str, chats: Sequence[Body]) -> dict[str, list[Piece]]:
    """Has each chat answered once. A window is placed at random, so that all parts have a say."""
    rng = random.Random(0)
    ways: dict[str, list[Piece]] = {"whole": [], "windows": [], "cut": []}
    for chat in chats:
        text = call(f"{url}/apply-template", chat)["prompt"]
        prompt = call(f"{url}/tokenize", {"content": text, "add_special": True})["tokens"]
        whole = {"prompt": prompt, "n_predict": chat["max_tokens"], "seed": 1}
        whole["temperature"] = chat["temperature"]
        reply = call(f"{url}/completion", whole | {"return_tokens": True})["tokens"]
        start = rng.randint(0, max(len(reply) - _WINDOW_TOKENS, 0))
        cut = whole | {"n_predict": _WINDOW_TOKENS}
        for way, body in zip(
            ways, (whole, cut | {"prompt": prompt + reply[:start]}, cut), strict=True
        ):
            ways[way].append(Piece(body, len(reply)))
    return ways


def _send(url: str, pieces: Iterable[Piece]) -> list[Any]:
    return [call(f"{url}/completion", piece.body)["timings"] for piece in pieces]


def _gain(pieces: Sequence[Piece], timings: Sequence[Any], price: float) -> float:
    """Tokens for the price of one plain step."""
    cost = 0.0
    for piece, counts in zip(pieces, timings, strict=True):
        steps = counts["predicted_n"] - counts.get("draft_n_accepted", 0)
        cost += piece.weight * (steps + price * counts.get("draft_n", 0)) / counts["predicted_n"]
    return sum(piece.weight for piece in pieces) / cost


def _settings(server: Path, model: Path, folder: Path) -> list[str]:
    """The draft model is a coarse quant of the target, which errs as a smaller model would."""
    draft = folder / "draft.gguf"
    quantize = [str(server.with_name("llama-quantize")), "--allow-requantize"]
    subprocess.run([*quantize, model, draft, "Q4_0"], check=True, capture_output=True)
    drafting = f"--spec-type draft-simple -md {shlex.quote(str(draft))} --spec-draft-n-max"
    return [
        *lookup_table("ngram-simple", (3,), (8,)),
        *lookup_table("ngram-simple", (6,), (16, 48)),
        *lookup_table("ngram-simple", (12,), (128,)),
        *(f"{each} --spec-ngram-mod-n-min 4" for each in lookup_table("ngram-mod", (8,), (16, 96))),
        *(f"{drafting} {depth} --spec-draft-p-min 0" for depth in (2, 6)),
    ]


def _chats() -> Iterable[Body]:
    for name, number in _PROMPTS.items():
        path = Path(tuner.__file__).parent / "workload" / "builtin" / f"{name}.jsonl"
        for line in path.read_bytes().splitlines()[:number]:
            messages = json.loads(line)["messages"]
            yield {"messages": messages, "max_tokens": _REPLY_TOKENS, "temperature": _TEMPERATURE}


def ranking() -> None:
    server = build_server()
    model = fetch_model(print, server)
    plain = shlex.join([str(server), "-m", str(model), "-c", "2048", "-np", "1", "-t", "1"])
    with serving(plain) as url:
        ways = _pieces(url, list(_chats()))
    timings = {}
    with tempfile.TemporaryDirectory() as folder:
        settings = _settings(server, model, Path(folder))
        for setting in settings:
            for way, pieces in ways.items():
                with serving(f"{plain} {setting}") as url:  # anew, since ngram-mod remembers
                    timings[setting, way] = _send(url, pieces)
    for price in _PRICES:
        gains = {
            (setting, way): _gain(ways[way], each, price + _DRAFT_MODEL_PRICE * ("-md" in setting))
            for (setting, way), each in timings.items()
        }
        print(f"At {price} a drafted token, the gain by {', '.join(ways)}:")
        for setting in settings:
            print(" ", *(f"{gains[setting, way]:.2f}" for way in ways), setting)
        picks = {way: max((gains[s, way], gains[s, "whole"]) for s in settings)[1] for way in ways}
        for way in list(ways)[1:]:
            print(f"  The pick by {way} loses {1 - picks[way] / picks['whole']:.1%}.")


def cost() -> None:
    for home in (HOMES["agent"], HOMES["experts"]):
        with moved_into(home, fetch_server(print)) as twin:
            with launched(twin, home.command) as watch:
                ways = _pieces(watch.url, home.own_prompts[:_TRIAL_REQUESTS])
            for way, pieces in ways.items():
                started = twin.skipped_seconds()
                with launched(twin, home.command) as watch:
                    read = sum(counts["prompt_n"] for counts in _send(watch.url, pieces))
                seconds = twin.skipped_seconds() - started
                print(f"{home.name}, {way}: {seconds:.0f} s, {read} prompt tokens read (simulated)")


def main() -> None:
    parts = {"ranking": ranking, "cost": cost}
    for name in sys.argv[1:] or parts:
        parts[name]()


if __name__ == "__main__":
    main()
