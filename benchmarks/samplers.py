"""Plain TPE and random search on the homes, given the minutes that spectune took. Simulated.

python -m benchmarks.homes --json > homes.json; python -m benchmarks.samplers homes.json

They search the reference's levers, and time two requests a launch. They are favoured in three ways:
their clock has no noise, a config over the quality limit costs them nothing, and they spend no time
on a proof or a confirmation. Their pick is their fastest config that keeps the home's limits.
"""

import json
import sys
from pathlib import Path
from typing import Any

import optuna
from joblib import Parallel, delayed

from benchmarks.homes.home import HOMES, Home
from benchmarks.homes.judging import Limits, judge
from benchmarks.homes.levers import Setting, drafters_of, flags_of, levers_of, top_rung
from benchmarks.homes.visiting import moved_into
from benchmarks.twin.install import Twin
from benchmarks.twin.stopwatch import FAILURES, launched
from tuner.demo.downloads import fetch_server

_WAVES = 2
_FAILURE_SECONDS = 3  # at the least, for a launch that does not load


def _suggest(home: Home, trial: optuna.Trial) -> list[str]:
    choices = {lever.field: list(lever.values) for lever in levers_of(home)}
    choices["drafter"] = drafters_of(home)
    values: dict[str, Any] = {
        name: each[trial.suggest_int(name, 0, len(each) - 1)]
        if type(each[0]) is int
        else each[trial.suggest_categorical(name, range(len(each)))]
        for name, each in choices.items()
    }
    # No owner would try less than half of the layers, but the experts may all be in RAM.
    least = 0 if "a3b" in home.quants[0] else top_rung(home) // 2
    return flags_of(home, Setting(**values), trial.suggest_int("rung", least, top_rung(home)))


def search(
    limits: Limits, twin: Twin, sampler: optuna.samplers.BaseSampler, seconds: float
) -> float:
    """The speed of its pick; 0 if it found none."""
    home, study = limits.home, optuna.create_study(sampler=sampler, direction="maximize")
    prompts, found = home.own_prompts[: _WAVES * home.concurrency], []
    while seconds > 0:
        trial, started, speed = study.ask(), twin.skipped_seconds(), 0.0
        if limits.keeps_quality(flags := _suggest(home, trial)):
            try:
                with launched(twin, flags) as watch:
                    lap = watch.time(prompts, together=home.concurrency > 1)
                    speed = lap.tokens_per_second * (
                        max(limits.excess_bytes(twin.peak_bytes())) <= 0
                    )
            except FAILURES:
                pass
            seconds -= max(twin.skipped_seconds() - started, _FAILURE_SECONDS)
        study.tell(trial, speed)
        found += [(speed, flags)] * bool(speed)
    for _, flags in sorted(found, reverse=True):
        if not limits.broken_by(flags, judgement := judge(home, twin, flags)):
            return judgement.tokens_per_second
    return 0


def compare(visit: dict[str, Any], server: Path) -> str:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    home, samplers = HOMES[visit["home"]], optuna.samplers
    with moved_into(home, server) as twin:
        limits = Limits.of(home, own := judge(home, twin, home.command))
        floor = 0 if limits.broken_by(home.command, own) else own.tokens_per_second
        speeds = [
            max(search(limits, twin, sampler, 60 * visit["minutes"]), floor)
            for sampler in (samplers.TPESampler(seed=0), samplers.RandomSampler(seed=0))
        ]
    shares = [visit["share_of_reference"], *(each / visit["reference_speed"] for each in speeds)]
    return f"| {home.name} | {' | '.join(f'{share:.0%}' for share in shares)} |"


def main() -> None:
    visits, server = json.loads(Path(sys.argv[1]).read_bytes())["homes"], fetch_server(print)
    print("| Home | spectune | TPE | Random |\n|---|---|---|---|")
    for row in Parallel(2, return_as="generator")(delayed(compare)(v, server) for v in visits):
        print(row, flush=True)


if __name__ == "__main__":
    main()
