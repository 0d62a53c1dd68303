"""Speed lost against the true optimum, in simulated worlds, beside random search and plain TPE.

python -m benchmarks.search [--seeds 30] [--open]
"""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean, geometric_mean, median, quantiles

import optuna
from joblib import Parallel, delayed

from benchmarks.rigs.optimum import MOST_LAYERS, admitted, optimum
from benchmarks.rigs.simulated import MODEL
from benchmarks.rigs.world import World
from benchmarks.rigs.world_bench import WorldBench, space_of, tune_in
from benchmarks.rigs.worlds import HELD_OUT, OPEN
from tuner.core.config import Config, Placement
from tuner.core.measurement import Limits, Outcome
from tuner.core.profile import Step, Verdict
from tuner.search.ranking import leader
from tuner.search.run import Run
from tuner.search.verdict import decide

_PLAIN = Config(MODEL)
_SHORT = 0.5
_RIVALS_TIMES = (_SHORT, 1, 3)  # as multiples of spectune's whole run at the automatic budget
_HOUR, _ENOUGH_OF_THE_GAIN = 60, 0.8


@dataclass(frozen=True)
class Result:
    """Gains are true ones, against the defaults."""

    finalist: float
    hurried: float  # the finalist, with a stated budget that is shorter
    recommended: float
    rivals: tuple[float, ...]  # random search and then TPE, at each of their times
    launches: int
    minutes: float
    is_confirmed: bool
    claim_over_truth: float | None
    is_covered: bool
    best: float = 1

    def loss(self, gain: float) -> float:
        return 1 - gain / self.best

    @property
    def is_success(self) -> bool:
        has_enough = self.recommended - 1 >= _ENOUGH_OF_THE_GAIN * (self.best - 1)
        return self.is_confirmed and self.minutes <= _HOUR and has_enough


def rival_picks(
    world: World, seed: int, sampler: optuna.samplers.BaseSampler, ours: Run
) -> list[Config]:
    """Its pick at each of its times.

    It searches the flat space on the same requests, and is told which quants may win.
    """
    bench, space = WorldBench(world, seed), space_of(world)
    space = replace(space, quants=tuple(q for q in space.quants if q.path in admitted(world)))
    study, requests = optuna.create_study(sampler=sampler), bench.workload[: ours.searched]
    times: dict[Config, float] = {}
    config, asked, picks = _PLAIN, None, []
    for multiple in _RIVALS_TIMES:
        while bench.now() < multiple * ours.bench.now():
            launch = bench.measure(config, requests, Limits(math.inf, math.inf), lambda _: True)
            is_ok = launch.outcome is Outcome.OK
            times[config] = launch.serving_seconds if is_ok else 4 * times.get(_PLAIN, math.inf)
            if asked:
                study.tell(asked, math.log(times[config]))
            config = space.suggest(asked := study.ask(), _PLAIN)
            if world.card:
                layers = asked.suggest_int("ngl", 0, MOST_LAYERS)
                config = replace(config, placement=Placement(layers))
        picks.append(min(times, key=times.__getitem__))
    return picks


def try_once(world: World, seed: int, gain: Callable[[Config], float]) -> Result:
    run = tune_in(world, seed)
    decision, finalist = decide(run), leader(run)
    hurried = leader(tune_in(world, seed, _SHORT * run.bench.now()))
    samplers = (optuna.samplers.RandomSampler(seed), optuna.samplers.TPESampler(seed=seed + 1000))
    rivals = [rival_picks(world, seed, sampler, run) for sampler in samplers]
    claim = decision.speedup if decision.verdict is Verdict.FASTER else None
    return Result(
        finalist=gain(finalist.config if finalist else _PLAIN),
        hurried=gain(hurried.config if hurried else _PLAIN),
        recommended=gain(decision.config),
        rivals=tuple(gain(pick) for picks in rivals for pick in picks),
        launches=sum(trial.step is Step.SEARCH for trial in run.trials),
        minutes=run.bench.now() / 60,
        is_confirmed=decision.verdict is Verdict.FASTER,
        claim_over_truth=claim.estimate / gain(decision.config) if claim else None,
        is_covered=bool(claim and claim.low <= gain(decision.config) <= claim.high),
    )


def try_world(name: str, world: World, seeds: int) -> list[Result]:
    usual = world.true_seconds(_PLAIN)
    gain = cache(lambda config: usual / world.true_seconds(config))
    results = [try_once(world, seed, gain) for seed in range(seeds)]
    climbed = gain(optimum(world))
    best = max(climbed, *(max(r.finalist, r.hurried, *r.rivals) for r in results))
    if best > climbed:
        print(f"{name}: a run beat the climb by {best / climbed - 1:.2%}, and is the optimum.")
    return [replace(result, best=best) for result in results]


def describe_losses(results: list[Result]) -> list[str]:
    losses = [result.loss(result.finalist) for result in results]
    rivals = [f"{median(r.loss(r.rivals[i]) for r in results):.0%}" for i in range(6)]
    return [
        f"{median(losses):.1%}",
        f"{quantiles(losses, n=10)[-1]:.1%}",
        f"{fmean(r.launches for r in results):.0f}",
        f"{median(r.loss(r.hurried) for r in results):.1%}",
        ", ".join(rivals[:3]),
        ", ".join(rivals[3:]),
    ]


def describe_answers(results: list[Result]) -> list[str]:
    claims = [result.claim_over_truth for result in results if result.claim_over_truth]
    return [
        f"{median(r.best for r in results):.2f}",
        f"{min(r.recommended for r in results):.2f}",
        f"{median(r.minutes for r in results):.0f}, {max(r.minutes for r in results):.0f}",
        f"{fmean(r.is_confirmed for r in results):.0%}",
        f"{fmean(r.is_success for r in results):.0%}",
        f"{geometric_mean(claims) - 1:+.1%}" if claims else "",
        f"{sum(r.is_covered for r in results) / len(claims):.0%}" if claims else "",
    ]


_TABLES = {
    "Median loss | 90th percentile | Search launches | In half the time | Random "
    "| Plain TPE": describe_losses,
    "Best gain | Worst answer | Minutes: median, most | Confirmed | In an hour, with 80% "
    "| Claim's bias | Interval holds": describe_answers,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--open", action="store_true", help="leave the held-out worlds unseen")
    args = parser.parse_args()
    worlds = OPEN | {f"{name} (held out)": w for name, w in HELD_OUT.items() if not args.open}
    results = Parallel(-1, backend="multiprocessing", batch_size=1)(
        delayed(try_world)(name, world, args.seeds) for name, world in worlds.items()
    )

    print(f"Simulated: {args.seeds} seeds a world, at the automatic budget.")
    everything = [result for each in results for result in each]
    for heading, describe in _TABLES.items():
        print(f"\n| World | {heading} |")
        for name, each in [*zip(worlds, results, strict=True), ("All", everything)]:
            print(f"| {name} | {' | '.join(describe(each))} |")


if __name__ == "__main__":
    main()
