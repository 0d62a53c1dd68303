"""Takes the launches of an unfinished run into this one, as if they had been measured today.

A *sitting* is the launches of one earlier spectune process, and its *yardstick* is the launch that
it timed the others against. Its times are scaled by how much the yardstick's have changed.
"""

from collections.abc import Sequence
from dataclasses import replace

from tuner.core.measurement import Measurement, Outcome, Sample
from tuner.core.profile import Step
from tuner.core.timing import Reference, by_request, relative_time
from tuner.search.baseline import measure_reference
from tuner.search.entries import Finished, Pair, Score, Seen, Sitting, Yardstick
from tuner.search.runner import Runner


def take_in_earlier(run: Runner, earlier: Sequence[Sitting]) -> None:
    """Record each sitting's launches as trials. Call it straight after the baseline."""
    for last in (sitting[-1] for sitting in earlier if sitting):
        run.add(Seen(last.seen), *(Score(*score) for score in last.scores))

    comparable = []
    for sitting in earlier:
        yardstick = _yardstick(run, sitting)
        if yardstick and not run.reference and yardstick.measurement.config != run.baseline:
            measure_reference(run, yardstick.step, yardstick.measurement.config)
        if _is_comparable(run, yardstick):
            comparable.append((sitting, yardstick))
            if yardstick and any(each.step is not Step.BASELINE for each in sitting):
                _time_the_same_requests(run, yardstick.measurement)
        elif any(each.step is not Step.BASELINE for each in sitting):
            run.note(
                "Some earlier trials are left out: the config that they were timed against "
                "does not behave as it did then."
            )

    for sitting, yardstick in comparable:
        _record(run, sitting, _drift(run, yardstick.measurement) if yardstick else 1)


def _yardstick(run: Runner, sitting: Sitting) -> Finished | None:
    """Returns the sitting's first working launch, against which it timed the rest."""
    for each in sitting:
        measurement = each.measurement
        works = measurement.outcome is Outcome.OK and bool(measurement.samples)
        is_baseline = measurement.config == run.baseline
        if works and not run.history.headroom.why_too_large(
            measurement.gpus, is_baseline=is_baseline
        ):
            return each
    return None


def _is_comparable(run: Runner, yardstick: Finished | None) -> bool:
    # The sitting had only failures, which are in doubt if the baseline works today.
    if yardstick is None:
        return not run.history.baseline_works
    then = yardstick.measurement
    is_same = run.history.yardstick.measurement.config == then.config
    return is_same and any(sample.request in run.reference for sample in then.samples)


def _time_the_same_requests(run: Runner, then: Measurement) -> None:
    """Narrows the search's requests to those that the earlier launch timed too.

    Configs are ranked on the requests that all of them had. The dropped ones still count as seen,
    and so stay out of the final race.
    """
    today, timed = run.history.yardstick, by_request(then.samples)
    reference = {request: sample for request, sample in today.reference.items() if request in timed}
    searched = min(today.searched, len(then.samples) + len(then.refusals))
    run.add(Yardstick(today.measurement, reference, searched))


def _drift(run: Runner, then: Measurement) -> float:
    """How many times as long the same launch takes today."""
    return 1 / (relative_time(then.samples, run.reference) or 1)


def _record(run: Runner, sitting: Sitting, drift: float) -> None:
    scaled = [
        Finished(each.step, _scaled(each.measurement, drift))
        for each in sitting
        # A launch that the budget cut off before any reply has yet to be measured.
        if each.measurement.samples or each.measurement.outcome is not Outcome.RACED_OUT
    ]
    if not scaled:
        return
    first, last = len(run.trials) + 1, len(run.trials) + len(scaled)
    trials = f"Trial {first} is" if first == last else f"Trials {first} to {last} are"
    run.note(
        f"{trials} from the earlier run, with times multiplied by {drift:.2f}, as the baseline's "
        f"have changed since."
    )
    for each in scaled:
        reference = _of_the_race(run, scaled) if each.step is Step.CONFIRM else run.reference
        run.record(each.step, each.measurement, reference, is_new=False)
    _rejoin_pairs(run, [each.measurement for each in scaled if each.step is Step.CONFIRM])


def _rejoin_pairs(run: Runner, launches: Sequence[Measurement]) -> None:
    """Rebuilds the pairs of an earlier race from its launches.

    They come two by two, in either order, and a failure ends its pair.
    """
    waiting: dict[bool, Measurement] = {}
    for launch in launches:
        waiting[launch.config == run.baseline] = launch
        if len(waiting) == 2 and launch.outcome is Outcome.OK:
            pair = Pair.of(waiting[True], waiting[False])
            pairs = [*run.history.pairs_of(waiting[False].config), *filter(None, [pair])]
            ids = {request.id for request in run.brief.requests}
            is_known = by_request(waiting[False].samples).keys() <= ids
            if (
                pair
                and is_known
                and set.intersection(*({*by_request(p.baseline.samples)} for p in pairs))
            ):
                run.add(pair)
        if len(waiting) == 2 or launch.outcome is not Outcome.OK:
            waiting = {}


def _of_the_race(run: Runner, sitting: Sitting) -> Reference:
    """Returns the samples to time an earlier race against, since a race has its own requests.

    The baseline's are added last, so that they replace the finalist's.
    """
    race = [each.measurement for each in sitting if each.step is Step.CONFIRM]
    race.sort(key=lambda measurement: measurement.config == run.baseline)
    return by_request([sample for measurement in race for sample in measurement.samples])


def _scaled(measurement: Measurement, drift: float) -> Measurement:
    depth = measurement.depth
    if depth:
        speed = depth.tokens_per_second and depth.tokens_per_second / drift
        depth = replace(depth, seconds=depth.seconds * drift, tokens_per_second=speed)

    def scaled(sample: Sample) -> Sample:
        return replace(
            sample,
            seconds=sample.seconds * drift,
            prefill_seconds=sample.prefill_seconds * drift,
            decode_seconds=sample.decode_seconds * drift,
        )

    return replace(
        measurement,
        samples=tuple(map(scaled, measurement.samples)),
        stops={tokens: scaled(sample) for tokens, sample in measurement.stops.items()},
        saving_seconds=measurement.saving_seconds * drift,
        depth=depth,
        elapsed_seconds=measurement.elapsed_seconds * drift,
        serving_seconds=measurement.serving_seconds * drift,
        priming_seconds=measurement.priming_seconds * drift,
    )
