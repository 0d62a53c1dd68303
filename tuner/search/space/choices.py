"""The search space as it applies to this run: the file's ranges, cut to what is on offer."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from tuner.core.config import Config, Drafter, DrafterOffer
from tuner.core.profile import Quant
from tuner.core.settings import MTP, RUNTIME
from tuner.search.space.file import SpaceFile

if TYPE_CHECKING:
    import optuna

_FILE = "model"
_GRID_VALUES = 10
NO_DRAFTER = "none"
_KIND, _STACKED, _QUANT = "drafter", "stacked", "quant"
_UNCHANGED = "as given"
Params = dict[str, Any]


@dataclass(frozen=True)
class Kind:
    """One type of drafter: its files, its settings' values, and where to start."""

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


@dataclass(frozen=True)
class Space:
    kinds: tuple[Kind, ...]
    allows_no_drafter: bool
    allows_stacks: bool = False  # of an n-gram drafter on a model drafter
    quants: tuple[Quant, ...] = ()  # other than the user's
    own_size_bytes: int = 0
    headless: frozenset[str] = frozenset()  # the quants, the user's too, without an MTP head
    runtime: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # other than the user's

    @property
    def choices(self) -> list[str]:
        return [NO_DRAFTER] * self.allows_no_drafter + [kind.type for kind in self.kinds]

    @property
    def has_alternatives(self) -> bool:
        return bool(self.kinds or self.quants or self.runtime)

    def kind_of(self, drafter: Drafter) -> Kind | None:
        kinds = (k for k in self.kinds if k.type == drafter.type and drafter.model in k.files)
        return next(kinds, None)

    def holds(self, drafters: Sequence[Drafter]) -> bool:
        """Whether these are a point that the study can be told of."""
        if not drafters:
            return self.allows_no_drafter
        is_stack = self.allows_stacks and [d.is_ngram for d in drafters] == [True, False]
        is_inside = all((k := self.kind_of(d)) and k.nearest(d) == d for d in drafters)
        return is_inside and (len(drafters) == 1 or is_stack)

    def can_launch(self, config: Config) -> bool:
        needs_head = any(d.type == MTP and not d.model for d in config.drafters)
        return not (needs_head and config.model in self.headless)

    def on_quant(self, config: Config, path: str) -> Config:
        name = next((_name_of(quant) for quant in self.quants if quant.path == path), None)
        return replace(config, model=path, quant=name)

    def suggest(self, trial: "optuna.Trial", start: Config) -> Config:
        """`start`, with whatever the trial changes."""
        config = start
        if self.quants:
            paths = {_UNCHANGED: start.model} | {_name_of(q): q.path for q in self.quants}
            config = self.on_quant(config, paths[trial.suggest_categorical(_QUANT, list(paths))])
        if self.choices:
            config = replace(config, drafters=self._suggest_drafters(trial))
        chosen = {
            n: trial.suggest_categorical(n, [_UNCHANGED, *v]) for n, v in self.runtime.items()
        }
        runtime = replace(start.runtime, **{n: v for n, v in chosen.items() if v != _UNCHANGED})
        unmet: Params = {
            s.name: None for s in RUNTIME if s.needs and getattr(runtime, s.needs) is False
        }
        return replace(config, runtime=replace(runtime, **unmet))

    def params_of(self, config: Config) -> Params:
        """What makes `suggest` give this config."""
        params: Params = {_QUANT: config.quant or _UNCHANGED} if self.quants else {}
        for name, values in self.runtime.items():
            value = getattr(config.runtime, name)
            params[name] = value if value in values else _UNCHANGED
        if self.choices:
            types = [NO_DRAFTER, NO_DRAFTER, *(drafter.type for drafter in config.drafters)]
            params[_KIND] = types[-1]
            if self._stackable and config.drafters and not config.drafters[-1].is_ngram:
                params[_STACKED] = types[-2]
            for drafter in config.drafting:
                params |= kind.params_of(drafter) if (kind := self.kind_of(drafter)) else {}
        return params

    def settings_at_their_top(self, drafter: Drafter) -> list[str]:
        """Where a wider range might hold something better."""
        values = kind.values if (kind := self.kind_of(drafter)) else {}
        return [n for n, v in values.items() if len(v) > 2 and getattr(drafter, n) == v[-1]]

    @property
    def _stackable(self) -> list[str]:
        return [kind.type for kind in self.kinds if kind.is_ngram and self.allows_stacks]

    def _suggest_drafters(self, trial: "optuna.Trial") -> tuple[Drafter, ...]:
        kinds = {kind.type: kind for kind in self.kinds}
        types = [trial.suggest_categorical(_KIND, self.choices)]
        if self._stackable and types[0] in kinds and not kinds[types[0]].is_ngram:
            types.insert(0, trial.suggest_categorical(_STACKED, [NO_DRAFTER, *self._stackable]))
        return tuple(kinds[each].suggest(trial) for each in types if each != NO_DRAFTER)


def make_space(
    file: SpaceFile, offers: Sequence[DrafterOffer], *, allows_no_drafter: bool
) -> Space:
    """Of the drafters alone."""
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
        kinds.append(Kind(name, tuple(each.path for each in matching), values, starts))
    return Space(tuple(kinds), allows_no_drafter)


def _name_of(quant: Quant) -> str:
    return quant.name or quant.path
