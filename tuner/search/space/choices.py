"""The search space as it applies to this run: the file's ranges, cut to what is on offer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tuner.core.config import Config, Drafter, DrafterOffer, Runtime
from tuner.core.profile import Quant
from tuner.core.settings import MTP, RUNTIME, values_set
from tuner.search.space.file import SpaceFile

EVEN, OWN = "even", "as given"
_UNKNOWN_QUANT = Quant("", 0)


@dataclass(frozen=True)
class Choice:
    """A config that has yet to be placed, and how its layers are to be laid out.

    `layout` is EVEN for evenly over the GPUs, OWN for as the user's command has them, or the name
    of a GPU to fill first.
    """

    config: Config
    layout: str = EVEN

    def with_config(self, **changes: Any) -> "Choice":
        return Choice(replace(self.config, **changes), self.layout)

    def with_drafters(self, ngram: Drafter | None, guesser: Drafter | None) -> "Choice":
        return self.with_config(drafters=tuple(each for each in (ngram, guesser) if each))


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
        """Returns the drafters to start from. A setting left out takes the middle of its range."""
        middle = {name: values[len(values) // 2] for name, values in self.values.items()}
        return [self.drafter(file, middle | dict(start)) for start in self.starts or ({},)]

    def nearest(self, drafter: Drafter) -> Drafter:
        """The point of this space that is closest to `drafter`."""
        start, settings = self.starting_points(drafter.model)[0], {}
        for name, values in self.values.items():
            own = getattr(drafter, name)
            wanted = getattr(start, name) if own is None else own
            settings[name] = min((abs(value - wanted), value) for value in values)[1]
        return replace(self.drafter(drafter.model, settings), gpu_layers=drafter.gpu_layers)

    def drafter(self, file: str | None, settings: Mapping[str, Any]) -> Drafter:
        return Drafter(self.type, file, **settings)


@dataclass(frozen=True)
class Space:
    kinds: tuple[Kind, ...]
    allows_no_drafter: bool
    allows_stacks: bool = False  # whether an n-gram drafter may be combined with a model drafter
    quants: tuple[Quant, ...] = ()  # other than the user's
    own_quant: Quant = _UNKNOWN_QUANT
    headless: frozenset[str] = frozenset()  # the quants, the user's too, without an MTP head
    # By setting, the values to try other than the user's.
    runtime: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    # The user's value, or llama.cpp's default, of each setting that a config may set.
    own_runtime: Mapping[str, Any] = field(default_factory=dict)
    named: frozenset[str] = frozenset()  # the settings and drafters that the user asked for

    @property
    def has_alternatives(self) -> bool:
        return bool(self.kinds or self.quants or self.runtime)

    def kind_of(self, drafter: Drafter) -> Kind | None:
        kinds = (k for k in self.kinds if k.type == drafter.type and drafter.model in k.files)
        return next(kinds, None)

    def holds(self, drafters: Sequence[Drafter]) -> bool:
        if not drafters:
            return self.allows_no_drafter
        is_stack = self.allows_stacks and [d.is_ngram for d in drafters] == [True, False]
        is_inside = all((k := self.kind_of(d)) and k.nearest(d) == d for d in drafters)
        return is_inside and (len(drafters) == 1 or is_stack)

    def can_launch(self, config: Config) -> bool:
        """Whether the config's file has any MTP head that it needs, and its settings agree."""
        needs_head = any(d.type == MTP and not d.model for d in config.drafters)
        is_crossed = any((d.n_min or 0) > (d.n_max or d.n_min or 0) for d in config.drafters)
        if is_crossed or (needs_head and config.model in self.headless):
            return False
        for setting, value in values_set(RUNTIME, config.runtime):
            needed = setting.value_needs.get(value) or (value != setting.default and setting.needs)
            if needed and getattr(config.runtime, needed) is False:
                return False
        return True

    def on_quant(self, config: Config, path: str) -> Config:
        name = next((q.name or q.path for q in self.quants if q.path == path), None)
        return replace(config, model=path, quant=name)

    def chosen(self, runtime: Runtime) -> dict[str, Any]:
        """Returns the searched settings' values in `runtime`, without those `completed` added."""
        values = ((name, getattr(runtime, name)) for name in self.runtime)
        return {name: value for name, value in values if value in self.runtime[name]}

    def completed(self, chosen: Mapping[str, Any]) -> Runtime:
        """Returns a Runtime with the chosen values, and any others that these need.

        For example, `-b` is raised to a larger `-ub`, and `-tb` is kept from following a changed
        `-t`.
        """
        values, own = dict(chosen), self.own_runtime
        for setting in (each for each in RUNTIME if each.name in own):
            name = setting.name
            if setting.follows in values and own[name] is None and name not in values:
                values[name] = own[setting.follows or ""]
            least = values.get(setting.at_least or "", own.get(setting.at_least or ""))
            is_moved = name in values or setting.at_least in values
            if least and is_moved and values.get(name, own[name]) < least:
                values[name] = least
        return Runtime(**values)

    def is_at_its_longest(self, drafter: Drafter) -> bool:
        """Whether its draft length is the longest searched, so that a wider range might gain."""
        lengths = kind.values.get("n_max", ()) if (kind := self.kind_of(drafter)) else ()
        return len(lengths) > 2 and drafter.n_max == lengths[-1]


def make_space(
    file: SpaceFile, offers: Sequence[DrafterOffer], *, allows_no_drafter: bool
) -> Space:
    """Returns a space with only the drafters that are both in the file and on offer."""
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
