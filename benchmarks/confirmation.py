"""How often the confirmation is right, on the simulated bench.

python -m benchmarks.confirmation
"""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean

from joblib import Parallel, delayed

from benchmarks.simulated import MODEL, SimulatedBench, make_requests
from tuner.core.config import Config, Drafter, Runtime
from tuner.core.profile import Confirmation, Step
from tuner.core.protocols import Limits
from tuner.core.request import Request
from tuner.search.baseline import measure_baseline
from tuner.search.budget import Budget, most_traced
from tuner.search.decide.confirmation import summarise
from tuner.search.entries import Seen
from tuner.search.history import Brief
from tuner.search.race import race
from tuner.search.runner import Runner
from tuner.search.space.choices import Space

_BASELINE = Config(MODEL)
_FINALIST = Config(MODEL, runtime=Runtime(threads=2))
_DRAFTING = Config(MODEL, (Drafter("ngram-mod"),))  # so that it must time every request
_ANY = Limits(math.inf, math.inf)
_POPULATION = make_requests(400)
_WORKLOAD_SIZE = 72  # the most that a tune takes of a workload
_LEAST_GAIN, _MOST_GAIN = 0.5, 5
_RACES, _FIRST_SEED = 1000, 10_000  # the statistics were fitted to lower seeds


@dataclass(frozen=True)
class Conditions:
    """With 3% launch noise. No budget is the automatic one."""

    budget_seconds: float | None = None
    request_noise: float = 0
    drift_per_minute: float = 0.02
    baseline: Config = _BASELINE
    prompts: int = _WORKLOAD_SIZE


@dataclass(frozen=True)
class Result:
    confirmation: Confirmation
    seconds: float


def pooled_gain(gains: Mapping[str, float], requests: Sequence[Request] = _POPULATION) -> float:
    return sum(r.max_tokens for r in requests) / sum(r.max_tokens / gains[r.id] for r in requests)


def even_gains(gain: float) -> dict[str, float]:
    return {request.id: gain for request in _POPULATION}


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


def races(gains: Mapping[str, float], seeds: int, conditions: Conditions) -> list[Result]:
    """One for each seed, on its own draw of prompts. Each has the 40% of a budget that is kept."""
    results = []
    for seed in range(_FIRST_SEED, _FIRST_SEED + seeds):
        bench = SimulatedBench(
            seed,
            gain=lambda config, request: gains[request.id] if config == _FINALIST else 1,
            request_noise=conditions.request_noise,
            drift_per_minute=conditions.drift_per_minute,
        )
        requests = random.Random(f"prompts {seed}").sample(_POPULATION, conditions.prompts)
        budget = Budget(conditions.budget_seconds, bench.now())
        run = Runner(Brief(conditions.baseline, requests, budget, Space((), True)), bench)
        measure_baseline(run)
        # In place of a search, which would favour the finalist on its own prompts.
        searched = requests[: run.history.yardstick.searched]
        run.record(Step.SEARCH, run.launch(Step.SEARCH, _FINALIST, searched, _ANY), run.reference)
        run.add(Seen(most_traced(requests)))
        started = bench.now()
        if budget.is_stated:
            run.budget = replace(
                budget, started=started + budget.confirmation_seconds - budget.total_seconds
            )
        race(run, _FINALIST, run.history.usual_pace, run.history.paces[_FINALIST])
        confirmation = summarise(run.history)
        assert confirmation
        results.append(Result(confirmation, bench.now() - started))
    return results


def win_rate(results: Sequence[Result]) -> float:
    return fmean(each.confirmation.is_win for each in results)


def coverage(results: Sequence[Result], truth: float) -> float:
    speedups = [each.confirmation.speedup for each in results]
    return fmean(each.low <= truth <= each.high for each in speedups)


def bias(results: Sequence[Result], truth: float) -> float:
    """Of the claims: the estimates of the races that were called faster."""
    claims = [each.confirmation.speedup.estimate for each in results if each.confirmation.is_win]
    return fmean(claims) / truth - 1


def _row(label: str, gains: Mapping[str, float], conditions: Conditions) -> str:
    results, truth = races(gains, _RACES, conditions), pooled_gain(gains)
    doubts = fmean(r.confirmation.is_likely and not r.confirmation.is_win for r in results)
    cells = (
        *(f"{share:.1%}" for share in (win_rate(results), doubts, coverage(results, truth))),
        f"{bias(results, truth):+.1%}" if truth > 1.01 else "",
        f"{fmean(each.confirmation.requests for each in results):.0f}",
        f"{fmean(each.seconds for each in results):.0f}",
    )
    return f"| {label} | {' | '.join(cells)} |"


def main() -> None:
    truths = {
        "A 10% loss, mixed": varied_gains(0.9),
        "No gain, mixed": varied_gains(1.0),
        "No gain on any prompt": even_gains(1),
        "1.15 on every prompt": even_gains(1.15),
        "1.5, mixed": varied_gains(1.5),
        "3, mixed": varied_gains(3),
        "3 on every prompt": even_gains(3),
    }
    rows = [(label, gains, Conditions()) for label, gains in truths.items()]
    for words, conditions in {
        "`--budget 5m`": Conditions(300),
        "a baseline that drafts": Conditions(baseline=_DRAFTING),
        "5% noise on each request": Conditions(request_noise=0.05),
        "30 prompts": Conditions(prompts=30),
    }.items():
        rows += [(f"{t}; {words}", truths[t], conditions) for t in ("No gain, mixed", "1.5, mixed")]
    rows.append(
        ("3, mixed; a baseline that drafts", truths["3, mixed"], Conditions(baseline=_DRAFTING))
    )
    print(f"Simulated: {_RACES} races a row.\n")
    print("| Truth | `faster` | `unconfirmed` | Interval holds it | Bias | Prompts | Seconds |")
    print("|---" * 7 + "|")
    for row in Parallel(-1, return_as="generator")(delayed(_row)(*each) for each in rows):
        print(row, flush=True)


if __name__ == "__main__":
    main()
