"""Says which of the commands in `compare` is the fastest.

It uses the same statistics as a tune's final race against the baseline.
"""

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

# By command, one launch for each round. There are at least two rounds.
Launches = Mapping[Config, Sequence[Measurement]]

# Either of two equal commands can win by luck, so each is held to half the usual risk of a false
# win. That is the risk for a race that has ended twice, which this value selects.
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
        """Returns the config's speed-up over the first command.

        A loss is worked out as the first command's gain, and then inverted.
        """
        if config == self.first:
            return Speedup(1, 1, 1)
        if (gain := self.gain(config, self.first)).estimate >= 0:
            return gain.speedup(_LOOKS)
        theirs = replace(gain, estimate=-gain.estimate).speedup(_LOOKS)
        return Speedup(1 / theirs.estimate, 1 / theirs.high, 1 / theirs.low)

    def speed(self, config: Config) -> Speed:
        """Returns the config's speed at the first command's token counts.

        It is scaled to agree with `speedup`.
        """
        theirs, ours = ([each.samples for each in self.launches[c]] for c in (self.first, config))
        reference = by_request([sample for samples in theirs for sample in samples])
        usual, own = speed_of(theirs, reference), speed_of(ours, reference)
        return at_gain(own, usual, self.speedup(config).estimate, self.brief.goal)

    @cached_property
    def leaders(self) -> list[Config]:
        """The commands that no other is shown to beat."""
        return [
            config
            for config in self.launches
            if not any(self.gain(other, config).is_shown(_LOOKS) for other in self._others(config))
        ]

    @cached_property
    def fastest(self) -> Config | None:
        """The command that is shown to beat each of the others, if there is one."""
        for config in self.leaders:
            if all(self.gain(config, other).is_shown(_LOOKS) for other in self._others(config)):
                return config
        return None

    @property
    def is_precise(self) -> bool:
        """Whether every speed-up is known to about 3%, so that more rounds would change little."""
        gains = (self.gain(config, self.first) for config in self._others(self.first))
        return all(gain.margin(_TAIL) < math.log1p(_PRECISE) for gain in gains)

    def _others(self, config: Config) -> list[Config]:
        return [other for other in self.launches if other != config]
