"""The search space as it applies to this run: the file's ranges, cut to what is on offer."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tuner.core.config import Drafter, DrafterOffer
from tuner.search.space_file import SpaceFile

if TYPE_CHECKING:
    import optuna

NO_DRAFTER = "none"
_KIND = "drafter"
_MODEL = "model"

Params = dict[str, Any]


@dataclass(frozen=True)
class Kind:
    """One type of drafter: its files, the values of each setting, and where to start."""

    type: str
    models: tuple[str, ...]
    values: Mapping[str, Sequence[float]]
    starts: tuple[Mapping[str, float], ...]

    def starting_params(self) -> list[Params]:
        """Every start with the first model, then the first start with each other model."""
        starts = self.starts or ({n: v[len(v) // 2] for n, v in self.values.items()},)
        points: list[Params] = [dict(start) for start in starts]
        if self.models:
            first, *others = self.models
            points = [{**point, _MODEL: first} for point in points]
            points[1:1] = [{**starts[0], _MODEL: model} for model in others]
        return [{_KIND: self.type, **{self._param(n): v for n, v in p.items()}} for p in points]

    def suggest(self, trial: "optuna.Trial") -> Drafter:
        settings: dict[str, Any] = {
            name: _suggest(trial, self._param(name), values) for name, values in self.values.items()
        }
        if self.models:
            settings[_MODEL] = trial.suggest_categorical(self._param(_MODEL), self.models)
        return Drafter(self.type, **settings)

    def _param(self, name: str) -> str:
        return f"{self.type}.{name}"


@dataclass(frozen=True)
class Space:
    kinds: tuple[Kind, ...]
    allows_no_drafter: bool

    @property
    def choices(self) -> list[str]:
        return [NO_DRAFTER] * self.allows_no_drafter + [kind.type for kind in self.kinds]

    def starting_params(self) -> dict[str, list[Params]]:
        """Each choice's starting points, the likeliest win first."""
        plain = {NO_DRAFTER: [{_KIND: NO_DRAFTER}]} if self.allows_no_drafter else {}
        return plain | {kind.type: kind.starting_params() for kind in self.kinds}

    def suggest(self, trial: "optuna.Trial") -> tuple[Drafter, ...]:
        choice = trial.suggest_categorical(_KIND, self.choices)
        return tuple(kind.suggest(trial) for kind in self.kinds if kind.type == choice)

    def settings_at_their_top(self, drafter: Drafter) -> list[str]:
        """Where a wider range might hold something better."""
        return [
            name
            for kind in self.kinds
            if kind.type == drafter.type
            for name, values in kind.values.items()
            if len(values) > 2 and getattr(drafter, name) == values[-1]
        ]


def make_space(
    file: SpaceFile, offers: Sequence[DrafterOffer], *, allows_no_drafter: bool
) -> Space:
    kinds = []
    for name, written in file.drafters.items():
        if not (matching := [offer for offer in offers if offer.type == name]):
            continue
        offer = matching[0]
        free = {n: v for n, v in written.values.items() if n in offer.settings - set(offer.pinned)}
        starts = tuple(
            {n: free[n][free[n].index(v)] for n, v in start.items() if n in free}
            for start in written.start
        )
        values = free | {setting: [value] for setting, value in offer.pinned.items()}
        kinds.append(Kind(name, tuple(o.path for o in matching if o.path), values, starts))
    return Space(tuple(kinds), allows_no_drafter)


def _suggest(trial: "optuna.Trial", name: str, values: Sequence[float]) -> float:
    """As a range where the values are evenly spaced, so that the sampler knows their order."""
    steps = {round(b - a, 6) for a, b in itertools.pairwise(values)}
    if len(steps) != 1:
        return trial.suggest_categorical(name, values)
    low, high, (step,) = values[0], values[-1], steps
    if isinstance(low, int):
        return trial.suggest_int(name, low, int(high), step=int(step))
    return round(trial.suggest_float(name, low, high, step=step), 6)
