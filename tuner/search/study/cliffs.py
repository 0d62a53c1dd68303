"""Recognises the launches that fell off the edge of the VRAM, and says where that edge is."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tuner.core.config import Config
from tuner.core.measurement import Outcome
from tuner.core.profile import Cliff, CliffKind, Step, Trial
from tuner.core.timing import by_request, relative_time, slowdown_at_depth
from tuner.predict.ladder import Ladder
from tuner.search.entries import Fault
from tuner.search.runner import Runner

# More on the GPU is never this much slower, unless memory spilled.
_SPILLED_AT = 1.3
# The full-context speed comes from a few tokens, and another drafter may rightly differ.
_CRAWLS_AT, _CRAWLS_WITH_ANOTHER_DRAFTER_AT = 1.5, 3
_SUSPECT_AT = 3
_PLACING = (Step.PLACEMENT, Step.PROBE)  # these differ from the baseline in placement alone
_WORDS = {
    CliffKind.OUT_OF_MEMORY: "the launch fails for lack of memory",
    CliffKind.SPILLED: "it loads, but crawls because memory has spilled into RAM",
    CliffKind.FULL_CONTEXT: "it loads, but dies or crawls as the context fills",
}


@dataclass
class Point:
    """A launch whose rung is known."""

    number: int
    rung: int
    is_nearly_full: bool
    is_on_the_ladder: bool  # otherwise it is placed the user's way, and serves only to compare
    cliff: CliffKind | None = None


class EdgeMap:
    def __init__(self, run: Runner, ladder: Ladder) -> None:
        self._run, self._ladder = run, ladder
        self._points: list[Point] = []

    def add(self, trial: Trial, rung: int, *, is_nearly_full: bool, is_on_the_ladder: bool) -> None:
        """A spill may show only beside a later launch, so every point is judged again."""
        cliff = _failure(trial, is_nearly_full=is_nearly_full)
        self._points.append(Point(trial.number, rung, is_nearly_full, is_on_the_ladder, cliff))
        for point in self._points:
            if point.cliff is None and point.is_nearly_full:
                self._look_for_a_spill(point)

    def points(self, config: Config) -> list[Point]:
        """Those of `config`, however it was placed."""
        return [
            p
            for p in self._points
            if p.is_on_the_ladder and _unplaced(self.trial(p).config) == _unplaced(config)
        ]

    def trial(self, point: Point) -> Trial:
        return self._run.trials[point.number - 1]

    def lowest_cliff(self, config: Config) -> Point | None:
        fallen = [point for point in self.points(config) if point.cliff]
        return min(fallen, key=lambda point: point.rung, default=None)

    def highest_good(self, config: Config) -> Point | None:
        """The highest rung that worked, below any that did not."""
        cliff = self.lowest_cliff(config)
        good = [
            point
            for point in self.points(config)
            if self.trial(point).samples and (cliff is None or point.rung < cliff.rung)
            if not self.trial(point).outcome.is_failure
        ]
        return max(good, key=lambda point: point.rung, default=None)

    def has_fallen(self, config: Config) -> bool:
        return any(point.cliff and self.trial(point).config == config for point in self._points)

    def is_suspect(self, point: Point) -> bool:
        """Whether it slowed sharply with depth, with nothing lower to say if that is a spill."""
        trial = self.trial(point)
        deep = trial.depth.tokens_per_second if trial.depth else None
        short = trial.speed.generation_tokens_per_second if trial.speed else None
        if not (point.is_nearly_full and point.rung and deep and short):
            return False
        lower = [self.trial(p) for p in self._sound_points(trial) if p.rung < point.rung]
        return short > _SUSPECT_AT * deep and not any(other.depth for other in lower)

    def cliffs(self) -> Iterator[Cliff]:
        for config in dict.fromkeys(_unplaced(self.trial(p).config) for p in self._points):
            if (bad := self.lowest_cliff(config)) is None or bad.cliff is None:
                continue
            good = self.highest_good(config)
            if good is None and self.trial(bad).outcome is Outcome.CRASHED:
                continue  # it works nowhere, so nothing points to memory
            over = self._ladder.layers(bad.rung)
            under = self._ladder.layers(good.rung) if good else None
            works = f"{under.label} works" if under else "nothing lower was seen to work"
            if good and bad.rung - good.rung > 1:
                works += " (the placements between were not tried)"
            has_quants = any(trial.config.quant for trial in self._run.trials)
            whose = "your file, " if has_quants and not config.quant else ""
            yield Cliff(
                model=config.model,
                drafter=config.drafter_label if config.drafters else None,
                last_good_ngl=under.gpu_layers if under else None,
                kind=bad.cliff,
                last_good=under,
                first_bad=over,
                description=f"With {whose}{config.label}, {works}; "
                f"at {over.label}, {_WORDS[bad.cliff]}.",
            )

    def _look_for_a_spill(self, point: Point) -> None:
        trial = self.trial(point)
        if trial.outcome is Outcome.TIMED_OUT and (trial.gpus or trial.step in _PLACING):
            self._mark(point, CliffKind.SPILLED, f"{trial.reason}, on a nearly full GPU")
            return
        for lower in self._sound_points(trial):
            other = self.trial(lower)
            is_alike = _unplaced(other.config) == _unplaced(trial.config)
            if lower.rung > point.rung - is_alike:
                continue
            than = f"times as slow as at {self._ladder.layers(lower.rung).label}"
            if is_alike and (slowdown := _slowdown(trial, other)) > _SPILLED_AT:
                self._mark(point, CliffKind.SPILLED, f"{slowdown:.1f} {than}")
                return
            crawls_at = _CRAWLS_AT if is_alike else _CRAWLS_WITH_ANOTHER_DRAFTER_AT
            if (slowdown := slowdown_at_depth(trial.depth, other.depth)) > crawls_at:
                self._mark(
                    point, CliffKind.FULL_CONTEXT, f"{slowdown:.1f} {than}, with the context full"
                )
                return

    def _sound_points(self, trial: Trial) -> list[Point]:
        """Those of the same quant, since a rung of another says nothing about this one's."""
        alike = (p for p in self._points if self.trial(p).config.model == trial.config.model)
        return [point for point in alike if not point.cliff]

    def _mark(self, point: Point, kind: CliffKind, reason: str) -> None:
        """A baseline that crawls still works, so it stays the one to beat."""
        point.cliff = kind
        if (trial := self.trial(point)).step is not Step.BASELINE:
            self._run.add(Fault(trial.number, Outcome.SPILLED, reason))
        else:
            self._run.note(f"The baseline is past the edge of the VRAM: it is {reason}.")


def _failure(trial: Trial, *, is_nearly_full: bool) -> CliffKind | None:
    if trial.depth and trial.depth.failed:
        return CliffKind.FULL_CONTEXT
    # A lost device or the kernel's killer leaves no word of memory in the log.
    is_likely = trial.outcome is Outcome.CRASHED and is_nearly_full and trial.step in _PLACING
    if trial.outcome is Outcome.OUT_OF_MEMORY or is_likely:
        # Only a launch that finished loading has figures for its GPUs.
        return CliffKind.FULL_CONTEXT if trial.gpus else CliffKind.OUT_OF_MEMORY
    return None


def _slowdown(trial: Trial, other: Trial) -> float:
    return relative_time(trial.samples, by_request(other.samples)) or 0


def _unplaced(config: Config) -> Config:
    return replace(config, placement=None)
