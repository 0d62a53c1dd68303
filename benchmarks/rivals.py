"""spectune beside the defaults, popular advice, the best peer's pick and a grid sweep, all live.

python -m benchmarks.rivals code|prose [--tune 5m|quick|thorough]... [--sweep] [--fresh]

Each --tune is one run of spectune: with that budget or space. With --sweep, a grid is swept too,
which takes 40 minutes for code. A sweep is recorded in the cache folder and used again, unless
--fresh is given. Run nothing else meanwhile.
"""

import argparse
import json
import os
import shlex
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from typing import Any

import tuner
from benchmarks.homes.visiting import prediction_errors
from benchmarks.own_costs import own_costs
from benchmarks.sweep import NARROW_GRID, WIDE_GRID, lookup_table, sweep
from benchmarks.timing import time_commands
from tuner.core.cache import cache_folder
from tuner.demo.downloads import fetch_model, fetch_server

_ADVICE = lookup_table("ngram-map-k", [24], [48])[0]
_PEER = "--spec-type ngram-mod"  # polyserve 0.1.0's pick, and llama.cpp's --spec-default
_SPACES = ("quick", "thorough")
_REPLY_TOKENS = 128


@dataclass(frozen=True)
class Setting:
    grid: list[str]
    swept_on: int
    timed_on: int


# Edits differ widely in how much they copy, so they need more prompts.
_SETTINGS = {"code": Setting(WIDE_GRID, 16, 24), "prose": Setting(NARROW_GRID, 3, 8)}


def _bodies(path: Path) -> list[dict[str, Any]]:
    bodies = map(json.loads, path.read_bytes().splitlines())
    return [body | {"max_tokens": _REPLY_TOKENS} for body in bodies]


def _tune(plain: str, workload: Path, how: str) -> tuple[str, str]:
    """A row's label and command."""
    space = how if how in _SPACES else None
    budget = "auto" if space else how
    with own_costs():
        profile = tuner.tune(from_command=plain, workload=workload, budget=budget, space=space)
    print(f"--tune {how}: {profile.reason} [{profile.recommended.config.label}]")
    print(*(f"  {line}" for line in profile.notes), sep="\n", flush=True)
    if errors := prediction_errors(asdict(profile), "search"):
        print(f"  The median error of {len(errors)} predictions was {median(errors):.1%}.")
    took, claim = profile.elapsed_seconds, profile.speedup
    claimed = f" {claim.estimate:.2f} ({claim.low:.2f} to {claim.high:.2f})" if claim else ""
    label = f"spectune, {how}, in {took:.0f} s"
    return f"{label}: {profile.verdict}{claimed}", shlex.join(profile.recommended.argv)


def compare(args: argparse.Namespace, server: Path, model: Path, folder: Path) -> None:
    setting = _SETTINGS[args.workload]
    built_in = Path(tuner.__file__).parent / "workload" / "builtin" / f"{args.workload}.jsonl"
    tuned_on = _bodies(built_in)
    workload = folder / "workload.jsonl"
    workload.write_text("".join(json.dumps(body) + "\n" for body in tuned_on))
    alone = folder / model.name  # away from its other quants
    alone.symlink_to(model)
    plain = shlex.join([str(server), "-m", str(alone), "-c", "4096", "-np", "1"])

    rows = {
        "llama.cpp's defaults": plain,
        "Popular advice": f"{plain} {_ADVICE}",
        "The best peer's pick": f"{plain} {_PEER}",
    }
    if args.sweep:
        recording = cache_folder() / "sweeps" / f"{args.workload}.json"
        recording.parent.mkdir(exist_ok=True)
        if args.fresh:
            recording.unlink(missing_ok=True)
        points = sweep(plain, setting.grid, tuned_on[: setting.swept_on], recording)
        best = max(points, key=lambda point: point.tokens_per_second).flags
        rows[f"Sweep of {len(points)}, in {sum(p.seconds for p in points):.0f} s"] = (
            f"{plain} {best}"
        )
    rows |= dict(_tune(plain, workload, how) for how in args.tune or ["5m"])

    unseen = _bodies(Path(__file__).parent / "prompts" / built_in.name)[: setting.timed_on]
    words = [shlex.join(shlex.split(command)) for command in rows.values()]
    commands = list(dict.fromkeys(words))
    totals = dict(zip(commands, time_commands(commands, unseen), strict=True))
    print(f"On {len(unseen)} other prompts: tokens/s, against the defaults and the peer")
    for label, command in zip(rows, words, strict=True):
        speed = totals[command].tokens_per_second
        pairs = (totals[command].against(totals[words[index]]) for index in (0, 2))
        ratios = [f"{ratio:.2f} ± {error:.2f}" for ratio, error in pairs]
        print(f"| {label} | {speed:.1f} | {' | '.join(ratios)} | {command[len(words[0]) :]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=_SETTINGS)
    parser.add_argument("--tune", action="append")
    parser.add_argument("--sweep", action="store_true")
    parser.add_argument("--fresh", action="store_true")
    args = parser.parse_args()
    server = fetch_server(print)
    model = fetch_model(print, server)
    with tempfile.TemporaryDirectory() as name:
        folder, os.environ["SPECTUNE_HOME"] = Path(name), name
        compare(args, server, model, folder)


if __name__ == "__main__":
    main()
