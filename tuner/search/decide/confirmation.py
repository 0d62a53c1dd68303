"""Sums up the pairs of launches in which the finalist was raced against the baseline."""

from collections.abc import Sequence

from tuner.core.profile import CategoryGain, Confirmation
from tuner.core.request import Request
from tuner.core.timing import Reference, by_request, comparable_seconds, speed_of
from tuner.search.budget import MIN_PAIRS
from tuner.search.decide.ranking import may_win
from tuner.search.decide.statistics import compare
from tuner.search.entries import Pair
from tuner.search.history import History


def summarise(history: History) -> Confirmation | None:
    """None if there are too few pairs to judge by, or the finalist has been ruled out."""
    pairs = history.pairs_of(history.finalist)
    if len(pairs) < MIN_PAIRS or not may_win(history, pairs[0].finalist.config):
        return None
    baseline = [pair.baseline.samples for pair in pairs]
    finalist = [pair.finalist.samples for pair in pairs]
    reference = by_request([sample for samples in baseline for sample in samples])
    comparison = compare(
        [comparable_seconds(samples, reference) for samples in baseline],
        [comparable_seconds(samples, reference) for samples in finalist],
        pairs[0].anchors,
    )
    differed = {
        request
        for pair in pairs
        for request in by_request(pair.baseline.samples)
        if _differ(pair.baseline.replies[request], pair.finalist.replies[request])
    }
    return Confirmation(
        finalist=pairs[0].finalist.config,
        speedup=comparison.speedup,
        is_win=comparison.is_win,
        is_likely=comparison.is_likely,
        pairs=len(pairs),
        requests=len(reference),
        launch_noise=comparison.launch_noise,
        replies_differed=len(differed),
        baseline_speed=speed_of(baseline, reference),
        finalist_speed=speed_of(finalist, reference),
        categories=_by_category(history.brief.requests, pairs, reference),
    )


def _by_category(
    requests: Sequence[Request], pairs: Sequence[Pair], reference: Reference
) -> list[CategoryGain]:
    names = sorted({request.category for request in requests if request.category})
    gains = []
    for name in names if len(names) > 1 else ():
        members = {
            r.id: reference[r.id] for r in requests if r.category == name and r.id in reference
        }
        if members:
            before, after = (
                speed_of([launch.samples for launch in side], members).seconds_per_request
                for side in ([p.baseline for p in pairs], [p.finalist for p in pairs])
            )
            gains.append(CategoryGain(name, len(members), before / after))
    return gains


def _differ(first: str, second: str) -> bool:
    """By prefix: with a drafter on, older builds drop the last token at the length limit."""
    return not (first.startswith(second) or second.startswith(first))
