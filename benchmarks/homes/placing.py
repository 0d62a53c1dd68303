"""Finds how much of a model the first card can take, within a home's limits."""

import math
import sys
from dataclasses import replace

from benchmarks.homes.judging import Limits
from benchmarks.homes.levers import Setting, flags_of, top_rung
from benchmarks.twin.hollow import weight_bytes
from benchmarks.twin.install import Twin
from benchmarks.twin.stopwatch import FAILURES, launched

_SHORT_TOKENS = 64


class Placer:
    """`twin` has cards without end, so that a launch that is too large says by how much."""

    def __init__(self, limits: Limits, twin: Twin) -> None:
        self._limits, self._home, self._twin = limits, limits.home, twin
        self._rung = top_rung(self._home)
        self._edges: dict[Setting, int | None] = {}
        self._late_bytes: dict[object, list[float]] = {}

    def edge(self, setting: Setting) -> int | None:
        """The highest rung that holds a full context. None if there is none."""
        sized = replace(
            Setting(setting.quant, setting.drafter, 1, setting.cache, setting.has_flash_attention),
            micro_batch=setting.micro_batch,
            depth=setting.depth if setting.drafter else 1,
            is_draft_on_gpu=setting.is_draft_on_gpu,
            draft_cache=setting.draft_cache,
            ngram=None,
        )
        if sized not in self._edges:
            try:
                self._edges[sized] = self._search(sized)
            except FAILURES as error:
                print(f"{self._home.name}: a launch failed ({error})", file=sys.stderr)
                self._edges[sized] = None
        return self._edges[sized]

    def _search(self, setting: Setting) -> int | None:
        """From the last edge, in steps that each launch's excess suggests."""
        top = top_rung(self._home)
        rung_bytes = weight_bytes(setting.quant) / top
        fits, is_over, rung, others_fit = 0, top + 1, self._rung, False
        while is_over - fits > 1:
            rung = min(max(rung, fits + 1), is_over - 1)
            first, *others = self._excess_bytes(setting, rung)
            if first > 0:
                is_over = rung
            else:
                fits, others_fit = rung, all(each <= 0 for each in others)
            rung -= math.ceil(first / rung_bytes)
        self._rung = fits or self._rung
        return fits if others_fit else None

    def _excess_bytes(self, setting: Setting, rung: int) -> list[float]:
        """What a full context adds is measured once for each kind of cache."""
        is_whole = rung == top_rung(self._home)
        drafts = setting.drafter and (setting.drafter, setting.draft_cache, setting.is_draft_on_gpu)
        kind = (setting.cache, setting.has_flash_attention, drafts, is_whole)
        with launched(self._twin, flags_of(self._home, setting, rung)) as watch:
            early = watch.fill(_SHORT_TOKENS)
            if kind not in self._late_bytes:
                self._late_bytes[kind] = [b - a for a, b in zip(early, watch.fill(), strict=True)]
        peaks = [a + b for a, b in zip(early, self._late_bytes[kind], strict=True)]
        return self._limits.excess_bytes(peaks)
