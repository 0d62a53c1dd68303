"""The state that the baseline, the search and the confirmation build up."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tuner.core.config import Config, Drafter, Prior
from tuner.core.events import Noted, OnEvent, TrialAmended, TrialFinished, TrialStarted
from tuner.core.machine import Machine
from tuner.core.measurement import Ability, DepthGoal, Measurement, Outcome, Quality, Sample
from tuner.core.profile import Cliff, Skipped, Step, Trial
from tuner.core.protocols import Bench, Judge, Limits, Tracer
from tuner.core.request import Request
from tuner.core.timing import Reference, drafting_mattered, speed_of
from tuner.core.wishes import DEFAULT_MAX_KLD
from tuner.search.budget import MAX_PAIRS, MIN_PAIRS, Budget, Pace
from tuner.search.cutting import Cutter
from tuner.search.headroom import Headroom

IDLE = "drafted too little to matter"
RETAKEN = "a second launch stands in its place"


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
    context_tokens: int | None = None
    machine: Machine = field(default_factory=Machine)
    tracer: Tracer | None = None
    judge: Judge | None = None
    max_kld: float = DEFAULT_MAX_KLD
    notes: list[str] = field(default_factory=list)
    measuring_notes: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    cliffs: list[Cliff] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    # The first working launch's samples: the baseline's, unless that does not work.
    reference: Reference = field(default_factory=dict)
    searched: int = 0  # how many of the requests a trial sends
    seen: int = 0  # how many of them the search has looked at in any way
    replies: Mapping[str, str] = field(default_factory=dict)  # the reference's
    slowest_seconds: float = 0  # of the reference's requests, timed or not
    abilities: Mapping[Ability, bool] = field(default_factory=dict)  # the baseline's
    # By lossy parts: the score, or why there is none.
    qualities: dict[tuple[str, str | None], Quality | str] = field(default_factory=dict)
    # What a drafter's measured time is multiplied by, to stand for more prompts than were timed.
    corrections: dict[tuple[Drafter, ...], float] = field(default_factory=dict)
    asked: set[tuple[Drafter, ...]] = field(default_factory=set)  # launched or not
    passed_over: dict[str, str] = field(default_factory=dict)  # why a drafter or quant never ran
    untried: list[Config] = field(default_factory=list)  # promising, and there was no time
    paces: dict[Config, Pace] = field(default_factory=dict)
    anchors: Sequence[Request] = ()
    pairs: list[Pair] = field(default_factory=list)
    refused: set[str] = field(default_factory=set)
    interrupted: bool = False
    prior: Prior | None = None
    on_measured: Callable[[Step, Measurement], None] = lambda step, measurement: None

    def __post_init__(self) -> None:
        self.headroom = Headroom(self.machine)
        self.cutter = Cutter(self.requests)

    def launch(
        self,
        step: Step,
        config: Config,
        requests: Sequence[Request],
        limits: Limits,
        keep_going: Callable[[Sequence[Sample]], bool] = lambda samples: True,
        depth: DepthGoal | None = None,
    ) -> Measurement:
        self.on_event(TrialStarted(step, config))
        limits = replace(limits, shorten=self.cutter.shorten)
        measurement = self.bench.measure(config, requests, limits, keep_going, depth)
        for warning in self.headroom.track(measurement.gpus):
            self.note(warning)
        measurement = self.cutter.mark(measurement, requests)
        lost = [a for a, works in measurement.abilities.items() if self.abilities.get(a, 0) > works]
        if lost and config != self.baseline and measurement.outcome is Outcome.OK:
            return replace(measurement, outcome=Outcome.BAD_OUTPUT, reason=f"it breaks {lost[0]}")
        return measurement

    def depth_goal(self, after_samples: int = 0) -> DepthGoal | None:
        seconds = self.budget.depth_seconds(has_gpu=bool(self.machine.gpus))
        return DepthGoal(seconds, after_samples) if self.context_tokens else None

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
            vram_bytes=sum(use.peak_bytes for use in measurement.gpus)
            if measurement.gpus
            else None,
            elapsed_seconds=measurement.elapsed_seconds,
            samples=list(samples),
            gpus=list(measurement.gpus),
            depth=measurement.depth,
            excluded=self.why_excluded(measurement)
            or (self._why_idle(measurement) if step is Step.SEARCH else None),
            log=measurement.log,
        )
        self.on_measured(step, measurement)
        self.trials.append(trial)
        if measurement.outcome is Outcome.OK and samples and not trial.excluded:
            self.paces.setdefault(
                measurement.config, Pace.of(measurement, self.cutter.seconds_over(samples))
            )
        self.on_event(TrialFinished(trial))
        if len(self.trials) > 1 and _is_retaken(first := self.trials[-2], trial):
            self.amend(replace(first, excluded=RETAKEN))
        return trial

    def why_excluded(self, measurement: Measurement) -> str | None:
        """The reserve binds what we propose, and never the user's own command."""
        reason = self.headroom.over_the_cap(measurement.gpus)
        if measurement.config == self.baseline:
            return reason
        return reason or self.headroom.in_the_reserve(measurement.gpus)

    def _why_idle(self, measurement: Measurement) -> str | None:
        is_ours = measurement.config.drafters not in ((), self.baseline.drafters)
        is_compared = measurement.outcome is Outcome.OK and bool(self.paces)
        return (
            IDLE if is_ours and is_compared and not drafting_mattered(measurement.samples) else None
        )

    def is_faithful(self, config: Config) -> bool:
        """Whether it predicts as the baseline does, or was scored as close enough to it."""
        quality = self.qualities.get(config.lossy_parts)
        is_close = isinstance(quality, Quality) and quality.kl_divergence <= self.max_kld
        return is_close or config.lossy_parts == self.baseline.lossy_parts

    def amend(self, trial: Trial) -> None:
        self.trials[trial.number - 1] = trial
        self.on_event(TrialAmended(trial))

    def skip(self, what: str, why: str) -> None:
        """Each reason is told once, and everything that it rules out is listed."""
        if why not in (skipped.why for skipped in self.skipped):
            self.note(f"Skipping {what}: {why}.", is_private=True)
        if what not in (skipped.what for skipped in self.skipped):
            self.skipped.append(Skipped(what, why))

    def leave_out(self, refusals: Mapping[str, str]) -> None:
        self.refused |= refusals.keys()
        for request, error in refusals.items():
            self.skip(f"workload {request}", f"the server refused it ({error})")

    def note(self, text: str, *, is_private: bool = False) -> None:
        """A private one names the user's files or database, and stays out of what is shared."""
        self.notes.append(text)
        if not is_private:
            self.measuring_notes.append(text)
        self.on_event(Noted(text))

    @property
    def baseline_works(self) -> bool:
        return self.baseline in self.paces

    @property
    def reference_pace(self) -> Pace:
        return next(iter(self.paces.values()))

    @property
    def held_out(self) -> Sequence[Request]:
        """Without other turns of the chats that the search saw, unless that leaves nothing."""
        seen = max(self.searched, self.seen)
        groups = {request.group for request in self.requests[:seen]} - {None}
        rest = self.requests[seen:]
        return [request for request in rest if request.group not in groups] or rest

    def least_confirmation_seconds(self, pair: Pace) -> float:
        """The anchor and one fresh wave in each launch."""
        return MIN_PAIRS * pair.seconds(2 * self.concurrency)

    def full_confirmation_seconds(self, pair: Pace) -> float:
        fresh_waves = (len(self.held_out) // self.concurrency - 1) // MAX_PAIRS
        waves = 1 + min(max(fresh_waves, 2), self.budget.most_fresh_waves_per_pair)
        return MAX_PAIRS * pair.seconds(waves * self.concurrency)


def _is_retaken(first: Trial, following: Trial) -> bool:
    return not first.excluded and all(
        (trial.config, trial.step, trial.outcome) == (first.config, Step.SEARCH, Outcome.OK)
        for trial in (first, following)
    )
