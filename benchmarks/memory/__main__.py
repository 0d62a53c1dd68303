"""Checks predictions of VRAM against the twin's count, and times `estimate`. All is simulated.

python -m benchmarks.memory [--configs N] [--first SEED]

It builds the newest llama.cpp if that is not in the cache. Run nothing else while it times.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

from joblib import Parallel, delayed

from benchmarks.memory.drawing import draw
from benchmarks.newest.build import build_server
from benchmarks.twin.hollow import write_hollow
from benchmarks.twin.install import Twin, install
from benchmarks.twin.machine import RTX_3090, Machine
from benchmarks.twin.stopwatch import launched
from tuner.demo.downloads import fetch_server

_ENDLESS = RTX_3090._replace(mib=200_000)
_MACHINES = 5  # for each build and number of cards
_ROOMS = [0.9 + step / 1000 for step in range(201)]  # as shares of what a config really takes
_SPARE = 0.03
_QUANTS = ("Q4_K_M", "Q2_K", "Q3_K_M", "Q5_K_M", "Q6_K")
_TIMINGS = 5


@dataclass(frozen=True)
class Result:
    seed: int
    before: float  # predicted over counted bytes
    after_one: float


def measure(seeds: Sequence[int], twin: Twin, models: Path) -> list[Result]:
    script = [twin.folder / "on", Path(__file__).with_name("predicting.py"), twin.server]
    env = twin.environment("exact") | {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "SPECTUNE_HOME": str(twin.state_of_spectune),
    }
    results = []
    with chdir(models):
        printed = subprocess.check_output([*script, *map(str, seeds)], env=env)
        for seed, (before, after_one) in zip(seeds, json.loads(printed), strict=True):
            with launched(twin, [*draw(seed).flags, *draw(seed).placement]) as watch:
                counted = sum(watch.fill())
            results.append(Result(seed, before / counted, after_one / counted))
    return results


def write_models(seeds: Sequence[int], folder: Path) -> None:
    for name in {word for seed in seeds for word in draw(seed).flags if word.endswith(".gguf")}:
        write_hollow(folder, Path(name).stem)


def _check(seeds: range, builds: Sequence[Path], folder: Path) -> None:
    groups: dict[tuple[int, bool, int], list[int]] = defaultdict(list)
    for seed in seeds:
        groups[seed % _MACHINES, draw(seed).is_newest, draw(seed).cards].append(seed)
    write_models(seeds, folder)

    def on_a_machine(number: int, key: tuple[int, bool, int]) -> list[Result]:
        machine = Machine((_ENDLESS,) * key[2], seed=seeds[0] + number)
        return measure(groups[key], install(machine, builds[key[1]], folder / str(number)), folder)

    jobs = (delayed(on_a_machine)(*each) for each in enumerate(groups))
    results = [each for some in Parallel(min(os.cpu_count() or 1, 3))(jobs) for each in some]
    families: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        families[draw(result.seed).family].append(result)
    print(
        "| Family | Configs | Before a launch: within 3% | Worst | After one: within 1% | Worst |"
    )
    print("|---|---|---|---|---|---|")
    for family, some in [*sorted(families.items()), ("all", results)]:
        cells = _errors([r.before for r in some], 0.03), _errors([r.after_one for r in some], 0.01)
        print(f"| {family} | {len(some)} | {' | '.join(cells)} |")
    pairs = [(result.before, room) for result in results for room in _ROOMS]
    too_bold = fmean(predicted <= room for predicted, room in pairs if room < 1)
    too_shy = fmean(predicted > room for predicted, room in pairs if room >= 1 + _SPARE)
    print(f"\nWith up to 10% too little room, {too_bold:.1%} are said to fit.")
    print(f"With 3% to 10% to spare, {too_shy:.1%} are said not to fit.")
    for result in (r for r in results if abs(r.before - 1) > 0.03 or abs(r.after_one - 1) > 0.01):
        print(result, *draw(result.seed).flags, *draw(result.seed).placement, file=sys.stderr)


def _errors(ratios: Sequence[float], bound: float) -> str:
    errors = [ratio - 1 for ratio in ratios]
    return f"{fmean(abs(error) <= bound for error in errors):.1%} | {max(errors, key=abs):+.1%}"


def _time(build: Path, folder: Path) -> None:
    folder.mkdir()
    paths = [write_hollow(folder, f"llama-70b-{quant}") for quant in _QUANTS]
    twin = install(Machine((RTX_3090, RTX_3090)), build, folder / "twin")

    def seconds(*commands: Sequence[object]) -> float:
        started = time.perf_counter()
        with TemporaryDirectory() as cache:  # so that every header is read again
            env = twin.environment("exact") | {"XDG_CACHE_HOME": cache, "SPECTUNE_HOME": cache}
            for argv in commands:
                subprocess.run(list(map(str, argv)), env=env, check=True, capture_output=True)
        return time.perf_counter() - started

    ours = [*twin.spectune, "estimate", paths[0], "--server", twin.server]
    flags = ["-c", 32768, "-np", 1, "--fit-print", "on"]
    theirs = [[twin.folder / "llama-fit-params", "-m", path, *flags] for path in paths]
    rounds = [(seconds(ours), seconds(*theirs)) for _ in range(_TIMINGS)]
    own, other = map(median, zip(*rounds, strict=True))
    print(
        f"For a 70B model with five quants, `estimate` takes {own:.1f} s: {own / other:.1f} times "
        f"the {other:.1f} s of one llama-fit-params call for each."
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.memory", description=__doc__)
    parser.add_argument("--configs", type=int, default=200, help="0 only times `estimate`")
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    args = parser.parse_args()
    builds = fetch_server(lambda news: print(news, file=sys.stderr)), build_server()
    print("Simulated.\n")
    with TemporaryDirectory() as folder:
        if args.configs:
            _check(range(args.first, args.first + args.configs), builds, Path(folder))
        _time(builds[0], Path(folder) / "timed")


if __name__ == "__main__":
    main()
