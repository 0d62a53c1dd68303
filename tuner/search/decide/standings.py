"""Says which of several commands is the fastest, by the confirmation's rules."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tuner.core.config import Config
from tuner.core.measurement import Measurement
from tuner.core.profile import Speed, Speedup
from tuner.core.timing import at_gain, by_request, speed_of
from tuner.search.decide.confirmation import gain_in
from tuner.search.decide.statistics import Gain
from tuner.search.entries import Pair
from tuner.search.history import Brief

Launches = Mapping[Config, Sequence[Measurement]]  # one for each round, of at least two

# Either of two equals can win by luck, so each gets the halved risk of a second look.
_LOOKS = 2
_PRECISE, _TAIL = 0.03, 0.02


@dataclass(frozen=True)
class Standings:
    brief: Brief
    launches: Launches

    @cached_property
    def first(self) -> Config:
        return next(iter(self.launches))

    def gain(self, config: Config, rival: Config) -> Gain:
        rounds = zip(self.launches[rival], self.launches[config], strict=True)
        return gain_in(self.brief, list(filter(None, (Pair.of(*each) for each in rounds))))

    def speedup(self, config: Config) -> Speedup:
        """Against the first. A loss is judged as the first's gain."""
        if config == self.first:
            return Speedup(1, 1, 1)
        if (gain := self.gain(config, self.first)).estimate >= 0:
            return gain.speedup(_LOOKS)
        theirs = replace(gain, estimate=-gain.estimate).speedup(_LOOKS)
        return Speedup(1 / theirs.estimate, 1 / theirs.high, 1 / theirs.low)

    def speed(self, config: Config) -> Speed:
        """At the first's token counts, and in the ratio of its speed-up."""
        theirs, ours = ([each.samples for each in self.launches[c]] for c in (self.first, config))
        reference = by_request([sample for samples in theirs for sample in samples])
        usual, own = speed_of(theirs, reference), speed_of(ours, reference)
        return at_gain(own, usual, self.speedup(config).estimate, self.brief.goal)

    @cached_property
    def leaders(self) -> list[Config]:
        """Those that no other command is shown to beat."""
        return [
            config
            for config in self.launches
            if not any(self.gain(other, config).is_shown(_LOOKS) for other in self._others(config))
        ]

    @cached_property
    def fastest(self) -> Config | None:
        """The one that is shown to beat each of the others."""
        for config in self.leaders:
            if all(self.gain(config, other).is_shown(_LOOKS) for other in self._others(config)):
                return config
        return None

    @property
    def is_precise(self) -> bool:
        """Then more rounds would change little."""
        gains = (self.gain(config, self.first) for config in self._others(self.first))
        return all(gain.margin(_TAIL) < math.log1p(_PRECISE) for gain in gains)

    def _others(self, config: Config) -> list[Config]:
        return [other for other in self.launches if other != config]
