"""A retune against a fresh tune, on the twin, after an upgrade that changes what drafting costs.

python -m benchmarks.retuning [HOME]...

The speeds are simulated. Each home is upgraded three times: with no change of speed, to dearer
batches, and to cheaper ones.
"""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

from joblib import Parallel, delayed

from benchmarks.homes.home import HOMES, Home
from benchmarks.homes.judging import judge
from benchmarks.homes.visiting import moved_into, run_spectune, tune
from benchmarks.twin.install import install
from tuner.demo.downloads import fetch_server

_FACTORS = (1, 3, 1 / 3)  # on what each further token adds to a short batch


def compare(home: Home, server: Path, factor: float) -> str:
    traits = home.machine.traits
    steps = tuple(1 + (step - 1) * factor for step in traits.batch_steps)
    with moved_into(home, server) as twin:
        tune(home, twin, "quick")
        install(home.machine, server, twin.folder, replace(traits, batch_steps=steps))
        short = run_spectune(twin, "quick", ["retune", "--force"])
        shutil.rmtree(twin.state_of_spectune)
        full = tune(home, twin, "quick")
        ours, best = (judge(home, twin, each["recommended"]["argv"][1:]) for each in (short, full))
    return (
        f"{home.name}, steps times {factor:.2g}: the retune has "
        f"{ours.tokens_per_second / best.tokens_per_second:.0%} of a fresh tune's speed, in "
        f"{short['elapsed_seconds'] / full['elapsed_seconds']:.0%} of its time (simulated)"
    )


def main() -> None:
    server, homes = fetch_server(print), [HOMES[name] for name in sys.argv[1:] or ["slow-disk"]]
    jobs = (delayed(compare)(home, server, factor) for home in homes for factor in _FACTORS)
    print(*Parallel(2)(jobs), sep="\n")


if __name__ == "__main__":
    main()
