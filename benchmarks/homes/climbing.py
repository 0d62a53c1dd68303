"""Finds a home's reference: the fastest command that a patient expert could find.

It moves one lever at a time until none gains, and places the layers anew at every move. It sees
the first 16 of the 30 prompts on which commands are judged, or all if they run together.
"""

import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, pairwise, product

from benchmarks.homes.judging import Limits, hold_the_depth
from benchmarks.homes.levers import Lever, Setting, drafters_of, flags_of, levers_of
from benchmarks.homes.placing import Placer
from benchmarks.twin.install import Twin, install
from benchmarks.twin.stopwatch import FAILURES, Lap, launched

_ENDLESS_MIB = 2**20
_LEAST_GAIN = 1.002
_HEATS = (4, 8, 16)  # the prompts answered by the end of each
# A command goes on to the next heat if it has this share of the leader's speed. Where both draft
# the same tokens, chance plays no part.
_PACES, _PACES_WITH_SAME_DRAFTS = (0.975, 0.99), (_LEAST_GAIN,)
# Another drafter gets a climb of its own from this share of the best.
_RIVALS_SHARE = 0.85


class Climber:
    def __init__(self, limits: Limits, twin: Twin) -> None:
        self._limits, self._home = limits, limits.home
        cards = tuple(card._replace(mib=_ENDLESS_MIB) for card in twin.machine.cards)
        folder = twin.folder.with_name("endless")
        self._twin = install(replace(twin.machine, cards=cards), twin.build, folder)
        self._placer = Placer(limits, self._twin)
        self._prompts = self._home.unseen_prompts
        self._is_shared = self._home.concurrency > 1  # then a short heat would leave slots idle
        self._heats = (len(self._prompts),) if self._is_shared else _HEATS
        self._speeds: dict[str, list[float]] = {}  # by command, after each heat that it ran

    def find(self) -> list[str]:
        """The flags; none at all if nothing keeps within the limits."""
        home = self._home
        starts = [
            Setting(quant, drafter, home.machine.cores * 2 // 3)
            for drafter in drafters_of(home)
            for quant in home.quants
        ]
        best = starts[0]
        for start in starts:
            if self._speed(start, self._bar(best, _PACES)) > self._speed(best):
                best = start
        best = self._climb(best)
        # N-gram drafts of unequal length split a shared batch, and so hide a model drafter's worth.
        ngrams = (best.ngram, None) if self._is_shared else (best.ngram,)
        for drafter, ngram in product(drafters_of(home), ngrams):
            rival = replace(best, drafter=drafter, ngram=ngram)
            if rival != best and self._speed(rival) > _RIVALS_SHARE * self._speed(best):
                best = max(best, self._climb(rival), key=self._speed)
        return self._flags(best)

    def _climb(self, best: Setting) -> Setting:
        """The drafter stays as it is, since another needs other values of the rest."""
        levers, in_vain = levers_of(self._home), 0
        for lever in cycle(levers):
            before, best = best, self._move(best, lever)
            in_vain = in_vain + 1 if best == before else 1
            if in_vain == len(levers):
                break
        return best

    def _move(self, best: Setting, lever: Lever) -> Setting:
        values = list(lever.values)
        at = values.index(getattr(best, lever.field))
        for way in (values[at + 1 :], values[:at][::-1]):
            misses = 0
            for value in way:
                other = replace(best, **{lever.field: value})
                misses += 1
                paces = _PACES if lever.changes_drafts else _PACES_WITH_SAME_DRAFTS
                if self._speed(other, self._bar(best, paces)) > _LEAST_GAIN * self._speed(best):
                    best, misses = other, 0
                    news = f"{lever.field} {value} gives {self._speed(best):.1f} tokens/s"
                    print(f"{self._home.name}: {news}", file=sys.stderr)
                if misses == lever.patience:
                    break
        return best

    def _flags(self, setting: Setting) -> list[str]:
        """None at all if it breaks a limit."""
        if not self._limits.keeps_quality(flags_of(self._home, setting, 1)):
            return []
        rung = self._placer.edge(setting)
        return [] if rung is None else flags_of(self._home, setting, rung)

    def _bar(self, leader: Setting, paces: Sequence[float]) -> list[float]:
        """The speed that a rival needs after each of the early heats."""
        early = self._run(leader, ())[:-1]
        return [speed * pace for speed, pace in zip(early, paces, strict=False)]

    def _speed(self, setting: Setting, bar: Sequence[float] = ()) -> float:
        """0 if it breaks a limit, fails, or falls under the bar."""
        speeds = self._run(setting, bar)
        return speeds[-1] if len(speeds) == len(self._heats) else 0

    def _run(self, setting: Setting, bar: Sequence[float]) -> list[float]:
        if not (flags := self._flags(setting)):
            return []
        command = shlex.join(flags)
        known = self._speeds.get(command)
        if known is None or (0 < len(known) < len(self._heats) and _clears(known, bar)):
            known = self._speeds[command] = self._race(flags, bar)
        return known

    def _race(self, flags: list[str], bar: Sequence[float]) -> list[float]:
        """No prompt returns, so the server's prompt cache would only cost the host time."""
        speeds: list[float] = []
        lap = Lap()
        try:
            with launched(self._twin, [*flags, "--cache-ram", "0"]) as watch:
                hold_the_depth(self._home, watch)
                for start, end in pairwise([0, *self._heats]):
                    lap += watch.time(self._prompts[start:end], together=self._is_shared)
                    speeds.append(lap.tokens_per_second)
                    if not _clears(speeds, bar):
                        break
        except FAILURES as error:
            print(f"{self._home.name}: a launch failed ({error})", file=sys.stderr)
            return []
        return speeds


def _clears(speeds: Sequence[float], bar: Sequence[float]) -> bool:
    return all(speed >= least for speed, least in zip(speeds, bar, strict=False))
