"""How often the confirmation is right, on the simulated bench.

python -m benchmarks.confirmation
"""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from benchmarks.simulated import MODEL, SimulatedBench, make_requests
from tuner.core.config import Config, Runtime
from tuner.core.profile import Confirmation, Step
from tuner.core.request import Request
from tuner.search.baseline import measure_baseline
from tuner.search.budget import Budget
from tuner.search.decide.confirmation import summarise
from tuner.search.history import Brief
from tuner.search.race import race
from tuner.search.runner import Runner
from tuner.search.space.choices import Space

_BASELINE = Config(MODEL)
_FINALIST = Config(MODEL, runtime=Runtime(threads=2))
_POPULATION = make_requests(400)
_WORKLOAD_SIZE = 40
_LEAST_GAIN, _MOST_GAIN = 0.5, 5


@dataclass(frozen=True)
class Conditions:
    budget_seconds: float = 300
    request_noise: float = 0
    drift_per_minute: float = 0


def pooled_gain(gains: Mapping[str, float], requests: Sequence[Request] = _POPULATION) -> float:
    return sum(r.max_tokens for r in requests) / sum(r.max_tokens / gains[r.id] for r in requests)


def equal_gains() -> dict[str, float]:
    return {request.id: 1 for request in _POPULATION}


@cache
def varied_gains(pooled: float) -> dict[str, float]:
    """Gains spread from 0.5 to 5 on a log scale, skewed until they pool to `pooled`."""
    low, high = 0.01, 10.0
    for _ in range(40):
        skew = (low + high) / 2
        gains = {
            request.id: _LEAST_GAIN
            * (_MOST_GAIN / _LEAST_GAIN) ** ((index / (len(_POPULATION) - 1)) ** skew)
            for index, request in enumerate(_POPULATION)
        }
        low, high = (skew, high) if pooled_gain(gains) > pooled else (low, skew)
    return gains


def confirmations(
    gains: Mapping[str, float], seeds: int, conditions: Conditions
) -> list[Confirmation | None]:
    """One for each seed, on its own draw of prompts, with 3% launch noise."""
    results = []
    for seed in range(seeds):
        bench = SimulatedBench(
            seed,
            gain=lambda config, request: gains[request.id] if config == _FINALIST else 1,
            request_noise=conditions.request_noise,
            drift_per_minute=conditions.drift_per_minute,
        )
        requests = random.Random(f"prompts {seed}").sample(_POPULATION, _WORKLOAD_SIZE)
        budget = Budget(conditions.budget_seconds, bench.now())
        run = Runner(Brief(_BASELINE, requests, budget, Space((), True)), bench)
        measure_baseline(run)
        # In place of a search, which would favour the finalist on its own prompts.
        first = run.history.yardstick
        run.record(Step.SEARCH, replace(first.measurement, config=_FINALIST), first.reference)
        race(run, _FINALIST)
        results.append(summarise(run.history))
    return results


def win_rate(results: Sequence[Confirmation | None]) -> float:
    return sum(bool(result and result.is_win) for result in results) / len(results)


def doubt_rate(results: Sequence[Confirmation | None]) -> float:
    return sum(bool(each and each.is_likely and not each.is_win) for each in results) / len(results)


def coverage(results: Sequence[Confirmation | None], truth: float) -> float:
    intervals = [result.speedup for result in results if result]
    return sum(each.low <= truth <= each.high for each in intervals) / len(intervals)


def main() -> None:
    print("Simulated: 2,000 confirmations a cell, 3% launch noise.")
    print("Share called faster, and in brackets the share left unconfirmed with a likely gain:")
    print(f"{'':34}{'equal':>16}{'1.5x':>16}{'1.0x':>16}{'0.9x':>16}{'interval holds 1.5':>20}")
    for label, conditions in {
        "5m budget": Conditions(),
        "10m budget": Conditions(budget_seconds=600),
        "5m, and 5% noise on each request": Conditions(request_noise=0.05),
        "5m, and slowing by 2% a minute": Conditions(drift_per_minute=0.02),
    }.items():
        truths = [equal_gains(), *map(varied_gains, (1.5, 1.0, 0.9))]
        results = [confirmations(gains, 2000, conditions) for gains in truths]
        rates = "".join(f"{win_rate(each):8.1%} ({doubt_rate(each):5.1%})" for each in results)
        print(f"{label:34}{rates}{coverage(results[1], 1.5):20.1%}")


if __name__ == "__main__":
    main()
