"""The state that the baseline, the search and the confirmation build up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tuner.core.config import Config
from tuner.core.events import Noted, OnEvent, TrialFinished, TrialStarted
from tuner.core.measurement import Bench, Limits, Measurement, Outcome, Sample
from tuner.core.profile import Step, Trial
from tuner.core.request import Request
from tuner.search.budget import MAX_PAIRS, MIN_PAIRS, Budget, Pace
from tuner.search.scoring import Reference, speed_of


@dataclass(frozen=True)
class Pair:
    baseline: Measurement
    finalist: Measurement


@dataclass
class Run:
    """Requests go out in waves of `concurrency`; the search takes them from the front."""

    bench: Bench
    baseline: Config
    requests: Sequence[Request]
    budget: Budget
    concurrency: int = 1
    on_event: OnEvent = lambda event: None
    notes: list[str] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    # The first working launch's samples: the baseline's, unless that does not work.
    reference: Reference = field(default_factory=dict)
    searched: int = 0  # how many of the requests the search sends
    paces: dict[Config, Pace] = field(default_factory=dict)
    anchors: Sequence[Request] = ()
    pairs: list[Pair] = field(default_factory=list)
    interrupted: bool = False

    def launch(
        self,
        step: Step,
        config: Config,
        requests: Sequence[Request],
        limits: Limits,
        keep_going: Callable[[Sequence[Sample]], bool] = lambda samples: True,
    ) -> Measurement:
        self.on_event(TrialStarted(step, config))
        return self.bench.measure(config, requests, limits, keep_going)

    def record(self, step: Step, measurement: Measurement, reference: Reference) -> Trial:
        samples = measurement.samples
        is_comparable = any(sample.request in reference for sample in samples)
        trial = Trial(
            number=len(self.trials) + 1,
            step=step,
            config=measurement.config,
            argv=list(measurement.argv),
            outcome=measurement.outcome,
            reason=measurement.reason,
            speed=speed_of([samples], reference) if is_comparable else None,
            ram_bytes=measurement.peak_ram_bytes,
            vram_bytes=measurement.peak_vram_bytes,
            elapsed_seconds=measurement.elapsed_seconds,
            samples=list(samples),
        )
        self.trials.append(trial)
        if measurement.outcome is Outcome.OK:
            self.paces.setdefault(measurement.config, Pace.of(measurement))
        self.on_event(TrialFinished(trial))
        return trial

    def note(self, text: str) -> None:
        self.notes.append(text)
        self.on_event(Noted(text))

    @property
    def baseline_works(self) -> bool:
        return self.baseline in self.paces

    @property
    def reference_pace(self) -> Pace:
        return next(iter(self.paces.values()))

    @property
    def held_out(self) -> Sequence[Request]:
        return self.requests[self.searched :]

    def least_confirmation_seconds(self, pair: Pace) -> float:
        """The anchor and one fresh wave in each launch."""
        return MIN_PAIRS * pair.seconds(2 * self.concurrency)

    def full_confirmation_seconds(self, pair: Pace) -> float:
        fresh_waves = (len(self.held_out) // self.concurrency - 1) // MAX_PAIRS
        waves = 1 + min(max(fresh_waves, 2), self.budget.most_fresh_waves_per_pair)
        return MAX_PAIRS * pair.seconds(waves * self.concurrency)
