"""Races the finalist against the baseline: fresh, alternating launches on held-out requests."""

from collections.abc import Sequence
from dataclasses import replace

from tuner.core.config import Config
from tuner.core.measurement import Measurement, Outcome
from tuner.core.profile import CategoryGain, Confirmation, Step
from tuner.core.protocols import Limits
from tuner.core.request import Request
from tuner.core.timing import Reference, by_request, comparable_seconds, speed_of
from tuner.core.units import count
from tuner.search.baseline import as_the_user_has_it
from tuner.search.budget import MAX_PAIRS, MIN_PAIRS, Pace
from tuner.search.decide.output import what_broke
from tuner.search.decide.ranking import leader
from tuner.search.decide.statistics import compare
from tuner.search.run import Pair, Run

# A fourth pair is worth its launches only if each pair still gets this many fresh waves.
_FRESH_WAVES_FOR_FOUR_PAIRS = 3
# The last launch may run this share of the budget over, rather than lose its pair.
_GRACE = 0.05
_SPARE_ATTEMPTS = 2
_HANG_SECONDS, _HANG_SLACK = 60, 20  # held-out requests may be far longer than the search's


def confirm(run: Run) -> None:
    best = leader(run)
    if best and best.step is not Step.BASELINE and run.baseline_works:
        race(run, best.config)


def race(run: Run, finalist: Config) -> None:
    """Fills `run.pairs`, if there is time for enough of them."""
    pace = run.paces[run.baseline] + run.paces[finalist]
    now, width = run.bench.now(), run.concurrency
    end = min(now + run.budget.confirmation_seconds, run.budget.deadline)
    if now + run.least_confirmation_seconds(pace) > end:
        return
    roomy = MAX_PAIRS * pace.seconds((1 + _FRESH_WAVES_FOR_FOUR_PAIRS) * width) <= end - now
    wanted = MAX_PAIRS if roomy else MIN_PAIRS

    pool = run.held_out or run.requests
    run.anchors, fresh = pool[:width], pool[width:]
    is_scarce = len(fresh) < wanted * width
    if is_scarce:
        seen = "the search had not seen" if run.held_out else "the search used too"
        run.note(
            f"The confirmation repeats {count(len(pool), 'request')}, which {seen}. That says "
            "little about other prompts: give a workload of 24 or more."
        )
    elif pool[0].group and pool[0].group in {r.group for r in run.requests[: run.searched]}:
        run.note(
            "The confirmation uses later turns of the chats that the search saw, since the "
            "workload has no others. That says less about new chats."
        )

    for attempt in range(wanted + _SPARE_ATTEMPTS):
        left, now = wanted - len(run.pairs), run.bench.now()
        if not left or now >= end:
            return
        affordable = ((end - now) / left - pace.overhead_seconds) / pace.request_seconds - width
        share = len(fresh) if is_scarce else -(-len(fresh) // left)
        most = run.budget.most_fresh_waves_per_pair * width
        size = max(int(min(affordable, share, most)) // width, 1) * width
        order = [run.baseline, finalist][:: -1 if attempt % 2 else 1]
        if not _launch_pair(run, order, [*run.anchors, *fresh[:size]]):
            return
        spent = {*run.refused, *(anchor.id for anchor in run.anchors)}
        fresh = [r for r in (fresh if is_scarce else fresh[size:]) if r.id not in spent]
        pace = _observed_pace(run.pairs) or pace


def _launch_pair(run: Run, order: Sequence[Config], requests: Sequence[Request]) -> bool:
    """Launch one pair, and keep it if it is whole. False if the finalist failed."""
    limits = Limits(
        run.budget.deadline + _GRACE * run.budget.total_seconds,
        _HANG_SECONDS + _HANG_SLACK * run.slowest_seconds,
    )
    results: dict[bool, Measurement] = {}
    for config in order:
        is_baseline = config == run.baseline
        measurement = run.launch(Step.CONFIRM, config, requests, limits)
        if is_baseline:
            measurement = as_the_user_has_it(measurement)
        results[is_baseline] = measurement
        run.record(Step.CONFIRM, measurement, by_request(results.get(True, measurement).samples))
        if measurement.outcome.is_failure:
            return is_baseline

    baseline, finalist = results[True], results[False]
    if broke := what_broke(finalist.samples, finalist.refusals, by_request(baseline.samples)):
        index = -1 if order[0] == run.baseline else -2
        run.amend(replace(run.trials[index], outcome=Outcome.BAD_OUTPUT, reason=broke))
        return False
    common = by_request(baseline.samples).keys() & by_request(finalist.samples).keys()
    run.leave_out(baseline.refusals)
    if not run.pairs and baseline.refusals:  # an anchor that is refused gives way to the next
        run.anchors = [r for r in requests if r.id in common][: run.concurrency] or run.anchors
    if all(anchor.id in common for anchor in run.anchors):
        run.pairs.append(Pair(_only(baseline, common), _only(finalist, common)))
    return True


def _only(measurement: Measurement, requests: set[str]) -> Measurement:
    samples = tuple(sample for sample in measurement.samples if sample.request in requests)
    return replace(measurement, samples=samples)


def _observed_pace(pairs: Sequence[Pair]) -> Pace | None:
    paces = [Pace.of(pair.baseline) + Pace.of(pair.finalist) for pair in pairs]
    if not paces:
        return None
    total = sum(paces[1:], paces[0])
    return Pace(total.overhead_seconds / len(paces), total.request_seconds / len(paces))


def summarise(run: Run) -> Confirmation | None:
    """What the pairs show; None if there are too few to judge by."""
    if len(run.pairs) < MIN_PAIRS:
        return None
    baseline = [pair.baseline.samples for pair in run.pairs]
    finalist = [pair.finalist.samples for pair in run.pairs]
    reference = by_request([sample for samples in baseline for sample in samples])
    comparison = compare(
        [comparable_seconds(samples, reference) for samples in baseline],
        [comparable_seconds(samples, reference) for samples in finalist],
        [anchor.id for anchor in run.anchors],
    )
    differed = {
        request
        for pair in run.pairs
        for request in by_request(pair.baseline.samples)
        if _differ(pair.baseline.replies[request], pair.finalist.replies[request])
    }
    return Confirmation(
        finalist=run.pairs[0].finalist.config,
        speedup=comparison.speedup,
        is_win=comparison.is_win,
        is_likely=comparison.is_likely,
        pairs=len(run.pairs),
        requests=len(reference),
        launch_noise=comparison.launch_noise,
        replies_differed=len(differed),
        baseline_speed=speed_of(baseline, reference),
        finalist_speed=speed_of(finalist, reference),
        categories=_by_category(run, reference),
    )


def _by_category(run: Run, reference: Reference) -> list[CategoryGain]:
    names = sorted({request.category for request in run.requests if request.category})
    gains = []
    for name in names if len(names) > 1 else ():
        members = {
            r.id: reference[r.id] for r in run.requests if r.category == name and r.id in reference
        }
        if members:
            before, after = (
                speed_of([launch.samples for launch in side], members).seconds_per_request
                for side in ([p.baseline for p in run.pairs], [p.finalist for p in run.pairs])
            )
            gains.append(CategoryGain(name, len(members), before / after))
    return gains


def _differ(first: str, second: str) -> bool:
    """By prefix: with a drafter on, older builds drop the last token at the length limit."""
    return not (first.startswith(second) or second.startswith(first))
