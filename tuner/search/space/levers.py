"""The ways to vary a config within a search space, and a hill climb over them.

A *lever* is a function that takes a choice (a config that has yet to be placed), and gives the
choices that differ from it in one respect. A *guesser* is a head or a draft model.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tuner.core.config import Config, Drafter
from tuner.search.space.choices import Choice, Kind, Space

Lever = Callable[[Choice], Iterable[Choice]]
Worth = Callable[[Choice], float]

_MOST_SWEEPS = 3
# The timing models cannot tell the values of this model drafter's setting apart.
_UNPRICED = "n_min"


def climb(start: Choice, levers: Sequence[Lever], worth: Worth) -> Choice:
    """Moves each lever in turn to its best value, until none gains."""
    best = start
    for _ in range(_MOST_SWEEPS):
        before = best
        for lever in levers:
            best = max([best, *lever(best)], key=worth)
        if best == before:
            break
    return best


@dataclass(frozen=True)
class Levers:
    space: Space
    baseline: Config
    layouts: Sequence[str]
    draft_layers: Callable[[Drafter], Sequence[int | None]]  # where a draft model may go
    # Whether there are replies to simulate n-gram drafters on. Without them, such a drafter's
    # settings cannot be told apart.
    has_replays: bool

    @property
    def of_the_engine(self) -> list[Lever]:
        return [self.layout, *(partial(self.setting, name) for name in self.space.runtime)]

    @property
    def of_the_guesser(self) -> list[Lever]:
        names = {name for kind in self.space.kinds for name in kind.values} - {_UNPRICED}
        return [self._draft_place, *(partial(self._guessing, name) for name in sorted(names))]

    @property
    def of_the_ngram(self) -> list[Lever]:
        names = {name for kind in self.space.kinds for name in kind.values if self.has_replays}
        return [partial(self._lookup, name) for name in sorted(names)]

    def unpriced(self, config: Config) -> list[str]:
        """Names the searched settings of the config's drafters that the models cannot predict.

        No lever varies these.
        """
        is_inside = all(self.inside(d) == d for d in config.drafters)
        return [
            f"{drafter.type}.{name}"
            for drafter in config.drafters
            if is_inside and (kind := self.space.kind_of(drafter))
            for name, values in kind.values.items()
            if values[1:] and (not self.has_replays if drafter.is_ngram else name == _UNPRICED)
        ]

    def layout(self, choice: Choice) -> Iterator[Choice]:
        return (Choice(choice.config, layout) for layout in self.layouts)

    def quant(self, choice: Choice) -> Iterator[Choice]:
        paths = [self.baseline.model, *(quant.path for quant in self.space.quants)]
        return (Choice(self.space.on_quant(choice.config, path), choice.layout) for path in paths)

    def setting(self, name: str, choice: Choice) -> Iterator[Choice]:
        """Gives the choice with each value of one runtime setting, the user's own first."""
        others = {n: v for n, v in self.space.chosen(choice.config.runtime).items() if n != name}
        for own in ({}, *({name: value} for value in self.space.runtime[name])):
            yield choice.with_config(runtime=self.space.completed(others | own))

    def guessers(self) -> Iterator[Drafter | None]:
        """None, and each head and draft model at its first starting point."""
        yield None
        for kind in (each for each in self.space.kinds if not each.is_ngram):
            for start in (kind.starting_points(file)[0] for file in kind.files):
                yield replace(start, gpu_layers=self.draft_layers(start)[0])

    def no_ngram(self, choice: Choice) -> Iterator[Choice]:
        yield choice.with_drafters(None, choice.config.guesser)

    def ngram(self, worth: Worth, choice: Choice) -> Iterator[Choice]:
        """Gives the choice with no n-gram drafter, and with each type at its best settings."""
        yield from self.no_ngram(choice)
        for kind in (each for each in self.space.kinds if each.is_ngram):
            yield self.best_ngram(kind, worth, choice)

    def best_ngram(self, kind: Kind, worth: Worth, choice: Choice) -> Choice:
        guesser = self.inside(choice.config.guesser) if self.space.allows_stacks else None
        own = self.inside(choice.config.ngram)
        points = [own] if own and own.type == kind.type else kind.starting_points(None)
        start = max((choice.with_drafters(each, guesser) for each in points), key=worth)
        return climb(start, self.of_the_ngram, worth)

    def inside(self, drafter: Drafter | None) -> Drafter | None:
        """Returns the nearest drafter in the space, or None if it has none of that type and file.

        The user's own drafter may have settings that the space lacks.
        """
        kind = self.space.kind_of(drafter) if drafter else None
        if not (drafter and kind):
            return None
        places = self.draft_layers(drafter)
        place = drafter.gpu_layers if drafter.gpu_layers in places else places[0]
        return replace(kind.nearest(drafter), gpu_layers=place)

    def _draft_place(self, choice: Choice) -> Iterator[Choice]:
        if guesser := self.inside(choice.config.guesser):
            ngram = self.inside(choice.config.ngram)
            for layers in self.draft_layers(guesser):
                yield choice.with_drafters(ngram, replace(guesser, gpu_layers=layers))

    def _guessing(self, name: str, choice: Choice) -> Iterator[Choice]:
        ngram = self.inside(choice.config.ngram)
        return (choice.with_drafters(ngram, d) for d in self._varied(choice.config.guesser, name))

    def _lookup(self, name: str, choice: Choice) -> Iterator[Choice]:
        guesser = self.inside(choice.config.guesser)
        return (choice.with_drafters(d, guesser) for d in self._varied(choice.config.ngram, name))

    def _varied(self, drafter: Drafter | None, name: str) -> Iterator[Drafter]:
        if (own := self.inside(drafter)) and (kind := self.space.kind_of(own)):
            for value in kind.values.get(name, ()):
                yield replace(own, **{name: value})  # type: ignore[arg-type]
