"""Tunes homes through the installed command line, and judges each answer. All is simulated.

python -m benchmarks.homes [NAME...] [--draw SEED]... [--real-time] [--json] [-- SPECTUNE OPTIONS]

With no name and no --draw, it visits all ten. Run nothing else meanwhile.
"""

import argparse
import json
import os
import sys
import time
from dataclasses import asdict
from pathlib import Path
from statistics import median

from joblib import Parallel, delayed

from benchmarks.homes.drawing import draw_home
from benchmarks.homes.home import HOMES, OTHER_HOMES, Home
from benchmarks.homes.references import find_reference, stored_reference
from benchmarks.homes.visiting import Visit, moved_into, visit
from tuner.demo.downloads import fetch_server

_MOST_TWINS = 3  # beyond this, the host's own work shows in their speeds
_NAMED = HOMES | OTHER_HOMES
_HEADINGS = (
    "Home",
    "Minutes",
    "Launches",
    "Front",
    "Verdict",
    "Claimed",
    "Delivered",
    "Share of the reference",
)


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.homes",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(_NAMED))
    parser.add_argument("--draw", type=int, action="append", default=[], metavar="SEED")
    parser.add_argument("--real-time", action="store_true", help="sleep, and skip no time")
    parser.add_argument("--climb", action="store_true", help="only find the references anew")
    parser.add_argument("--json", action="store_true")
    split = words.index("--") if "--" in words else len(words)
    args = parser.parse_args(words[:split], argparse.Namespace(options=words[split + 1 :]))
    if unknown := [name for name in args.names if name not in _NAMED]:
        parser.error(f"there is no home named {unknown[0]}. Choose from {', '.join(_NAMED)}.")
    return args


def _run(home: Home, server: Path, args: argparse.Namespace) -> Visit | str:
    """A text is the reason why there is no result."""
    try:
        with moved_into(home, server) as twin:
            reference = (not args.climb and stored_reference(home)) or find_reference(home, twin)
            if args.climb:
                print(f"{home.name}: {reference}", file=sys.stderr)
                return ""
            return visit(home, twin, "real" if args.real_time else "quick", reference, args.options)
    except RuntimeError as error:
        return f"{home.name}: {error}"


def _row(result: Visit) -> str:
    gains = (f"{gain:.2f}" if gain else "" for gain in (result.claimed_gain, result.delivered_gain))
    share = f"{result.answer_speed / result.reference_speed:.0%}"
    if result.broken_limits:
        share = f"0%: it has {share} of the speed, but {' and '.join(result.broken_limits)}"
    costs = f"{result.minutes:.1f}", str(result.launches), str(result.front_points)
    return f"| {' | '.join([result.home, *costs, result.verdict, *gains, share])} |"


def main() -> None:
    args, started = _parse(sys.argv[1:]), time.monotonic()
    homes = [*(_NAMED[name] for name in args.names), *map(draw_home, args.draw)] or HOMES.values()
    server = fetch_server(lambda news: print(news, file=sys.stderr))
    if not (args.json or args.climb):
        print(f"Simulated.\n\n| {' | '.join(_HEADINGS)} |\n|{'---|' * len(_HEADINGS)}", flush=True)
    at_once = min(_MOST_TWINS if args.real_time else os.cpu_count() or 1, _MOST_TWINS, len(homes))
    run_all = Parallel(at_once, return_as="generator", batch_size=1)
    visits, failures = [], []
    for result in run_all(delayed(_run)(home, server, args) for home in homes):
        if isinstance(result, Visit):
            visits.append(asdict(result))
            print(_row(result), file=sys.stderr if args.json else sys.stdout, flush=True)
        elif result:
            failures.append(result)
    minutes = (time.monotonic() - started) / 60
    if args.json:
        document = {"simulated": True, "real_minutes": minutes, "homes": visits}
        print(json.dumps(document | {"failures": failures}, indent=2))
    else:
        for step in ("search", "front") if visits else ():
            errors = [error for each in visits for error in each[f"{step}_errors"]] or [0]
            print(f"\nThe median error of a prediction in the {step} was {median(errors):.1%}.")
        print(f"\nThis took {minutes:.1f} minutes.")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
