"""Tunes on the newest llama.cpp: real models on the CPU, and generated heads on the twin.

python -m benchmarks.newest [dense|experts|projector|mtp|eagle3|dflash]... [--converter PYTHON]

The first run builds llama.cpp, which takes ten minutes on two cores. Run nothing else meanwhile.
"""

import argparse
import json
import os
import shlex
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import tuner
from benchmarks.homes.home import Home
from benchmarks.homes.judging import Limits, judge
from benchmarks.homes.visiting import moved_into, tune
from benchmarks.newest.build import build_server
from benchmarks.newest.converting import MIXTURE, VISION, convert
from benchmarks.timing import time_commands
from benchmarks.twin.machine import RTX_3060, RTX_3090, Machine
from tuner.demo.downloads import fetch_model
from tuner.store.encoding import to_json

_MIXED, _SERVING = "edits and questions", "-c 16384 -np 1"
_9B, _14B = ("qwen-9b-Q4_K_M",), ("llama-14b-Q4_K_M",)
_HEADS = {
    "mtp": Home("mtp", Machine((RTX_3090,), 11), ("qwen-27b-Q4_K_M",), _SERVING, "", _MIXED),
    "eagle3": Home(
        "eagle3",
        Machine((RTX_3060,), 12),
        _14B,
        "-c 8192 -np 1",
        "",
        _MIXED,
        "llama-14b-eagle3-Q8_0",
    ),
    "dflash": Home(
        "dflash", Machine((RTX_3060,), 13), _9B, _SERVING, "", _MIXED, "qwen-9b-dflash-Q8_0"
    ),
}
_REAL = {"dense": None, "experts": MIXTURE, "projector": VISION}
_UNSEEN = Path(__file__).parents[1] / "prompts" / "code.jsonl"
_BUDGET, _TIMED_PROMPTS = "3m", 8
_EXPECTED_OUTCOMES = {"ok", "raced_out", "out_of_memory"}


def _tune_real(repository: str | None, server: Path, converter: str) -> list[str]:
    model = convert(repository, server, converter) if repository else fetch_model(print, server)
    words = [str(server), "-m", str(model), "-c", "4096", "-np", "1"]
    words += ["--mmproj", str(model.with_name("mmproj.gguf"))] if repository == VISION else []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SPECTUNE_HOME"] = folder
        profile = tuner.tune(from_command=shlex.join(words), workload="code", budget=_BUDGET)
    bodies = [json.loads(line) for line in _UNSEEN.read_bytes().splitlines()[:_TIMED_PROMPTS]]
    commands = [shlex.join(words), shlex.join(profile.recommended.argv)]
    before, after = time_commands(commands, bodies)
    delivered = "{:.2f} ± {:.2f}".format(*after.against(before))
    return _report(json.loads(to_json(profile)), delivered)


def _tune_head(home: Home, server: Path) -> list[str]:
    with moved_into(home, server) as twin:
        profile = tune(home, twin, "quick")
        flags = profile["recommended"]["argv"][1:]
        before, after = judge(home, twin, home.command), judge(home, twin, flags)
    faults = _report(
        profile, f"{after.tokens_per_second / before.tokens_per_second:.2f} (simulated)"
    )
    faults += [f"the answer {each}" for each in Limits.of(home, before).broken_by(flags, after)]
    accepted = [
        trial["speed"]["acceptance"]
        for trial in profile["trials"]
        if trial["speed"] and _kinds(trial) == [f"draft-{home.name}"]
    ]
    return faults if any(accepted) else [*faults, "no draft of the head's was accepted"]


def _kinds(run: Any) -> list[str]:
    return [drafter["type"] for drafter in run["config"]["drafters"]]


def _report(profile: Any, delivered: str) -> list[str]:
    """Prints what happened, and returns what went wrong."""
    print(f"  {profile['verdict']}: {profile['reason']} On other prompts: {delivered}.")
    print(f"  {shlex.join(profile['recommended']['argv'][3:])}")
    print(f"  {dict(Counter(trial['outcome'] for trial in profile['trials']))}")
    for line in [*(f"{f['what']}: {f['why']}" for f in profile["findings"]), *profile["notes"]]:
        print(f"    {line}", flush=True)
    failed = (trial for trial in profile["trials"] if trial["outcome"] not in _EXPECTED_OUTCOMES)
    return [f"{'+'.join(_kinds(trial))} {trial['outcome']}: {trial['reason']}" for trial in failed]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.newest", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--converter", default=sys.executable, help="a Python that has torch")
    args, known = parser.parse_args(), [*_REAL, *_HEADS]
    if unknown := [case for case in args.cases if case not in known]:
        parser.error(f"there is no case named {unknown[0]}. Choose from {', '.join(known)}.")
    server, faults = build_server(), []
    for case in args.cases or known:
        print(case, flush=True)
        if case in _HEADS:
            found = _tune_head(_HEADS[case], server)
        else:
            found = _tune_real(_REAL[case], server, args.converter)
        faults += [f"{case}: {fault}" for fault in found]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
