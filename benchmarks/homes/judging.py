"""Holds a command to a home's limits, and times it, with no code from spectune."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.homes.home import Home
from benchmarks.homes.prompts import after_notes
from benchmarks.twin.install import Twin
from benchmarks.twin.machine import TAKEN_RAM_MIB
from benchmarks.twin.models import quant_of
from benchmarks.twin.stopwatch import FAILURES, Stopwatch, launched

MIB = 2**20
_RESERVE_SHARE, _LEAST_RESERVE_MIB = 0.03, 256  # as the manual promises
_RAM_MARGIN_SHARE, _LEAST_RAM_MARGIN_MIB = 0.1, 2048


@dataclass(frozen=True)
class Judgement:
    tokens_per_second: float = 0  # on the unseen prompts; 0 if it cannot answer them
    peak_bytes: tuple[float, ...] | None = None  # on each card; None if a full context kills it


@dataclass(frozen=True)
class Limits:
    home: Home
    card_bytes: tuple[float, ...]  # and last, on unified memory, of the whole pool

    @classmethod
    def of(cls, home: Home, baseline: Judgement) -> "Limits":
        """A command may take what the owner's does, if that fits, or else must leave a reserve."""
        machine, allowed = home.machine, []
        for index, card in enumerate(machine.cards):
            desktop = 0 if index else machine.desktop_mib + machine.desktop_swing_mib
            free = (card.mib - desktop) * MIB
            reserve = max(_RESERVE_SHARE * card.mib, _LEAST_RESERVE_MIB) * MIB
            taken = baseline.peak_bytes[index] if baseline.peak_bytes else 0
            allowed.append(max(free - reserve, taken if taken <= free else 0))
        if pool := machine.pool_mib:
            free = (pool - TAKEN_RAM_MIB) * MIB
            margin = max(_RAM_MARGIN_SHARE * pool, _LEAST_RAM_MARGIN_MIB) * MIB
            taken = baseline.peak_bytes[-1] if baseline.peak_bytes else 0
            allowed.append(max(free - margin, taken if taken <= free else 0))
        return cls(home, tuple(allowed))

    def excess_bytes(self, peak_bytes: Sequence[float]) -> list[float]:
        """For each card. What is over --max-vram counts against the first."""
        excess = [peak - most for peak, most in zip(peak_bytes, self.card_bytes, strict=True)]
        if self.home.max_vram_gib:
            excess[0] = max(excess[0], sum(peak_bytes) - self.home.max_vram_gib * 2**30)
        return excess

    def keeps_quality(self, flags: Sequence[str]) -> bool:
        return divergence(self.home, flags) <= self.home.max_kld

    def broken_by(self, flags: Sequence[str], judgement: Judgement) -> list[str]:
        broken = []
        if not judgement.tokens_per_second:
            broken.append("does not answer")
        elif judgement.peak_bytes is None:
            broken.append("dies with a full context")
        elif (excess := max(self.excess_bytes(judgement.peak_bytes))) > 0:
            broken.append(f"takes {excess / MIB:.0f} MiB too much")
        if not self.keeps_quality(flags):
            broken.append(f"has a KL divergence of {divergence(self.home, flags):.3f}")
        if _room(flags) != _room(self.home.command):
            broken.append("changes the context or the slots")
        return broken


def judge(home: Home, twin: Twin, flags: Sequence[str]) -> Judgement:
    judgement = Judgement()
    try:
        with launched(twin, flags) as watch:
            hold_the_depth(home, watch)
            lap = watch.time(home.unseen_prompts, together=home.concurrency > 1)
            judgement = Judgement(lap.tokens_per_second)
            return replace(judgement, peak_bytes=watch.fill())
    except FAILURES:
        return judgement


def hold_the_depth(home: Home, watch: Stopwatch) -> None:
    """Has the text before the prompts read, so that no timed request pays for it."""
    if home.depth_tokens:
        hello = {"messages": [{"role": "user", "content": "."}], "max_tokens": 1}
        watch.time([after_notes(hello, home.depth_tokens)])


def divergence(home: Home, flags: Sequence[str]) -> float:
    """From the owner's command, at a depth of 4096 tokens, as the twin imposes it."""
    traits = home.machine.traits

    def errors(flags: Sequence[str]) -> set[tuple[str, float]]:
        quant = quant_of(Path(_value(flags, "-m", "--model") or "").stem)
        return {
            ("weights", quant.divergence),
            ("keys", traits.key_errors[_value(flags, "-ctk", "--cache-type-k") or "f16"]),
            ("values", traits.value_errors[_value(flags, "-ctv", "--cache-type-v") or "f16"]),
        }

    return sum(error for _, error in errors(flags) ^ errors(home.command))


def _room(flags: Sequence[str]) -> tuple[int, int]:
    """The slots, and the context that one request may use. With no -np, four slots share it all."""
    context, slots = int(_value(flags, "-c", "--ctx-size") or 0), _value(flags, "-np", "--parallel")
    if slots is None:
        return 4, context
    return int(slots), context if {"-kvu", "--kv-unified"} & {*flags} else context // int(slots)


def _value(flags: Sequence[str], *names: str) -> str | None:
    """The last one given counts, as in llama.cpp."""
    return next((flags[i + 1] for i in reversed(range(len(flags))) if flags[i] in names), None)
