"""A retune against a full tune, in simulated worlds whose costs an upgrade has changed.

python -m benchmarks.retuning
"""

from dataclasses import replace
from statistics import fmean, median, quantiles

from joblib import Parallel, delayed

from benchmarks.rigs.world import World
from benchmarks.rigs.world_bench import tune_in
from benchmarks.rigs.worlds import OPEN
from tuner.core.profile import Step
from tuner.search.verdict import decide

_SEEDS = 20


def upgraded(world: World, factor: float) -> World:
    """Batches and drafts cost `factor` times as much."""
    guessers = tuple(replace(g, token_cost=g.token_cost * factor) for g in world.guessers)
    return replace(world, small_batch_cost=world.small_batch_cost * factor, guessers=guessers)


def compare(before: World, after: World, seed: int) -> tuple[float, int, int]:
    """The speed that the retune loses to the full tune, and the search launches of each."""
    winner = decide(tune_in(before, seed)).config
    runs = tune_in(after, seed + 1000, winner=winner), tune_in(after, seed + 1000)
    short, full = (after.true_seconds(decide(run).config) for run in runs)
    few, many = (sum(trial.step is Step.SEARCH for trial in run.trials) for run in runs)
    return 1 - full / short, few, many


def _try_world(world: World) -> list[tuple[float, int, int]]:
    changed = [upgraded(world, 1.5), upgraded(world, 1 / 1.5)]
    return [compare(world, changed[seed % 2], seed) for seed in range(_SEEDS)]


def main() -> None:
    worlds = {name: world for name, world in OPEN.items() if not world.card}
    results = Parallel(-1)(map(delayed(_try_world), worlds.values()))
    print(f"Simulated: {_SEEDS} seeds a world; drafting costs 1.5 times as much, or two thirds.")
    everything = [result for each in results for result in each]
    for name, each in [*zip(worlds, results, strict=True), ("All", everything)]:
        losses, few, many = zip(*each, strict=True)
        print(
            f"{name}: loses {median(losses):.1%} (mean {fmean(losses):.1%}, 90th percentile "
            f"{quantiles(losses, n=10)[-1]:.1%}), in {fmean(few):.1f} launches of {fmean(many):.1f}"
        )


if __name__ == "__main__":
    main()
