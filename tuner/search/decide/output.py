"""Checks that a config's replies still do what the baseline's did."""

from collections.abc import Mapping, Sequence

from tuner.core.config import Config
from tuner.core.measurement import Ability, Flaw, Measurement, Sample
from tuner.core.timing import Reference, by_request

_FEW_REPLIES = 2
_MUCH_CACHED_TOKENS = 512  # more than a chat template alone would give


def what_broke(
    config: Config, samples: Sequence[Sample], refusals: Mapping[str, str], reference: Reference
) -> str | None:
    """Names something that the baseline's replies did and these do not, or returns None."""
    for request, error in refusals.items():
        if request in reference:
            return f"{request}: {error}"
    pairs = [(s, reference[s.request]) for s in samples if s.request in reference]
    ours, usual = (sum(bool(pair[side].tool_calls) for pair in pairs) for side in (0, 1))
    # One sampled reply in many may rightly go another way.
    if ours < usual / 2 and (usual > 1 or len(pairs) <= _FEW_REPLIES):
        return (
            f"no tool call parsed in {usual - ours} of the {usual} replies where the baseline's did"
        )
    ours, usual = (sum(pair[side].flaw is not Flaw.LOOPS for pair in pairs) for side in (0, 1))
    if ours < usual / 2 and usual - ours > 1:
        return f"its replies loop in {usual - ours} of the {usual} where the baseline's do not"
    had = sum(theirs.cached_tokens for _, theirs in pairs)
    # A hybrid model rightly reads up to a micro-batch again.
    had -= (config.runtime.micro_batch_tokens or 0) * len(pairs)
    if had >= _MUCH_CACHED_TOKENS and sum(s.cached_tokens for s, _ in pairs) < had / 4:
        return f"it breaks {Ability.PROMPT_CACHE}"
    answered = [sample for sample, theirs in pairs if theirs.flaw is not Flaw.EMPTY]
    if answered and all(sample.flaw is Flaw.EMPTY for sample in answered):
        return "its replies are empty, where the baseline's are not"
    return None


def what_broke_in_a_race(launches: Sequence[tuple[Measurement, Measurement]]) -> str | None:
    """Does the same check as `what_broke`, over all of a race's pairs of launches.

    A fault counts only if it remains when any one request is left out.
    """
    reference = by_request([sample for theirs, _ in launches for sample in theirs.samples])
    samples = by_request([sample for _, ours in launches for sample in ours.samples])
    refused = {r: why for _, ours in launches for r, why in ours.refusals.items() if r in reference}
    as_often = len({request for theirs, _ in launches for request in theirs.refusals} & {*samples})
    refused = dict(list(refused.items())[as_often:])

    def without(request: str) -> str | None:
        rest = {other: sample for other, sample in reference.items() if other != request}
        return what_broke(launches[-1][1].config, list(samples.values()), refused, rest)

    is_alone = len(reference) < 2
    return without("") if is_alone or all(map(without, reference)) else None
