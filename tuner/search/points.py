"""Points of the search, as they pass between machines whose spaces may differ."""

from optuna.distributions import BaseDistribution, CategoricalDistribution

from tuner.search.space import Params

Distributions = dict[str, BaseDistribution]


def point_of(params: Params) -> Params:
    """Rounded, since the sampler's 0.3 is not quite the one that was asked for."""
    return {name: round(v, 6) if isinstance(v, float) else v for name, v in params.items()}


def is_within(point: Params, distributions: Distributions) -> bool:
    """False if it has a setting or a choice that they lack."""
    return point.keys() <= distributions.keys() and all(
        point[name] in distribution.choices
        for name, distribution in distributions.items()
        if name in point and isinstance(distribution, CategoricalDistribution)
    )
