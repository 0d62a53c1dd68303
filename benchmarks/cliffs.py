"""spectune's placement against a sweep of every -ngl, on the twin. The speeds are simulated.

python -m benchmarks.cliffs [out_of_memory|spilled|full_context]...
"""

import sys
from dataclasses import replace

from benchmarks.homes.home import Home
from benchmarks.homes.visiting import moved_into, tune
from benchmarks.twin.install import Twin
from benchmarks.twin.machine import RTX_3060, Machine
from benchmarks.twin.stopwatch import FAILURES, launched
from tuner.demo.downloads import fetch_server

_CARD = Machine((RTX_3060,), seed=20)
_HOME = Home("cliff", _CARD, ("llama-14b-Q4_K_M",), "-c 24576 -np 1", "", "questions")
CLIFFS = {
    "out_of_memory": _HOME,
    "spilled": replace(_HOME, machine=replace(_CARD, spill_mib=16000)),
    # A quantized cache needs scratch memory that grows with the depth.
    "full_context": replace(_HOME, serving="-c 49152 -np 1", flags="-ctk q8_0 -ctv q8_0"),
}
PLACEMENT_ONLY = [
    "--vram-reserve",
    "0",
    "--space",
    "quick",
    "--budget",
    "30m",
    "--",
    "--spec-type",
    "none",
]
_LAYERS = 49


def survives(twin: Twin, flags: list[str]) -> bool:
    """Whether the command starts, and answers with a full context."""
    try:
        with launched(twin, flags) as watch:
            watch.fill()
    except FAILURES:
        return False
    return True


def _speed(home: Home, twin: Twin, flags: list[str]) -> float:
    try:
        with launched(twin, flags) as watch:
            return watch.time(home.unseen_prompts[:1]).tokens_per_second
    except FAILURES:
        return 0


def _describe(home: Home, twin: Twin, flags: list[str]) -> str:
    if not (speed := _speed(home, twin, flags)):
        return "does not load"
    dies = "" if survives(twin, flags) else ", but dies with a full context"
    return f"{speed:.1f} tokens/s{dies}"


def compare(home: Home, twin: Twin) -> None:
    profile = tune(home, twin, "quick", PLACEMENT_ONLY)
    launches = sum(trial["step"] in ("placement", "probe") for trial in profile["trials"])
    commands = [[*home.command, "-ngl", str(layers)] for layers in range(_LAYERS + 1)]
    commands.sort(key=lambda flags: _speed(home, twin, flags), reverse=True)
    best = next(flags for flags in commands if survives(twin, flags))
    ours = profile["recommended"]
    rows = {
        f"the best of {len(commands)} launches, -ngl {best[-1]}": best,
        f"spectune ({profile['verdict']}), in {launches} placement launches": ours["argv"][1:],
        "--fit": home.command,
        "--fit -fitt 8": [*home.command, "-fitt", "8"],
        "-ngl 99": [*home.command, "-ngl", "99"],
    }
    for label, flags in rows.items():
        print(f"  {label}: {_describe(home, twin, flags)}", flush=True)
    print(f"  spectune's placement: {ours['config']['placement']}")
    for cliff in profile["cliffs"]:
        print(f"  {cliff['kind']}: {cliff['description']}")


def main() -> None:
    server = fetch_server(print)
    for kind in sys.argv[1:] or CLIFFS:
        print(f"{kind} (simulated)")
        with moved_into(CLIFFS[kind], server) as twin:
            compare(CLIFFS[kind], twin)


if __name__ == "__main__":
    main()
