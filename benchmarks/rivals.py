"""spectune beside the defaults, popular advice, the best peer's pick and a grid sweep, all live.

python -m benchmarks.rivals code|prose cpu|gpu [--budget 5m]... [--fresh]

The GPU is simulated. A sweep is recorded in the cache folder and used again, unless --fresh is
given. Run nothing else meanwhile.
"""

import argparse
import json
import os
import resource
import shlex
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

import tuner
from benchmarks.rigs.simgpu import SimulatedGpu
from benchmarks.sweep import NARROW_GRID, WIDE_GRID, lookup_table, sweep
from benchmarks.timing import serving, time_commands
from tuner.fetch.server import fetch_server
from tuner.fetch.smollm2 import fetch_model

_ADVICE = lookup_table("ngram-map-k", [24], [48])[0]
_PEER = "--spec-type ngram-mod"  # polyserve 0.1.0's pick, and llama.cpp's --spec-default
_CARD = SimulatedGpu(memory=125, device_bandwidth=4000, host_bandwidth=1600, spill=25)


@dataclass(frozen=True)
class Setting:
    context_tokens: int
    pinned: str
    reply_tokens: int
    grid: list[str]
    swept_on: int
    timed_on: int
    advised_layers: str = ""
    peers_layers: str = ""


def _setting(workload: str, device: str) -> Setting:
    if device == "gpu":  # the advice is every layer; --fit with a small margin stands in for a peer
        drafters = ["", *NARROW_GRID[-2:]] if workload == "code" else [""]
        grid = [f"-ngl {layers} {each}" for layers in (14, 18, 20, 22, 24) for each in drafters]
        return Setting(512, "-ub 64 -t 2", 48, grid, 2, 6, "-ngl 99", "-fitt 8")
    if workload == "code":
        return Setting(4096, "", 128, WIDE_GRID, 16, 24)
    return Setting(4096, "", 128, NARROW_GRID, 3, 8)


def _bodies(path: Path, setting: Setting) -> list[dict[str, Any]]:
    bodies = map(json.loads, path.read_bytes().splitlines())
    return [body | {"max_tokens": setting.reply_tokens} for body in bodies]


def _starts(command: str) -> bool:
    with suppress(RuntimeError), serving(command):
        return True
    return False


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_utime + usage.ru_stime


def compare(args: argparse.Namespace, server: Path, model: Path, folder: Path) -> None:
    setting = _setting(args.workload, args.device)
    built_in = Path(tuner.__file__).parent / "workload" / "builtin" / f"{args.workload}.jsonl"
    tuned_on = _bodies(built_in, setting)
    workload = folder / "workload.jsonl"
    workload.write_text("".join(json.dumps(body) + "\n" for body in tuned_on))
    plain = shlex.join(
        [str(server), "-m", str(model), "-c", str(setting.context_tokens), "-np", "1"]
    )
    plain += f" {setting.pinned}"

    sweeps = platformdirs.user_cache_path("spectune", appauthor=False) / "sweeps"
    sweeps.mkdir(exist_ok=True)
    recording = sweeps / f"{args.workload}-{args.device}.json"
    if args.fresh:
        recording.unlink(missing_ok=True)
    points = sweep(plain, setting.grid, tuned_on[: setting.swept_on], recording)
    best = max(points, key=lambda point: point.tokens_per_second).flags
    rows = {
        "llama.cpp's defaults": plain,
        "Popular advice": f"{plain} {setting.advised_layers} {_ADVICE}",
        "The best peer's pick": f"{plain} {setting.peers_layers} {_PEER}",
        f"Sweep of {len(points)}, in {sum(p.seconds for p in points):.0f} s": f"{plain} {best}",
    }
    for budget in args.budget or ["5m"]:
        cpu_seconds = _cpu_seconds()
        profile = tuner.tune(
            from_command=plain, workload=workload, budget=budget, vram_reserve=0, keep_quant=True
        )
        took, claim = profile.elapsed_seconds, profile.speedup
        print(
            f"--budget {budget}: {profile.reason} [{profile.recommended.config.label}] The tuner's "
            f"own processor time was {(_cpu_seconds() - cpu_seconds) / took:.1%} of the run."
        )
        claimed = (
            f", claiming {claim.estimate:.2f} ({claim.low:.2f} to {claim.high:.2f})"
            if claim
            else ""
        )
        rows[f"spectune, in {took:.0f} s: {profile.verdict}{claimed}"] = shlex.join(
            profile.recommended.argv
        )
    print(
        f"Its peak memory was {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB."
    )

    unseen = _bodies(Path(__file__).parent / "prompts" / built_in.name, setting)[: setting.timed_on]
    words = [shlex.join(shlex.split(command)) for command in rows.values()]
    commands = list(filter(_starts, dict.fromkeys(words)))  # the same command is timed once
    totals = dict(zip(commands, time_commands(commands, unseen), strict=True))
    print(f"On {len(unseen)} other prompts: tokens/s, against the defaults, the peer and the sweep")
    for label, command in zip(rows, words, strict=True):
        if command not in totals:
            print(f"| {label} | does not start | {command[len(words[0]) :]}")
            continue
        speed = totals[command].tokens_per_second
        ratios = [f"{speed / totals[words[index]].tokens_per_second:.2f}" for index in (0, 2, 3)]
        print(f"| {label} | {speed:.1f} | {' | '.join(ratios)} | {command[len(words[0]) :]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=["code", "prose"])
    parser.add_argument("device", choices=["cpu", "gpu"])
    parser.add_argument("--budget", action="append")
    parser.add_argument("--fresh", action="store_true")
    args = parser.parse_args()
    server = fetch_server(print)
    model = fetch_model(print, server)
    with tempfile.TemporaryDirectory() as name:
        folder, os.environ["SPECTUNE_HOME"] = Path(name), name
        compare(
            args, _CARD.attach(server, folder) if args.device == "gpu" else server, model, folder
        )


if __name__ == "__main__":
    main()
