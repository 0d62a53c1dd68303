"""Takes a measurement again if a suspend or a burst of other programs' load spoiled it."""

import math
import os
import statistics
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from tuner.core.config import Config
from tuner.core.events import Say
from tuner.core.measurement import DepthGoal, Measurement, Outcome, Sample
from tuner.core.protocols import Bench, Limits
from tuner.core.request import Request
from tuner.hardware.load import Reading, cores, read_load
from tuner.hardware.polling import Poller

_INTERVAL_SECONDS = 1
_PAUSE_SECONDS = 3  # between two readings, on either clock
# A server that shows less than this runs out of sight, as in a container, and would pass for load.
_LEAST_SERVER_CORES = 0.01
_SWITCH = "SPECTUNE_NO_RETAKES"
_MOST_RETAKES = 2
# Beyond the first few retakes (repeated measurements), other programs' load may cause only one in
# this many launches.
_LAUNCHES_A_RETAKE = 4
_RETAKES_SHARE = 0.25  # of the budget
# Retakes must leave time for the final race against the baseline, which needs this many launches,
# or this share of the budget if that is less.
_KEPT_LAUNCHES, _KEPT_SHARE = 8, 0.4
_REMEMBERED_LEVELS = 7
# Load is a burst if it exceeds the usual load by the largest of: this many cores, this share of all
# cores, and this share of the usual load.
_BURST_CORES, _BURST_SHARE_OF_CORES, _BURST_SHARE_OF_USUAL = 0.25, 0.1, 0.5
_LEAST_BURST_CPU_SECONDS = 0.5  # processor time is counted in coarse ticks
_CROWDED_SHARE = 0.5  # of all cores; past it, little room is left for a burst to show in


class Watch:
    """While entered, reads the clocks and the CPU load each second, to detect pauses and bursts.

    Call `mark` after each group of concurrent requests is answered.
    """

    def __init__(self, read: Callable[[], Reading]) -> None:
        self.was_paused = False
        self.samples_before_pause = 0
        self._read = read
        self._readings = [read()]
        self._first: Reading | None = None
        self._last: Reading | None = None
        self._lock = threading.Lock()
        self._poller = Poller(self._take_reading, _INTERVAL_SECONDS)

    def __enter__(self) -> Self:
        self._poller.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._poller.stop()
        self._take_reading()

    def mark(self, samples: Sequence[Sample]) -> None:
        self._last = self._take_reading()
        if not self.was_paused:
            self.samples_before_pause = len(samples)
        if self._first is None and samples:
            sent = self._last.seconds - max(sample.seconds for sample in samples)
            earlier = [reading for reading in self._readings if reading.seconds <= sent]
            self._first = earlier[-1] if earlier else self._readings[0]

    def other_load(self, *, to_the_end: bool) -> tuple[float, float]:
        """The cores that others took while requests were timed, and for how many seconds.

        Both are 0 where that cannot be told.
        """
        first, last = self._first, self._last
        if to_the_end:
            first, last = first or self._readings[0], self._readings[-1]
        if first is None or last is None:
            return 0, 0
        seconds = last.seconds - first.seconds
        if last.servers_cpu_seconds - first.servers_cpu_seconds <= _LEAST_SERVER_CORES * seconds:
            return 0, 0
        return cores_between(first, last), seconds

    def _take_reading(self) -> Reading:
        with self._lock:
            before, now = self._readings[-1], self._read()
            gap = max(now.seconds - before.seconds, now.wall_seconds - before.wall_seconds)
            self.was_paused |= gap > _PAUSE_SECONDS
            self._readings.append(now)
        return now


def cores_between(first: Reading, last: Reading) -> float:
    """How many cores other programs kept busy, on average."""
    seconds = last.seconds - first.seconds
    return max(last.others_cpu_seconds - first.others_cpu_seconds, 0) / seconds if seconds else 0


@dataclass(frozen=True)
class _Take:
    measurement: Measurement
    was_paused: bool
    other_cores: float  # while its requests were timed; 0 where that cannot be told
    is_burst: bool

    @property
    def is_spoiled(self) -> bool:
        return self.was_paused or self.is_burst


class SteadyBench:
    """Wraps a bench, and repeats a measurement that a pause or a burst of load spoiled.

    Load is judged against what is usual on this machine, which need not be idle. The time between
    `since` and the first measurement gives the first estimate of that. The first measurement is the
    baseline's, so its deadline is taken as the end of the budget.
    """

    def __init__(
        self,
        bench: Bench,
        note: Say,
        read: Callable[[], Reading] = read_load,
        since: Reading | None = None,
    ) -> None:
        self._bench, self._note, self._read = bench, note, read
        self._made = since or read()
        self._levels: deque[float] = deque(maxlen=_REMEMBERED_LEVELS)
        self._launches = self._retakes = 0
        self._started, self._end = bench.now(), math.inf
        self._retaken_seconds = 0.0
        self._has_warned = False

    def now(self) -> float:
        return self._bench.now()

    def ram_room_bytes(self) -> int:
        return self._bench.ram_room_bytes()

    def measure(
        self,
        config: Config,
        requests: Sequence[Request],
        limits: Limits,
        keep_going: Callable[[Sequence[Sample]], bool],
        depth: DepthGoal | None = None,
    ) -> Measurement:
        if os.environ.get(_SWITCH):
            return self._bench.measure(config, requests, limits, keep_going, depth)
        if not self._levels:
            self._levels.append(cores_between(self._made, self._read()))
        if not self._launches:
            self._end = limits.deadline
        self._launches += 1
        takes = [self._take(config, requests, limits, keep_going, depth)]
        while takes[-1].is_spoiled and self._may_retake(takes, limits):
            self._note(f"Measuring {config.label} again: {_cause(takes[-1])}.")
            self._retakes += 1
            if takes[-1].is_burst:
                self._retaken_seconds += takes[-1].measurement.elapsed_seconds
            take = self._take(config, requests, limits, keep_going, depth)
            if take.measurement.outcome is Outcome.RACED_OUT and not take.was_paused:
                break  # out of time: a complete but disturbed take says more than a partial one
            takes.append(take)
        best = min(takes, key=lambda take: (take.was_paused, take.is_burst, take.other_cores))
        if best.is_burst and len(takes) > _MOST_RETAKES:
            self._levels.clear()  # lasting load is the new normal, which retakes cannot escape
        if best.other_cores:
            self._levels.append(best.other_cores)
        is_crowded = min(best.other_cores, self._usual) > _CROWDED_SHARE * cores()
        if best.is_burst or is_crowded:
            self._warn(best.other_cores)
        return best.measurement

    def _take(
        self,
        config: Config,
        requests: Sequence[Request],
        limits: Limits,
        keep_going: Callable[[Sequence[Sample]], bool],
        depth: DepthGoal | None,
    ) -> _Take:
        def mark(samples: Sequence[Sample]) -> bool:
            watch.mark(samples)
            return keep_going(samples)

        with Watch(self._read) as watch:
            measurement = self._bench.measure(config, requests, limits, mark, depth)
        if watch.was_paused:
            # Whatever followed the pause, a crash or a timeout included, is not the config's doing.
            measurement = replace(
                measurement,
                outcome=Outcome.RACED_OUT,
                reason="the machine was suspended, or spectune paused, while it ran",
                samples=measurement.samples[: watch.samples_before_pause],
                depth=None,
            )
            return _Take(measurement, was_paused=True, other_cores=0, is_burst=False)
        # Load can slow a server or make it late, but cannot crash it.
        is_late = measurement.outcome is Outcome.TIMED_OUT
        is_timed = is_late or measurement.outcome is Outcome.OK
        level, seconds = watch.other_load(to_the_end=is_late) if is_timed else (0, 0)
        return _Take(measurement, False, level, self._is_burst(level, seconds))

    @property
    def _usual(self) -> float:
        return statistics.median_low(self._levels)

    def _is_burst(self, level: float, seconds: float) -> bool:
        usual = self._usual
        margin = max(_BURST_CORES, _BURST_SHARE_OF_CORES * cores(), _BURST_SHARE_OF_USUAL * usual)
        return level - usual > margin and (level - usual) * seconds > _LEAST_BURST_CPU_SECONDS

    def _may_retake(self, takes: Sequence[_Take], limits: Limits) -> bool:
        left = limits.deadline - self.now()
        if len(takes) > _MOST_RETAKES or left <= 0:
            return False
        # After a pause, the checks below are skipped: the paused take's duration says nothing about
        # the next one's, and there is little to lose.
        if takes[-1].was_paused:
            return True
        allowed = _MOST_RETAKES + math.ceil(self._launches / _LAUNCHES_A_RETAKE)
        seconds = takes[-1].measurement.elapsed_seconds
        return self._retakes < allowed and seconds < left and self._can_spare(seconds)

    def _can_spare(self, seconds: float) -> bool:
        """Whether the budget can spare `seconds` for a retake.

        A disturbed measurement does less harm than leaving no time for the search or the final
        race.
        """
        budget = self._end - self._started
        kept = min(_KEPT_LAUNCHES * seconds, _KEPT_SHARE * budget)
        is_modest = self._retaken_seconds + seconds <= _RETAKES_SHARE * budget
        return is_modest and self.now() + seconds + kept <= self._end

    def _warn(self, level: float) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._note(
                f"Other programs are keeping {level:.1f} of {cores()} cores busy, so the search "
                "may misjudge some configs. For a surer answer, run again on a quiet machine."
            )


def _cause(take: _Take) -> str:
    if take.was_paused:
        return str(take.measurement.reason)
    return f"other programs took {take.other_cores:.1f} of {cores()} cores while it ran"
