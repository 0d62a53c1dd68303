"""Whether a long run leaks: open files, children, threads and memory, early and late in it.

python -m benchmarks.endurance [TRIALS]

One whole tune against the fake server, some of whose launches fail. Run it from a checkout.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import psutil

import tuner
from tuner.core.events import Event, TrialFinished
from tuner.core.units import size

_ROOT = Path(__file__).parent.parent
_EARLY_TRIALS = 10
_MOST_GROWTH = 1.2
# Every listed setting gets a launch, where a search of drafters would end once nothing gains.
_THREADS = list(range(1000, 1320))
_SPACE = f"[drafters.ngram-simple]\n[runtime]\nthreads = {_THREADS}\n"
_FAULTS = {str(n): ("crash", "no-load", "chatty")[n % 9 // 3] for n in _THREADS[::3]}
_WRITE_INPUT = """
from pathlib import Path
from tests.rigs.files import echo_records, write_model, write_workload
write_model(Path("big.gguf"))
write_workload(Path("work.jsonl"), echo_records(4))
"""


@dataclass(frozen=True)
class Holdings:
    files: int
    children: int
    threads: int
    memory_bytes: int

    @classmethod
    def now(cls) -> "Holdings":
        process = psutil.Process()
        children = len(process.children(recursive=True))
        return cls(process.num_fds(), children, process.num_threads(), process.memory_info().rss)


def endure(folder: Path, early: int, trials: int) -> dict[int, Holdings]:
    """What this process holds after each of those two trials."""
    held = {}

    def on_event(event: Event) -> None:
        if isinstance(event, TrialFinished) and event.trial.number in (early, trials):
            held[event.trial.number] = Holdings.now()
            if event.trial.number == trials:
                raise KeyboardInterrupt

    env = {**os.environ, "PYTHONPATH": str(_ROOT)}
    subprocess.run([sys.executable, "-c", _WRITE_INPUT], cwd=folder, env=env, check=True)
    server, space = folder / "llama-server", folder / "space.toml"
    program = shlex.join([sys.executable, "-IS", str(_ROOT / "tests" / "rigs" / "fake_server.py")])
    server.write_text(f'#!/bin/sh\n{program} "$@"\nexit $?\n')
    server.chmod(0o755)
    space.write_text(_SPACE)
    settings = {"SPECTUNE_HOME": str(folder), "TMPDIR": str(folder)}
    with mock.patch.dict(os.environ, settings, FAKE_FAULTS=json.dumps(_FAULTS)):
        tuner.tune(
            folder / "big.gguf",
            workload=folder / "work.jsonl",
            server=server,
            space=space,
            budget="10h",
            on_event=on_event,
        )
    if trials not in held:
        raise RuntimeError(f"The search ended before trial {trials}.")
    return held


def main() -> int:
    trials = int(sys.argv[1]) if sys.argv[1:] else 300
    with tempfile.TemporaryDirectory() as folder:
        held = endure(Path(folder), _EARLY_TRIALS, trials)
    print(f"{'After trial':12}{'files':>8}{'children':>10}{'threads':>9}{'memory':>10}")
    for number, each in held.items():
        memory = size(each.memory_bytes)
        print(f"{number:<12}{each.files:8}{each.children:10}{each.threads:9}{memory:>10}")
    early, late = held[_EARLY_TRIALS], held[trials]
    growth = late.memory_bytes / early.memory_bytes
    print(f"Memory ratio: {growth:.2f}")
    return int(late.files > early.files or late.children > early.children or growth > _MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
