"""How long `spectune --help` takes, against importing the libraries that a run needs.

python -m benchmarks.startup [ROUNDS]

Run nothing else meanwhile.
"""

import statistics
import subprocess
import sys
import time

from tuner.cli.commands import command_names

_IMPORTS = "import optuna.samplers, rich.console, httpx"
_COMMANDS = {
    f'python -c "{_IMPORTS}"': ["-c", _IMPORTS],
    "spectune --help": ["-m", "tuner", "--help"],
    "spectune --version": ["-m", "tuner", "--version"],
    "spectune report --help": ["-m", "tuner", "report", "--help"],
    'python -c ""': ["-c", ""],
}


def _seconds(words: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *words], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main() -> None:
    number = int(sys.argv[1]) if sys.argv[1:] else 20
    # The commands take turns, so that drift touches all alike. The first round warms the caches.
    rounds = [[_seconds(words) for words in _COMMANDS.values()] for _ in range(number + 1)][1:]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    print(f"Medians of {number} rounds, with {len(command_names())} subcommands")
    for label, median in zip(_COMMANDS, medians, strict=True):
        print(f"  {median * 1000:5.0f} ms  {median / medians[0]:.2f} of the imports  {label}")


if __name__ == "__main__":
    main()
