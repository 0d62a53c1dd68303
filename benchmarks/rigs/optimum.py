"""Finds a simulated world's fastest config from its true speeds, by none of the search's means."""

import itertools
import random
from collections.abc import Iterable
from functools import cache
from typing import Any

from benchmarks.rigs.simulated import MODEL
from benchmarks.rigs.world import World
from benchmarks.rigs.world_bench import space_of
from tuner.core.config import Config, Drafter, Placement
from tuner.core.wishes import DEFAULT_MAX_KLD
from tuner.search.kinds import Kind

MOST_LAYERS = 49
_STARTS = 40

Drafters = tuple[Drafter, ...]


def admitted(world: World) -> list[str]:
    """The files that pass the quality limit."""
    quants = world.card.quants if world.card else {MODEL: (0, 0)}
    return [path for path, (_, divergence) in quants.items() if divergence <= DEFAULT_MAX_KLD]


def optimum(world: World) -> Config:
    """Every setting of a model drafter is tried; n-gram ones, alone or stacked, are climbed."""
    paths = admitted(world)
    return min((_on_file(world, path) for path in paths), key=world.true_seconds)


def _on_file(world: World, path: str) -> Config:
    def placed(drafters: Drafters) -> Config:
        configs = (
            Config(path, drafters, placement=Placement(n)) for n in range(MOST_LAYERS, -1, -1)
        )
        return next(config for config in configs if not world.is_over(config))

    seconds = cache(lambda drafters: world.true_seconds(placed(drafters)))

    def best(options: Iterable[Drafters]) -> Drafters:
        return min(options, key=seconds)

    def climb(kind: Kind, beneath: Drafters) -> Drafters:
        points = _points(kind)
        starts = random.Random(0).sample(points, min(_STARTS, len(points)))
        here = best((start, *beneath) for start in starts)
        while True:
            near = (point for point in points if _settings_apart(kind, point, here[0]) <= 1)
            if seconds(move := best((point, *beneath) for point in near)) >= seconds(here):
                return here
            here = move

    kinds = space_of(world).kinds
    models = [(point,) for kind in kinds if not kind.is_ngram for point in _points(kind)]
    models = sorted(models, key=seconds)[:_STARTS]
    found = [(), *models[:1]]
    found += [climb(k, beneath) for k in kinds if k.is_ngram and world.edits for beneath in found]
    stack = best(found)
    return placed(best([stack, *((*stack[:-1], *model) for model in models)]))


def _points(kind: Kind) -> list[Drafter]:
    combinations = itertools.product(*kind.values.values())
    points: list[dict[str, Any]] = [dict(zip(kind.values, c, strict=True)) for c in combinations]
    return [
        Drafter(kind.type, kind.files[0], **point)
        for point in points
        if point.get("n_min", 0) <= point.get("n_max", 0)
    ]


def _settings_apart(kind: Kind, first: Drafter, second: Drafter) -> int:
    return sum(getattr(first, name) != getattr(second, name) for name in kind.values)
