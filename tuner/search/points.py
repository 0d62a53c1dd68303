"""Points of the search in a form that holds on another machine, whose folders differ."""

import os
from collections.abc import Mapping
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution

Params = dict[str, Any]
Distributions = dict[str, BaseDistribution]


class Points:
    """Translates by the distributions that this machine's trials have shown so far."""

    def __init__(self) -> None:
        self._distributions: Distributions = {}

    def learn(self, distributions: Distributions) -> None:
        self._distributions |= distributions

    def portable(self, params: Params) -> tuple[Params, Distributions]:
        point, distributions = {}, self.distributions_of(params)
        for name, value in params.items():
            if names := self._names(name):
                point[name] = names[value]
                distributions[name] = CategoricalDistribution(list(names.values()))
            else:
                point[name] = round(value, 6)
        return point, distributions

    def local(self, point: Mapping[str, Any]) -> Params | None:
        """None if it has a setting not yet seen here, or a choice that this machine lacks."""
        if not point.keys() <= self._distributions.keys():
            return None
        params = dict(point)
        for name, value in point.items():
            if choices := {text: choice for choice, text in self._names(name).items()}:
                if value not in choices:
                    return None
                params[name] = choices[value]
        return params

    def distributions_of(self, params: Params) -> Distributions:
        return {name: self._distributions[name] for name in params}

    def _names(self, name: str) -> dict[Any, Any]:
        """Each choice as others know it: a file by its name, unless two share one."""
        distribution = self._distributions[name]
        if not isinstance(distribution, CategoricalDistribution):
            return {}
        choices = distribution.choices
        short = [os.path.basename(each) if isinstance(each, str) else each for each in choices]
        return {
            choice: text if short.count(text) == 1 else choice
            for choice, text in zip(choices, short, strict=True)
        }
