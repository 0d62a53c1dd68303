"""Sums up the confirmation: the race of the search's best config against the baseline.

That config is the *finalist*, and the race is a series of pairs of launches, one of each.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from tuner.core.config import Config
from tuner.core.goal import Goal
from tuner.core.measurement import Sample
from tuner.core.profile import CategoryGain, Confirmation
from tuner.core.request import Request
from tuner.core.timing import Reference, at_gain, by_request, comparable_seconds, speed_of
from tuner.predict.plain import PlainTimes
from tuner.search.budget import MIN_PAIRS
from tuner.search.decide.statistics import Gain, Prompt, estimate_gain
from tuner.search.entries import Pair
from tuner.search.history import Brief, History

_LEAST_CHATS = 3  # with fewer, their turns count as prompts, or nothing could be shown


def gain_so_far(history: History, finalist: Config | None) -> Gain | None:
    """Returns the finalist's gain in its race, or None while there are too few pairs to judge."""
    pairs = history.pairs_of(finalist)
    return gain_in(history.brief, pairs) if len(pairs) >= MIN_PAIRS else None


def gain_in(brief: Brief, pairs: Sequence[Pair]) -> Gain:
    return _Race.of(brief, pairs).gain


def summarise(history: History) -> Confirmation | None:
    """Sums up the latest race. Returns None if it has too few pairs to judge by."""
    pairs = history.pairs_of(history.finalist)
    if len(pairs) < MIN_PAIRS:
        return None
    race, finalist = _Race.of(history.brief, pairs), pairs[0].finalist.config
    gain, looks = race.gain, history.last_looks(finalist)
    speedup = gain.speedup(looks)
    baseline_speed = speed_of(race.baseline, race.reference)
    return Confirmation(
        finalist=finalist,
        speedup=speedup,
        is_win=gain.is_shown(looks),
        is_likely=gain.is_likely,
        pairs=len(pairs),
        requests=len(race.reference),
        launch_noise=gain.launch_noise,
        replies_differed=len({request for pair in pairs for request in _differing(pair)}),
        baseline_speed=baseline_speed,
        finalist_speed=at_gain(
            speed_of(race.finalist, race.reference),
            baseline_speed,
            speedup.estimate,
            history.brief.goal,
        ),
        categories=race.by_category(history.brief.requests, history.brief.goal),
        baseline_requests=len({s.request for pair in pairs for s in pair.baseline.samples}),
        last_looks=looks,
        prompts=len({r.family for r in history.brief.requests if r.id in race.reference}),
    )


@dataclass(frozen=True)
class _Race:
    """The samples of each side of a race, by launch, and the gain that they show.

    The baseline has one extra, made-up launch at the end, with estimated times for the requests
    that it did not run.
    """

    baseline: Sequence[Sequence[Sample]]
    finalist: Sequence[Sequence[Sample]]
    reference: Reference
    gain: Gain

    @classmethod
    def of(cls, brief: Brief, pairs: Sequence[Pair]) -> "_Race":
        baseline = [pair.baseline.samples for pair in pairs]
        finalist = [pair.finalist.samples for pair in pairs]
        theirs, ours = (by_request(list(chain(*side))) for side in (baseline, finalist))
        plain = PlainTimes.fit(list(chain(*baseline)))
        # Every estimate uses the finalist's token counts, even where the baseline ran the request,
        # so that any difference between the two sides' counts cancels.
        expected = {request: plain.of(sample) for request, sample in ours.items()}
        reference = expected | theirs
        seconds = comparable_seconds(list(expected.values()), reference, brief.goal)
        before = [comparable_seconds(samples, reference, brief.goal) for samples in baseline]
        after = [comparable_seconds(samples, reference, brief.goal) for samples in finalist]
        gain = estimate_gain(before, after, _prompts(brief.requests, seconds))
        untimed = [sample for request, sample in expected.items() if request not in theirs]
        return cls([*baseline, untimed], finalist, reference, gain)

    def by_category(self, requests: Sequence[Request], goal: Goal) -> list[CategoryGain]:
        names = sorted({request.category for request in requests if request.category})
        gains = []
        for name in names if len(names) > 1 else ():
            ids = {request.id for request in requests if request.category == name}
            if members := {r: sample for r, sample in self.reference.items() if r in ids}:
                before, after = (
                    speed_of(side, members).seconds_for(goal)
                    for side in (self.baseline, self.finalist)
                )
                gains.append(CategoryGain(name, len(members), before / after))
        return gains


def _prompts(requests: Sequence[Request], expected: Mapping[str, float]) -> dict[str, Prompt]:
    """Returns the raced requests, weighted so that each category counts as in the workload."""
    raced = [request for request in requests if request.id in expected]
    counts = Counter(request.category for request in raced)
    shares: dict[str | None, float] = defaultdict(float)
    for request in requests:
        shares[request.category] += request.weight
    has_chats = len({request.family for request in raced}) >= _LEAST_CHATS
    return {
        request.id: Prompt(
            unit=request.family if has_chats else request.id,
            weight=shares[request.category] / counts[request.category],
            expected_seconds=expected[request.id] or 1,
        )
        for request in raced
    }


def _differing(pair: Pair) -> list[str]:
    theirs, ours = pair.baseline.replies, pair.finalist.replies
    return [request for request in theirs.keys() & ours if _differ(theirs[request], ours[request])]


def _differ(first: str, second: str) -> bool:
    """Whether neither reply is a prefix of the other.

    Equality would be too strict: with a drafter on, older builds drop the last token at the length
    limit.
    """
    return not (first.startswith(second) or second.startswith(first))
