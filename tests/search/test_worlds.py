"""The simulated worlds follow the published measurements that docs/benchmarks.md names."""

from dataclasses import replace

import pytest

from benchmarks.rigs.worlds import OPEN
from tests.rigs.runs import PLAIN
from tuner.core.config import MTP, Drafter
from tuner.search.scoring import seconds_per_token


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("fast card, MTP, new code", {1: 98.1, 2: 130.1, 4: 162.6, 6: 160.1}),
        ("fast card, MTP, prose", {1: 86.2, 2: 99.0, 4: 95.3, 6: 78.5}),
        ("MTP whose default loses", {2: 29.6, 3: 23.5}),
        ("two cards, MTP", {2: 42.8, 3: 47.5}),
    ],
)
def test_a_world_generates_at_the_published_speed_at_each_depth(name, published):
    world = OPEN[name]
    for depth, speed in published.items():
        config = replace(PLAIN, drafters=(Drafter(MTP, n_max=depth, n_min=0, p_min=0),))
        samples = [world.sample(config, request) for request in world.requests]
        assert 1 / seconds_per_token(samples) == pytest.approx(speed, rel=0.08)
