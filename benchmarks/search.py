"""Speed lost against the true optimum, in simulated worlds, beside random search and plain TPE.

python -m benchmarks.search [--seeds 30] [--open]
"""

import argparse
import itertools
import math
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean, median, quantiles

import optuna
from joblib import Parallel, delayed

from benchmarks.rigs.simulated import MODEL
from benchmarks.rigs.world import World
from benchmarks.rigs.world_bench import WorldBench, space_of, tune_in
from benchmarks.rigs.worlds import HELD_OUT, OPEN
from tuner.core.config import Config, Drafter, Placement
from tuner.core.measurement import Limits, Outcome
from tuner.core.profile import Step, Verdict
from tuner.core.wishes import DEFAULT_MAX_KLD
from tuner.search.ranking import leader
from tuner.search.run import Run
from tuner.search.verdict import decide

_PLAIN = Config(MODEL)
_MOST_LAYERS = 49


@dataclass(frozen=True)
class Result:
    loss: float  # of the finalist
    rivals: tuple[float, ...]
    launches: int
    minutes: float
    is_confirmed: bool
    share_of_gain: float  # of the recommendation
    claim_over_truth: float | None
    is_covered: bool


def optimum_seconds(world: World) -> float:
    """A climb through the default space from the best of a grid, for each quant and stack."""
    space = space_of(world)

    def climb(path: str, drafters: tuple[Drafter, ...]) -> float:
        seconds = _best_seconds(world, Config(path, drafters))
        for index, drafter in enumerate(drafters):
            kind = next(kind for kind in space.kinds if kind.type == drafter.type)
            for name, values in kind.values.items():
                moves = (kind.nearest(drafter, **{name: value}) for value in values)
                options = [(*drafters[:index], move, *drafters[index + 1 :]) for move in moves]
                best = min(options, key=lambda each: _best_seconds(world, Config(path, each)))
                if _best_seconds(world, Config(path, best)) < seconds:
                    return climb(path, best)
        return seconds

    grids = [kind.grid() for kind in space.kinds if kind.is_ngram and world.edits]
    ngrams = [min(grid, key=lambda d: _best_seconds(world, Config(MODEL, (d,)))) for grid in grids]
    models = [d for k in space.kinds if not k.is_ngram for d in k.starting_points(k.files[0])]
    starts = [(), *((each,) for each in ngrams + models), *itertools.product(ngrams, models[:1])]
    return min(climb(path, drafters) for path in _admitted(world) for drafters in starts)


def _admitted(world: World) -> list[str]:
    quants = world.card.quants if world.card else {MODEL: (0, 0)}
    return [path for path, (_, divergence) in quants.items() if divergence <= DEFAULT_MAX_KLD]


@cache
def _best_seconds(world: World, config: Config) -> float:
    placed = (replace(config, placement=Placement(n)) for n in range(_MOST_LAYERS, -1, -1))
    return world.true_seconds(next(c for c in placed if not world.is_over(c)))


def rival_seconds(
    world: World, seed: int, sampler: optuna.samplers.BaseSampler, ours: Run
) -> float:
    """The flat space, on the same requests for the same time. It is told which quants may win."""
    bench, space = WorldBench(world, seed), space_of(world)
    space = replace(space, quants=tuple(q for q in space.quants if q.path in _admitted(world)))
    study, limits = optuna.create_study(sampler=sampler), Limits(ours.bench.now(), math.inf)
    times: dict[Config, float] = {}
    config, asked = _PLAIN, None
    while bench.now() < limits.deadline:
        launch = bench.measure(config, bench.workload[: ours.searched], limits, lambda _: True)
        is_ok = launch.outcome is Outcome.OK
        times[config] = launch.serving_seconds if is_ok else 4 * times.get(_PLAIN, math.inf)
        if asked:
            study.tell(asked, math.log(times[config]))
        config = space.suggest(asked := study.ask(), _PLAIN)
        if world.card:
            config = replace(config, placement=Placement(asked.suggest_int("ngl", 0, _MOST_LAYERS)))
    return world.true_seconds(min(times, key=times.__getitem__))


def try_once(world: World, seed: int, best_seconds: float, *, with_rivals: bool = True) -> Result:
    run = tune_in(world, seed)
    decision, finalist, usual = decide(run), leader(run), world.true_seconds(_PLAIN)
    samplers = (optuna.samplers.RandomSampler(seed), optuna.samplers.TPESampler(seed=seed))
    rivals = [rival_seconds(world, seed, each, run) for each in samplers if with_rivals]
    gain = usual / world.true_seconds(decision.config)
    claim = decision.speedup if decision.verdict is Verdict.FASTER else None
    return Result(
        loss=1 - best_seconds / world.true_seconds(finalist.config if finalist else _PLAIN),
        rivals=tuple(1 - best_seconds / seconds for seconds in rivals),
        launches=sum(trial.step is Step.SEARCH for trial in run.trials),
        minutes=run.bench.now() / 60,
        is_confirmed=decision.verdict is Verdict.FASTER,
        share_of_gain=(gain - 1) / (usual / best_seconds - 1),
        claim_over_truth=claim.estimate / gain if claim else None,
        is_covered=bool(claim and claim.low <= gain <= claim.high),
    )


def try_world(world: World, seeds: int) -> list[Result]:
    best_seconds = optimum_seconds(world)
    return [try_once(world, seed, best_seconds) for seed in range(seeds)]


def describe(name: str, results: list[Result]) -> str:
    losses = [result.loss for result in results]
    rivals = [median(result.rivals[index] for result in results) for index in (0, 1)]
    return (
        f"| {name} | {median(losses):.1%} | {quantiles(losses, n=10)[-1]:.1%} | "
        f"{rivals[0]:.0%} | {rivals[1]:.0%} | {fmean(r.launches for r in results):.1f} | "
        f"{median(r.minutes for r in results):.0f}, {max(r.minutes for r in results):.0f} | "
        f"{fmean(r.is_confirmed for r in results):.0%} | "
        f"{median(r.share_of_gain for r in results):.0%} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--open", action="store_true", help="leave the held-out worlds unseen")
    args = parser.parse_args()
    worlds = OPEN | {f"{name} (held out)": w for name, w in HELD_OUT.items() if not args.open}
    results = Parallel(-1, backend="multiprocessing")(
        delayed(try_world)(world, args.seeds) for world in worlds.values()
    )

    print(f"Simulated: {args.seeds} seeds a world, at the automatic budget.")
    print(
        "| World | Median loss | 90th percentile | Random | Plain TPE | Search launches "
        "| Minutes: median, most | Confirmed | Share of the gain |"
    )
    everything = [result for each in results for result in each]
    for name, each in [*zip(worlds, results, strict=True), ("All", everything)]:
        print(describe(name, each))
    claims = [result for result in everything if result.claim_over_truth]
    bias = math.exp(fmean(math.log(result.claim_over_truth or 1) for result in claims)) - 1
    covered = fmean(result.is_covered for result in claims)
    print(f"Claimed against true gain: bias {bias:+.1%}; the 90% interval held it in {covered:.1%}")


if __name__ == "__main__":
    main()
