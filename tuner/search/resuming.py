"""Takes the launches of an unfinished run into this one, as if they had been measured today."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuner.core.measurement import Measurement, Outcome, Quality
from tuner.core.profile import Step
from tuner.core.timing import Reference, by_request, relative_time, speed_of
from tuner.search.baseline import measure_reference
from tuner.search.run import Run
from tuner.search.study.quality import why_refused


@dataclass(frozen=True)
class Finished:
    """A launch, and what the run had learned by then that no launch shows."""

    step: Step
    measurement: Measurement
    seen: int = 0  # how many of the requests the search had looked at
    scores: tuple[tuple[tuple[str, str | None], Quality], ...] = ()  # by lossy parts

    @classmethod
    def of(cls, run: Run, step: Step, measurement: Measurement) -> "Finished":
        scores = tuple((parts, q) for parts, q in run.qualities.items() if isinstance(q, Quality))
        return cls(step, measurement, max(run.seen, run.searched), scores)


Sitting = Sequence[Finished]  # what one process measured, in order


def take_in_earlier(run: Run, earlier: Sequence[Sitting]) -> None:
    """Record each sitting's launches as trials. Call it straight after the baseline."""
    for each in (each for sitting in earlier for each in sitting):
        run.seen = max(run.seen, each.seen)
        run.qualities.update(each.scores)

    comparable = []
    for sitting in earlier:
        yardstick = _yardstick(run, sitting)
        if yardstick and not run.reference and yardstick.measurement.config != run.baseline:
            measure_reference(run, yardstick.step, yardstick.measurement.config, fills=False)
        if _is_comparable(run, yardstick):
            comparable.append((sitting, yardstick))
            if yardstick and any(each.step is not Step.BASELINE for each in sitting):
                _time_the_same_requests(run, yardstick.measurement)
        elif any(each.step is not Step.BASELINE for each in sitting):
            run.note(
                "Some earlier trials are left out: the config that they were timed against "
                "does not behave as it did then."
            )

    on_measured, run.on_measured = run.on_measured, lambda step, measurement: None
    try:
        for sitting, yardstick in comparable:
            _record(run, sitting, _drift(run, yardstick.measurement) if yardstick else 1)
    finally:
        run.on_measured = on_measured


def _yardstick(run: Run, sitting: Sitting) -> Finished | None:
    """Its first working launch, against which it timed the rest."""
    for each in sitting:
        measurement = each.measurement
        works = measurement.outcome is Outcome.OK and bool(measurement.samples)
        if works and not run.why_excluded(measurement):
            return each
    return None


def _is_comparable(run: Run, yardstick: Finished | None) -> bool:
    if yardstick is None:  # only failures, which a baseline that works today puts in doubt
        return not run.baseline_works
    then = yardstick.measurement
    is_same = next(iter(run.paces), None) == then.config
    return is_same and any(sample.request in run.reference for sample in then.samples)


def _time_the_same_requests(run: Run, then: Measurement) -> None:
    """Configs are ranked on the requests that all of them had; those seen stay out of the race."""
    seen = by_request(then.samples)
    run.reference = {request: s for request, s in run.reference.items() if request in seen}
    run.seen = max(run.seen, run.searched)
    run.searched = min(run.searched, len(then.samples) + len(then.refusals))
    for trial in list(run.trials):
        requests = by_request(trial.samples).keys()
        if requests > run.reference.keys():
            run.amend(replace(trial, speed=speed_of([trial.samples], run.reference)))


def _drift(run: Run, then: Measurement) -> float:
    """How many times as long the same launch takes today."""
    return 1 / (relative_time(then.samples, run.reference) or 1)


def _record(run: Run, sitting: Sitting, drift: float) -> None:
    scaled = [
        Finished(each.step, _scaled(each.measurement, drift))
        for each in sitting
        # One that the budget cut off before a reply has yet to be measured.
        if each.measurement.samples or each.measurement.outcome is not Outcome.RACED_OUT
    ]
    if not scaled:
        return
    first, last = len(run.trials) + 1, len(run.trials) + len(scaled)
    trials = f"Trial {first} is" if first == last else f"Trials {first} to {last} are"
    run.note(f"{trials} from before the interruption, with times scaled by {drift:.2f} to today's.")
    cuts = [s.generated_tokens for e in scaled for s in e.measurement.samples if s.natural_tokens]
    if cuts and not run.cutter.tokens:
        run.note(
            f"Their replies were cut to {min(cuts)} tokens and today's are whole, so a gain that "
            "comes late in a reply counts only for today's. Start afresh to time all alike."
        )
    for each in scaled:
        reference = _of_the_race(run, scaled) if each.step is Step.CONFIRM else run.reference
        trial = run.record(each.step, each.measurement, reference)
        is_scored = trial.outcome is Outcome.OK and trial.config.lossy_parts in run.qualities
        if is_scored and (why := why_refused(run, trial.config)):
            run.amend(replace(trial, excluded=why))


def _of_the_race(run: Run, sitting: Sitting) -> Reference:
    """The confirmation has requests of its own. The baseline's samples of them go last, to win."""
    race = [each.measurement for each in sitting if each.step is Step.CONFIRM]
    race.sort(key=lambda measurement: measurement.config == run.baseline)
    return by_request([sample for measurement in race for sample in measurement.samples])


def _scaled(measurement: Measurement, drift: float) -> Measurement:
    depth = measurement.depth
    if depth:
        speed = depth.tokens_per_second and depth.tokens_per_second / drift
        depth = replace(depth, seconds=depth.seconds * drift, tokens_per_second=speed)
    samples = tuple(
        replace(
            sample,
            seconds=sample.seconds * drift,
            prefill_seconds=sample.prefill_seconds * drift,
            decode_seconds=sample.decode_seconds * drift,
        )
        for sample in measurement.samples
    )
    return replace(
        measurement,
        samples=samples,
        depth=depth,
        elapsed_seconds=measurement.elapsed_seconds * drift,
        serving_seconds=measurement.serving_seconds * drift,
        priming_seconds=measurement.priming_seconds * drift,
    )
