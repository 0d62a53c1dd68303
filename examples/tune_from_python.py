"""Tune from Python.

python examples/tune_from_python.py MODEL.gguf LLAMA_SERVER [BUDGET]
"""

import shlex
import sys
from pathlib import Path

import tuner


def report(event: tuner.Event) -> None:
    if trial := getattr(event, "trial", None):
        print(f"{trial.step} {trial.config.label}: {trial.outcome}")


def main(model: str, server: str, budget: str = "auto") -> None:
    workload = Path(__file__).with_name("workload.jsonl")
    try:
        profile = tuner.tune(
            model, server=server, workload=workload, budget=budget, on_event=report
        )
    except tuner.SpectuneError as error:
        sys.exit(str(error))
    print(f"{profile.verdict}: {profile.reason}")
    print(shlex.join(profile.recommended.argv))


if __name__ == "__main__":
    main(*sys.argv[1:])
