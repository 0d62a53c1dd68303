"""One type of drafter in a search space: its files, its settings' values, and where to start."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from tuner.core.config import Drafter

if TYPE_CHECKING:
    import optuna

_FILE = "model"
_GRID_VALUES = 10


@dataclass(frozen=True)
class Kind:
    type: str
    files: tuple[str | None, ...]  # None for an n-gram drafter, or a head inside the model
    values: Mapping[str, Sequence[float]]
    starts: tuple[Mapping[str, float], ...]

    @property
    def is_ngram(self) -> bool:
        return Drafter(self.type).is_ngram

    def starting_points(self, file: str | None) -> list[Drafter]:
        """A setting that a start leaves out takes the middle of its range."""
        middle = {name: values[len(values) // 2] for name, values in self.values.items()}
        return [self._drafter(file, middle | dict(start)) for start in self.starts or ({},)]

    def grid(self) -> list[Drafter]:
        """Points spread over an n-gram drafter's space, few enough to replay them all."""
        axes = [_thinned(values) for values in self.values.values()]
        points = (dict(zip(self.values, each, strict=True)) for each in itertools.product(*axes))
        return [each for point in points if _is_possible(each := self._drafter(None, point))]

    def moves(self, drafter: Drafter) -> list[Drafter]:
        """The points that differ from `drafter` in one setting at most."""
        changes: Iterator[dict[str, Any]] = (
            {name: value} for name, values in self.values.items() for value in values
        )
        return [each for change in changes if _is_possible(each := replace(drafter, **change))]

    def nearest(self, drafter: Drafter, **changes: float) -> Drafter:
        """The point of this space that is closest to `drafter`, with these settings changed."""
        start, settings = self.starting_points(drafter.model)[0], {}
        for name, values in self.values.items():
            given = (changes.get(name), getattr(drafter, name), getattr(start, name))
            wanted = next(value for value in given if value is not None)
            settings[name] = min((abs(value - wanted), value) for value in values)[1]
        return self._drafter(drafter.model, settings)

    def suggest(self, trial: "optuna.Trial") -> Drafter:
        file = self.files[0]
        if len(self.files) > 1:
            names = list(map(self._name_of, self.files))
            file = self.files[names.index(trial.suggest_categorical(self._param(_FILE), names))]
        settings = {n: _suggest(trial, self._param(n), values) for n, values in self.values.items()}
        drafter = self._drafter(file, settings)
        return drafter if _is_possible(drafter) else replace(drafter, n_min=drafter.n_max)

    def params_of(self, drafter: Drafter) -> dict[str, Any]:
        params = {name: getattr(drafter, name) for name in self.values}
        if len(self.files) > 1:
            params[_FILE] = self._name_of(drafter.model)
        return {self._param(name): value for name, value in params.items()}

    def _drafter(self, file: str | None, settings: Mapping[str, Any]) -> Drafter:
        return Drafter(self.type, file, **settings)

    def _name_of(self, file: str | None) -> str:
        """Not its path, which may differ between machines that share a study."""
        return f"{self.files.index(file) + 1}: {PurePath(file or 'built in').name}"

    def _param(self, name: str) -> str:
        return f"{self.type}.{name}"


def _is_possible(drafter: Drafter) -> bool:
    return not (drafter.n_min and drafter.n_max and drafter.n_min > drafter.n_max)


def _thinned(values: Sequence[float]) -> list[float]:
    """Closer together at the low end, where a step matters more."""
    if len(values) <= _GRID_VALUES:
        return list(values)
    shares = ((step / (_GRID_VALUES - 1)) ** 1.5 for step in range(_GRID_VALUES))
    return sorted({values[round(share * (len(values) - 1))] for share in shares})


def _suggest(trial: "optuna.Trial", name: str, values: Sequence[float]) -> float:
    """As a range where the values are evenly spaced, so that the sampler knows their order."""
    steps = {round(b - a, 6) for a, b in itertools.pairwise(values)}
    if len(steps) != 1:
        return trial.suggest_categorical(name, values)
    low, high, (step,) = values[0], values[-1], steps
    if isinstance(low, int):
        return trial.suggest_int(name, low, int(high), step=int(step))
    return round(trial.suggest_float(name, low, high, step=step), 6)
