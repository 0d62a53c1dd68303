"""Names every choice as a parameter of an Optuna study."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from tuner.core.config import Config, Drafter
from tuner.search.space.choices import EVEN, OWN, Choice, Kind
from tuner.search.space.levers import Levers

Params = dict[str, Any]
Distributions = dict[str, BaseDistribution]

_NONE, _FILE, _LAYERS = "none", "model", "gpu_layers"
_QUANT, _DRAFTER, _STACKED, _LAYOUT, _OFFLOAD = "quant", "drafter", "stacked", "layout", "offload"


@dataclass(frozen=True)
class Parameters:
    """Converts between Optuna parameters and a *point*, which is a choice and its rung.

    The rung numbers the placement, from 0 with everything in RAM to `top_rung` with everything on
    the GPUs.
    """

    levers: Levers
    top_rung: int

    @cached_property
    def distributions(self) -> Distributions:
        space, kinds = self.levers.space, self.levers.space.kinds
        values: dict[str, Sequence[Any]] = {
            _QUANT: [OWN, *(quant.name or quant.path for quant in space.quants)],
            _DRAFTER: [OWN, _NONE, *(kind.type for kind in kinds)],
            _STACKED: [_NONE, *(k.type for k in kinds if k.is_ngram and space.allows_stacks)],
            _LAYOUT: list(dict.fromkeys([EVEN, *self.levers.layouts])),
            _OFFLOAD: range(self.top_rung + 1),
            **{name: [OWN, *others] for name, others in space.runtime.items()},
        }
        for kind in kinds:
            places = (self.levers.draft_layers(Drafter(kind.type, file)) for file in kind.files)
            own: dict[str, Sequence[Any]] = {
                _FILE: [_name_of(kind, file) for file in kind.files],
                _LAYERS: list(dict.fromkeys(itertools.chain(*places))),
                **kind.values,
            }
            values |= {f"{kind.type}.{name}": each for name, each in own.items()}
        return {name: _distribution(each) for name, each in values.items()}

    def suggest(self, trial: optuna.Trial) -> tuple[Choice, int]:
        def ask(name: str) -> Any:
            wanted = self.distributions[name]
            if isinstance(wanted, IntDistribution):
                return trial.suggest_int(name, wanted.low, wanted.high, step=wanted.step)
            assert isinstance(wanted, CategoricalDistribution)
            return trial.suggest_categorical(name, wanted.choices)

        return self._point(ask)

    def point_of(self, params: Params) -> tuple[Choice, int] | None:
        """Returns the point that `params` describe.

        None if they lie outside this space, as another machine's may.
        """
        try:
            return self._point(params.__getitem__)
        except (LookupError, ValueError):
            return None

    def params_of(self, choice: Choice, rung: int) -> Params:
        space, config = self.levers.space, choice.config
        params: Params = {_QUANT: config.quant or OWN, _LAYOUT: choice.layout, _OFFLOAD: rung}
        params |= dict.fromkeys(space.runtime, OWN) | space.chosen(config.runtime)
        if config.drafters == self.levers.baseline.drafters:
            return params | {_DRAFTER: OWN}
        types = [_NONE, _NONE, *(drafter.type for drafter in config.drafters)]
        params |= {_DRAFTER: types[-1]} | ({_STACKED: types[-2]} if config.guesser else {})
        for drafter in config.drafters:
            kind = space.kind_of(drafter)
            assert kind
            own = {name: getattr(drafter, name) for name in (*kind.values, _LAYERS)}
            own[_FILE] = _name_of(kind, drafter.model)
            params |= {f"{kind.type}.{name}": value for name, value in own.items()}
        return params

    def _point(self, ask: Callable[[str], Any]) -> tuple[Choice, int]:
        def value(name: str) -> Any:
            """A parameter that has one value is left out of the study."""
            wanted = self.distributions[name]
            if wanted.single():
                return wanted.to_external_repr(0)
            wanted.to_internal_repr(asked := ask(name))  # raises for an unknown value
            return asked

        space, config = self.levers.space, self.levers.baseline
        paths = {OWN: config.model} | {q.name or q.path: q.path for q in space.quants}
        chosen = {name: each for name in space.runtime if (each := value(name)) != OWN}
        config = space.on_quant(config, paths[value(_QUANT)])
        config = replace(config, runtime=space.completed(chosen))
        return Choice(self._with_drafters(config, value), value(_LAYOUT)), value(_OFFLOAD)

    def _with_drafters(self, config: Config, value: Callable[[str], Any]) -> Config:
        if (last := value(_DRAFTER)) == OWN:
            return config
        kinds = {kind.type: kind for kind in self.levers.space.kinds}
        types = [last] if last == _NONE or kinds[last].is_ngram else [value(_STACKED), last]
        drafters = []
        for kind in (kinds[each] for each in types if each != _NONE):
            files = {_name_of(kind, file): file for file in kind.files}
            settings = {name: value(f"{kind.type}.{name}") for name in (*kind.values, _LAYERS)}
            drafters.append(kind.drafter(files[value(f"{kind.type}.{_FILE}")], settings))
        return replace(config, drafters=tuple(drafters))


def _name_of(kind: Kind, file: str | None) -> str:
    """Names a drafter's file without its path, which may differ between machines in a study."""
    return f"{kind.files.index(file) + 1}: {PurePath(file or 'built in').name}"


def _distribution(values: Sequence[Any]) -> BaseDistribution:
    """Returns a range for evenly spaced whole numbers, so that a sampler knows their order.

    Any other values are categorical.
    """
    if all(type(value) is int for value in values):
        steps = {b - a for a, b in itertools.pairwise(values)}
        if len(steps) == 1 and values[0] < values[-1]:
            return IntDistribution(values[0], values[-1], step=steps.pop())
    return CategoricalDistribution(values)
