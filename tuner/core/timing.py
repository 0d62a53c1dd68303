"""Turns samples into seconds per request, at the baseline's token counts.

Raw seconds would reward a config whose replies happen to be shorter.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from tuner.core.goal import Goal
from tuner.core.measurement import Depth, Flaw, Sample
from tuner.core.profile import Speed

# A difference under 2% is a tie.
TIE = 1.02
# A reply shorter than this says too little about its own decoding speed.
TOKENS_FOR_A_RATE = 8
_COMPARABLE_DEPTH = 0.8
# A config counts as slower in a filled context only beyond this factor, since the speeds there come
# from a few tokens each.
SLOWER_AT_DEPTH = 1.15

Reference = Mapping[str, Sample]  # the baseline's sample of each request


def by_request(samples: Sequence[Sample]) -> dict[str, Sample]:
    return {sample.request: sample for sample in samples}


def comparable_seconds(
    samples: Sequence[Sample], reference: Reference, goal: Goal = Goal.TIME
) -> dict[str, float]:
    """What each request would have taken, had its reply been as long as the reference's."""
    pooled = seconds_per_token(samples)
    seconds = {}
    for sample in samples:
        if (theirs := reference.get(sample.request)) is None:
            continue
        own = seconds_per_token([sample]) if sample.generated_tokens >= TOKENS_FOR_A_RATE else None
        rate = own or pooled or seconds_per_token([theirs]) or 0
        waiting = sample.first_token_seconds
        whole = sample.seconds + rate * (theirs.reply_tokens - sample.generated_tokens)
        whole = max(whole, waiting) or sample.seconds
        if sample.flaw is Flaw.LOOPS and theirs.flaw is not Flaw.LOOPS:
            # A loop is easy to draft, and no answer, so it earns no gain.
            whole = max(whole, comparable_seconds([theirs], reference)[theirs.request])
        seconds[sample.request] = goal.seconds(waiting, whole - waiting)
    return seconds


def relative_time(
    samples: Sequence[Sample], reference: Reference, goal: Goal = Goal.TIME
) -> float | None:
    """Returns the samples' total time over the reference's, on the requests that both have."""
    ours = comparable_seconds(samples, reference, goal)
    theirs = comparable_seconds(list(reference.values()), reference, goal)
    return _ratio(sum(ours.values()), sum(theirs[request] for request in ours))


def speed_of(launches: Sequence[Sequence[Sample]], reference: Reference) -> Speed:
    """Returns the speed of the launches on the requests that the reference has.

    A request that was timed several times counts once: at its mean in the times, and with its
    middle sample in the rates.
    """
    takes: dict[str, list[Sample]] = {}
    for sample in (each for launch in launches for each in launch if each.request in reference):
        takes.setdefault(sample.request, []).append(sample)
    shared = [sorted(each, key=lambda s: s.seconds)[len(each) // 2] for each in takes.values()]

    def mean_seconds(goal: Goal) -> float:
        repeats: dict[str, list[float]] = {}
        for launch in launches:
            for request, seconds in comparable_seconds(launch, reference, goal).items():
                repeats.setdefault(request, []).append(seconds)
        return fmean(map(fmean, repeats.values()))

    whole, per_token = mean_seconds(Goal.TIME), seconds_per_token(shared)
    return Speed(
        seconds_per_request=whole,
        tokens_per_second=fmean(reference[r].reply_tokens for r in by_request(shared)) / whole,
        prefill_tokens_per_second=_ratio(
            sum(s.prefill_tokens for s in shared), sum(s.prefill_seconds for s in shared)
        ),
        generation_tokens_per_second=1 / per_token if per_token else None,
        acceptance=_ratio(
            sum(s.accepted_tokens for s in shared), sum(s.drafted_tokens for s in shared)
        ),
        first_token_seconds=mean_seconds(Goal.FIRST_TOKEN),
    )


def slowed(speed: Speed, waiting: float, generating: float) -> Speed:
    """Returns `speed` with its time to the first token and its generation time scaled."""
    first, rest = speed.parts
    seconds = first * waiting + rest * generating
    prefill, generation = speed.prefill_tokens_per_second, speed.generation_tokens_per_second
    return replace(
        speed,
        seconds_per_request=seconds,
        tokens_per_second=speed.tokens_per_second * speed.seconds_per_request / seconds,
        prefill_tokens_per_second=prefill and prefill / waiting,
        generation_tokens_per_second=generation and generation / generating,
        first_token_seconds=first * waiting,
    )


def factors_between(samples: Sequence[Sample], reference: Reference) -> tuple[float, float]:
    """Returns the samples' time over the reference's: to the first token, and in generation."""
    waiting, generating = (
        relative_time(samples, reference, goal) or 1 for goal in (Goal.FIRST_TOKEN, Goal.GENERATION)
    )
    return waiting, generating


def at_gain(speed: Speed, rival: Speed, gain: float, goal: Goal) -> Speed:
    """Scales `speed` so that it is exactly `gain` times as fast as `rival` for the goal.

    The speeds that are shown then agree with the reported speed-up, which weights requests in its
    own way.
    """
    factor = rival.seconds_for(goal) / gain / speed.seconds_for(goal)
    return slowed(speed, factor**goal.counts_the_wait, factor**goal.counts_generation)


def speed_over_all(
    speed: Speed, samples: Sequence[Sample], reference: Reference, alike: Sequence[Sample]
) -> Speed:
    """Extends a speed that was measured on a few requests to all of the reference's.

    `alike` are another launch's samples of them all. The other requests are taken to differ from
    those by the same factors as `samples` do.
    """
    whole = slowed(speed_of([alike], reference), *factors_between(samples, by_request(alike)))
    return replace(
        speed,
        seconds_per_request=whole.seconds_per_request,
        tokens_per_second=whole.tokens_per_second,
        first_token_seconds=whole.first_token_seconds,
    )


def drafting_mattered(samples: Sequence[Sample]) -> bool:
    """Whether enough tokens came from drafts to explain a gain; if not, a gain is luck."""
    accepted = sum(sample.accepted_tokens for sample in samples)
    return accepted > (TIE - 1) * sum(sample.generated_tokens for sample in samples)


def slowdown_at_depth(ours: Depth | None, theirs: Depth | None) -> float:
    """Returns how many times as slowly `ours` generates as `theirs` in a filled context.

    Returns 0 if a speed is missing, or if the context of `theirs` was far emptier.
    """
    if not (ours and theirs and ours.tokens_per_second and theirs.tokens_per_second):
        return 0
    is_comparable = theirs.tokens >= _COMPARABLE_DEPTH * ours.tokens
    return theirs.tokens_per_second / ours.tokens_per_second if is_comparable else 0


def seconds_per_token(samples: Sequence[Sample]) -> float | None:
    """Returns the mean decode time a token. The first token starts the clock, so it is left out."""
    timed = [sample for sample in samples if sample.generated_tokens > 1]
    return _ratio(sum(s.decode_seconds for s in timed), sum(s.generated_tokens - 1 for s in timed))


def unspent_seconds(samples: Sequence[Sample]) -> float:
    """Returns the extra time that the replies which were cut short would have taken if whole."""
    tokens = sum(sample.reply_tokens - sample.generated_tokens for sample in samples)
    return tokens * (seconds_per_token(samples) or 0)


def _ratio(top: float, bottom: float) -> float | None:
    return top / bottom if bottom > 0 else None
