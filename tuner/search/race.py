"""Races the finalist against the baseline: fresh, alternating launches on held-out requests."""

from collections.abc import Sequence
from dataclasses import replace

from tuner.core.config import Config
from tuner.core.measurement import Measurement, Outcome
from tuner.core.profile import Step
from tuner.core.protocols import Limits
from tuner.core.request import Request
from tuner.core.timing import by_request
from tuner.core.units import count
from tuner.search.baseline import as_the_user_has_it
from tuner.search.budget import MAX_PAIRS, MIN_PAIRS, Pace
from tuner.search.decide.output import what_broke
from tuner.search.decide.ranking import leader, may_win
from tuner.search.entries import Fault, Finalist, Pair
from tuner.search.runner import Runner

# A fourth pair is worth its launches only if each pair still gets this many fresh waves.
_FRESH_WAVES_FOR_FOUR_PAIRS = 3
# The last launch may run this share of the budget over, rather than lose its pair.
_GRACE = 0.05
_SPARE_ATTEMPTS = 2
_HANG_SECONDS, _HANG_SLACK = 60, 20  # held-out requests may be far longer than the search's


def confirm(run: Runner) -> Config | None:
    """Races the leader, and gives its config, unless there is nothing to confirm."""
    best = leader(run.history)
    if not best or best.step is Step.BASELINE or not run.history.baseline_works:
        return None
    race(run, best.config)
    return best.config


def race(run: Runner, finalist: Config) -> None:
    """Adds pairs of launches to the history, if there is time for enough of them."""
    brief, now, width = run.brief, run.bench.now(), run.brief.concurrency
    pace = run.history.paces[brief.baseline] + run.history.paces[finalist]
    end = min(now + brief.budget.confirmation_seconds, brief.budget.deadline)
    if now + brief.least_confirmation_seconds(pace) > end:
        return
    roomy = MAX_PAIRS * pace.seconds((1 + _FRESH_WAVES_FOR_FOUR_PAIRS) * width) <= end - now
    wanted = MAX_PAIRS if roomy else MIN_PAIRS
    pool = run.history.held_out or brief.requests
    anchors, fresh = pool[:width], pool[width:]
    is_scarce = len(fresh) < wanted * width
    _warn_of_a_poor_pool(run, pool, is_scarce=is_scarce)
    run.add(Finalist(finalist))

    refused = set(run.history.yardstick.measurement.refusals)
    for attempt in range(wanted + _SPARE_ATTEMPTS):
        pairs, now = run.history.pairs_of(finalist), run.bench.now()
        left, pace = wanted - len(pairs), _observed_pace(pairs) or pace
        if not left or now >= end or not may_win(run.history, finalist):
            return
        affordable = ((end - now) / left - pace.overhead_seconds) / pace.request_seconds - width
        share = len(fresh) if is_scarce else -(-len(fresh) // left)
        most = brief.budget.most_fresh_waves_per_pair * width
        size = max(int(min(affordable, share, most)) // width, 1) * width
        requests = [*anchors, *fresh[:size]]
        if both := _launch_pair(run, finalist, requests, baseline_first=not attempt % 2):
            theirs, ours = both
            common = by_request(theirs.samples).keys() & by_request(ours.samples).keys()
            run.leave_out(theirs.refusals)
            refused |= theirs.refusals.keys()
            if not pairs and theirs.refusals:  # an anchor that is refused gives way to the next
                anchors = [r for r in requests if r.id in common][:width] or anchors
            if {*(ids := tuple(anchor.id for anchor in anchors))} <= common:
                run.add(Pair(_only(theirs, common), _only(ours, common), ids))
        spent = {*refused, *(anchor.id for anchor in anchors)}
        fresh = [r for r in (fresh if is_scarce else fresh[size:]) if r.id not in spent]


def _warn_of_a_poor_pool(run: Runner, pool: Sequence[Request], *, is_scarce: bool) -> None:
    searched = run.brief.requests[: run.history.yardstick.searched]
    if is_scarce:
        seen = "the search had not seen" if run.history.held_out else "the search used too"
        run.note(
            f"The confirmation repeats {count(len(pool), 'request')}, which {seen}. That says "
            "little about other prompts: give a workload of 24 or more."
        )
    elif pool[0].group and pool[0].group in {request.group for request in searched}:
        run.note(
            "The confirmation uses later turns of the chats that the search saw, since the "
            "workload has no others. That says less about new chats."
        )


def _launch_pair(
    run: Runner, finalist: Config, requests: Sequence[Request], *, baseline_first: bool
) -> tuple[Measurement, Measurement] | None:
    """The baseline's launch and the finalist's; None if one failed or the finalist is out."""
    baseline, budget = run.baseline, run.budget
    limits = Limits(
        budget.deadline + _GRACE * budget.total_seconds,
        _HANG_SECONDS + _HANG_SLACK * run.history.slowest_seconds,
    )
    results: dict[Config, Measurement] = {}
    for config in (baseline, finalist) if baseline_first else (finalist, baseline):
        measured = run.launch(Step.CONFIRM, config, requests, limits)
        results[config] = measured = (
            as_the_user_has_it(measured) if config == baseline else measured
        )
        run.record(Step.CONFIRM, measured, by_request(results.get(baseline, measured).samples))
        if measured.outcome.is_failure or not may_win(run.history, finalist):
            return None
    theirs, ours = results[baseline], results[finalist]
    if broke := what_broke(ours.samples, ours.refusals, by_request(theirs.samples)):
        run.add(Fault(run.history.launches_of(finalist)[-1].number, Outcome.BAD_OUTPUT, broke))
        return None
    return theirs, ours


def _only(measurement: Measurement, requests: set[str]) -> Measurement:
    samples = tuple(sample for sample in measurement.samples if sample.request in requests)
    return replace(measurement, samples=samples)


def _observed_pace(pairs: Sequence[Pair]) -> Pace | None:
    paces = [Pace.of(pair.baseline) + Pace.of(pair.finalist) for pair in pairs]
    if not paces:
        return None
    total = sum(paces[1:], paces[0])
    return Pace(total.overhead_seconds / len(paces), total.request_seconds / len(paces))
