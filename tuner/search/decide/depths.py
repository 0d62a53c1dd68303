"""Works out the speed at each context depth.

It uses the *stops*: requests that were timed at chosen depths while a context was being filled.
"""

from statistics import fmean

from tuner.core.config import Config
from tuner.core.measurement import Flaw, Sample
from tuner.core.profile import AtDepth, Speed
from tuner.core.timing import (
    SLOWER_AT_DEPTH,
    TOKENS_FOR_A_RATE,
    by_request,
    factors_between,
    slowdown_at_depth,
    slowed,
    speed_of,
)
from tuner.search.decide.confirmation import summarise
from tuner.search.history import History


def speeds_by_depth(history: History, config: Config) -> list[AtDepth]:
    """The depths at which `config` was timed, and the baseline too if it works."""
    ours = _speeds(history, config)
    theirs = _speeds(history, history.baseline) if history.baseline_works else None
    return [
        AtDepth(tokens, theirs[tokens] if theirs else None, ours[tokens])
        for tokens in sorted(ours)
        if theirs is None or tokens in theirs
    ]


def usual_depth(history: History) -> int:
    return round(fmean(sample.prompt_tokens for sample in history.reference.values()))


def _speeds(history: History, config: Config) -> dict[int, Speed]:
    """Returns the config's speed by depth: the workload's, slowed as each stop's request was.

    A drafter's speed varies too much between prompts for one of them to stand for the rest. With
    concurrency, the search's times cannot be set against a request that ran alone, so each stop
    then gives its own speed.
    """
    stops = {t: sample for t, sample in history.stops_of(config).items() if _is_fair(sample)}
    if history.brief.concurrency > 1 or not history.reference:
        return {t: speed_of([[sample]], by_request([sample])) for t, sample in stops.items()}
    usual, shallow = _usual_speed(history, config), by_request(history.searched_samples(config))
    if usual is None:
        return {}
    return {usual_depth(history): usual} | {
        tokens: slowed(usual, *factors_between([sample], shallow))
        for tokens, sample in stops.items()
        if sample.request in shallow
    }


def _is_fair(sample: Sample) -> bool:
    is_flattered = sample.flaw is Flaw.LOOPS and sample.accepted_tokens
    return sample.generated_tokens >= TOKENS_FOR_A_RATE and not is_flattered


def _usual_speed(history: History, config: Config) -> Speed | None:
    """Returns the speed that the result shows for the config: its race's, or else its trial's."""
    if (race := summarise(history)) and config in (history.baseline, race.finalist):
        return race.baseline_speed if config == history.baseline else race.finalist_speed
    trials = history.launches_of(config)
    return next((trial.speed for trial in trials if trial.step.is_ranked and trial.speed), None)


def has_a_deep_stop(history: History, config: Config) -> bool:
    """Whether a request of the user's was timed at over half the depth that was filled.

    That shows the config's speed at depth, which filler text can only hint at.
    """
    full = history.depth_of(config)
    return bool(full and 2 * max(_speeds(history, config), default=0) > full.tokens)


def loss_at_depth(history: History, config: Config) -> str | None:
    """Says so if `config` generates clearly more slowly than the baseline in a deep context."""
    if not history.brief.goal.counts_generation:
        return None
    rates = [
        (row.tokens, row.recommended.generation_tokens_per_second, theirs)
        for row in speeds_by_depth(history, config)
        if row.tokens > usual_depth(history) and row.baseline
        if (theirs := row.baseline.generation_tokens_per_second)
    ]
    full, own = history.depth_of(config), history.depth_of(history.baseline)
    is_comparable = slowdown_at_depth(full, own) and not has_a_deep_stop(history, config)
    if full and own and own.tokens_per_second and is_comparable:
        rates.append((full.tokens, full.tokens_per_second, own.tokens_per_second))
    for tokens, ours, theirs in rates:
        if ours and theirs > SLOWER_AT_DEPTH * ours:
            return (
                f"with {tokens} tokens in the context, it is slower than the baseline: "
                f"{ours:.1f} tokens/s against {theirs:.1f}. "
                "If yours run that full, tune with --depth."
            )
    return None
