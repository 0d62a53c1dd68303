"""Races a finalist against the baseline in fresh pairs of launches, until its gain is settled.

The *finalist* is the search's best config. Requests go out in *waves* of as many as are served at
once. Every launch repeats one wave, the *anchors*, which shows how much launches vary.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

from tuner.core.config import Config
from tuner.core.measurement import Measurement, Outcome
from tuner.core.profile import Step
from tuner.core.protocols import Limits
from tuner.core.request import Request
from tuner.core.timing import by_request
from tuner.core.units import count
from tuner.search.baseline import FIRST_REQUEST_SECONDS, as_the_user_has_it
from tuner.search.budget import MIN_PAIRS, USUAL_PAIRS, Pace
from tuner.search.cutting import cutter
from tuner.search.decide.confirmation import gain_so_far
from tuner.search.decide.eligibility import setbacks
from tuner.search.decide.output import what_broke_in_a_race
from tuner.search.entries import Fault, Finalist, LastLook, Note, Pair
from tuner.search.lineup import (
    MAX_PAIRS,
    Lineup,
    baseline_tokens,
    in_racing_order,
    in_sending_order,
)
from tuner.search.runner import Runner

# The last launch may run this share of the budget over, rather than lose its pair.
_GRACE = 0.05
_MOST_LOST_PAIRS = 2
_HANG_SECONDS, _HANG_SLACK = 60, 20  # held-out requests may be far longer than the search's
_REPEATED_WAVES = 2


def race(run: Runner, finalist: Config, theirs: Pace, ours: Pace) -> None:
    """Adds pairs of launches to those in the history, until the race is settled or must end.

    `theirs` and `ours` are the best known paces of the baseline and the finalist.
    """
    budget, width = run.budget, run.brief.concurrency
    end = budget.deadline
    if not budget.is_stated:
        end = min(end, run.bench.now() + budget.confirmation_seconds)
    pool = run.history.racing_pool(finalist)
    order, earlier = in_racing_order(pool), len(run.history.pairs_of(finalist))
    # Unlike the history's pairs, these include the ones that could not be used.
    launches: list[tuple[Measurement, Measurement]] = []

    while len(pairs := run.history.pairs_of(finalist)) < earlier + MAX_PAIRS:
        gain, doubts = gain_so_far(run.history, finalist), _doubts(launches)
        is_new = len(pairs) > earlier or not run.history.last_looks(finalist)
        if gain and is_new and not doubts and (gain.is_shown(0) or gain.is_hopeless):
            run.add(Finalist(finalist))
            return
        refused = {request for baseline, _ in launches for request in baseline.refusals}
        usable = [
            r for r in order if r.id not in refused | {*run.history.yardstick.measurement.refusals}
        ]
        anchors = (_anchors(pairs, usable) if pairs else usable)[:width]
        sent = {r.id for r in anchors} | {s.request for p in pairs for s in p.finalist.samples}
        fresh = sorted((r for r in usable if r.id not in sent), key=lambda r: r.id not in doubts)
        lineup = Lineup.of(run.history, finalist, theirs, ours)
        waves = _waves(lineup, len(pairs), end - run.bench.now())
        if len(fresh) < width:  # repeats say nothing of other prompts, but do average out launches
            is_worth_it = gain is None or gain.launch_error > gain.prompt_error
            others = [r for r in usable if r not in anchors]
            most = min(_REPEATED_WAVES * width, len(others))
            fresh = list(islice(cycle(others), len(pairs) * most, (len(pairs) + 1) * most))
            waves *= is_worth_it
        is_futile = len(launches) - (len(pairs) - earlier) > _MOST_LOST_PAIRS
        if not (waves and anchors) or is_futile:
            break
        if not launches:
            _warn_of_a_poor_pool(run)
        run.add(Finalist(finalist))
        fresh = fresh[: min(waves, len(fresh) // width or 1) * width]
        shared = max(lineup.shared_waves(len(fresh) // width) * width, len(doubts), 1)
        requests = {
            run.baseline: in_sending_order([*anchors, *fresh[:shared]], pool),
            finalist: in_sending_order([*anchors, *fresh], pool),
        }
        is_baseline_first = not (earlier + len(launches)) % 2
        launches.append(_launch_pair(run, requests, finalist, baseline_first=is_baseline_first))
        _take_in(run, launches, anchors if pairs else ())
        if any(trial.config == finalist for trial in setbacks(run.history)):
            return
    if len(run.history.pairs_of(finalist)) >= MIN_PAIRS:
        run.add(Finalist(finalist), *[LastLook(finalist)] * (not run.history.last_looks(finalist)))


def _waves(lineup: Lineup, pair: int, seconds: float) -> int:
    """Returns how many new waves this pair can afford, out of `seconds` for the whole race.

    An early pair leaves time for the usual number of pairs, or else for the least that can be
    judged.
    """
    wanted = (max(pairs - pair, 1) for pairs in (USUAL_PAIRS, MIN_PAIRS))
    return next(filter(None, (lineup.affordable_waves(pair, seconds / n) for n in wanted)), 0)


def _anchors(pairs: Sequence[Pair], requests: Sequence[Request]) -> list[Request]:
    """Returns those of `requests` that every pair so far has timed."""
    timed = [by_request(pair.baseline.samples) for pair in pairs]
    return [request for request in requests if timed and all(request.id in each for each in timed)]


def _doubts(launches: Sequence[tuple[Measurement, Measurement]]) -> set[str]:
    """Requests that the finalist refused, and that the baseline has not been asked."""
    asked = {r for theirs, _ in launches for r in (*by_request(theirs.samples), *theirs.refusals)}
    return {request for _, ours in launches for request in ours.refusals} - asked


def _launch_pair(
    run: Runner, requests: dict[Config, list[Request]], finalist: Config, *, baseline_first: bool
) -> tuple[Measurement, Measurement]:
    """Makes both launches, and returns the baseline's and then the finalist's.

    If the first fails, the second is not made.
    """
    baseline, budget, slowest = run.baseline, run.budget, run.history.slowest_seconds
    limits = Limits(
        budget.deadline + _GRACE * budget.total_seconds,
        _HANG_SECONDS + _HANG_SLACK * slowest if slowest else FIRST_REQUEST_SECONDS,
        is_for_a_claim=True,
    )
    results = {config: Measurement(config, Outcome.RACED_OUT) for config in requests}
    for config in (baseline, finalist) if baseline_first else (finalist, baseline):
        is_cut = config == baseline or not run.brief.goal.counts_generation
        own = replace(limits, shorten=cutter(baseline_tokens(run.history))) if is_cut else limits
        measured = run.launch(Step.CONFIRM, config, requests[config], own)
        results[config] = as_the_user_has_it(measured) if config == baseline else measured
        reference = by_request([*measured.samples, *results[baseline].samples])
        trial = run.record(Step.CONFIRM, results[config], reference)
        if trial.outcome.is_failure or (config == finalist and trial.excluded):
            return replace(results[baseline], samples=()), replace(results[finalist], samples=())
    return results[baseline], results[finalist]


def _take_in(
    run: Runner, launches: Sequence[tuple[Measurement, Measurement]], anchors: Sequence[Request]
) -> None:
    """Records the last two launches as a pair, unless they show a fault or lack the anchors."""
    theirs, ours = launches[-1]
    run.leave_out(theirs.refusals)
    if theirs.samples and (broke := what_broke_in_a_race(launches)):
        run.add(Fault(run.history.launches_of(ours.config)[-1].number, Outcome.BAD_OUTPUT, broke))
    elif (pair := Pair.of(theirs, ours)) and _anchors([pair], anchors) == list(anchors):
        run.add(pair)


def _warn_of_a_poor_pool(run: Runner) -> None:
    history, searched = run.history, run.brief.requests[: run.history.yardstick.searched]
    if not history.has_enough_held_out:
        text = (
            f"The final race repeats the workload's {count(len(run.brief.requests), 'request')}, "
            "which the search used too. That says little about other prompts: give 24 or more."
        )
    elif history.held_out[0].group in {request.group for request in searched} - {None}:
        text = (
            "The final race uses later turns of the chats that the search saw, since the "
            "workload has no others. That says less about new chats."
        )
    else:
        return
    if Note(text) not in history.every(Note):
        run.note(text)
