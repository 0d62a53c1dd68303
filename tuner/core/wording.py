"""How figures and users' text are written, in the terminal and in reports alike."""

from collections.abc import Sequence

from tuner.core.goal import Goal
from tuner.core.measurement import Quality
from tuner.core.profile import Confirmation, Profile, Speed, Speedup, Trial
from tuner.core.units import MIB, count

UNKNOWN = "-"
_CLEARLY_SHORT = 0.85  # of the 90% of the best speed that `--ctx max` aims at
BLIND_SPOT = (
    "Divergence is an average over a short text, against your file. It cannot show rare errors, "
    "or a loss in long contexts or long reasoning."
)


def printable(text: str) -> str:
    """With control characters, and bytes that were not Unicode, spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def rate(tokens_per_second: float | None) -> str:
    if tokens_per_second is None:
        return UNKNOWN
    return f"{tokens_per_second:.{0 if tokens_per_second >= 100 else 1}f}"


def wait(seconds: float | None) -> str:
    return UNKNOWN if seconds is None else f"{seconds:.{1 if seconds >= 10 else 2}f}"


def mebibytes(size_bytes: int | None) -> str:
    return UNKNOWN if size_bytes is None else f"{size_bytes / MIB:.0f}"


def speed_cells(speed: Speed | None) -> tuple[str, ...]:
    """The overall, prefill and generation rates, the first token, and the share of drafts kept."""
    if speed is None:
        return (UNKNOWN,) * 5
    return (
        rate(speed.tokens_per_second),
        rate(speed.prefill_tokens_per_second),
        rate(speed.generation_tokens_per_second),
        wait(speed.first_token_seconds),
        UNKNOWN if speed.acceptance is None else f"{speed.acceptance:.0%}",
    )


def memory_name(profile: Profile) -> str:
    return "VRAM" if all(point.vram_bytes is not None for point in profile.pareto) else "RAM"


def memory_of(profile: Profile, trial: Trial) -> int | None:
    return trial.vram_bytes if memory_name(profile) == "VRAM" else trial.ram_bytes


def describe_gain(speedup: Speedup, rival: str, goal: Goal) -> str:
    return (
        f"{speedup.estimate:.2f} times as fast as {rival}{goal.qualifier} "
        f"(90% interval {speedup.low:.2f} to {speedup.high:.2f})"
    )


def describe_race(race: Confirmation) -> str:
    timed = race.baseline_requests or race.requests
    scaled = f" (the baseline ran {timed}, and token counts give its other times)"
    scaled *= timed < race.requests
    return (
        f"From {race.pairs} fresh pairs of launches on {count(race.requests, 'request')}{scaled}, "
        f"with {race.launch_noise:.1%} launch noise"
    )


def describe_quality(quality: Quality) -> str:
    depth = f", with {quality.depth_tokens} tokens in the context" if quality.depth_tokens else ""
    return (
        f"KL divergence {quality.kl_divergence:.3f}, and the top token agrees "
        f"{quality.top_token_agreement:.0%} of the time{depth}"
    )


def describe_proof(profile: Profile) -> str:
    proof, context = profile.proof, profile.scenario.context_tokens
    if proof and proof.is_full:
        text = f"Proved with a nearly full context: {proof.tokens} of {context} tokens"
    elif proof:
        text = f"There was time to prove only {proof.tokens} of the context's {context} tokens"
    else:
        text = "Not tried with a full context"
    if proof and proof.tokens_per_second and len(profile.depths) < 2:  # which say it better
        text += f", where it generates {rate(proof.tokens_per_second)} tok/s"
    return f"{text}."


def describe_contexts(profile: Profile) -> str:
    """What `--ctx max` found. Empty without it."""
    if not profile.contexts:
        return ""
    short, chosen, *more = profile.contexts
    text = f"The longest context that stays fast is {chosen.tokens} tokens"
    if chosen.share and chosen.tokens > short.tokens:
        text += f", where one launch had {chosen.share:.0%} of the best speed at {short.tokens}"
        if chosen.share < _CLEARLY_SHORT:
            text += ". Warning: that is less than was predicted, so a shorter one may serve better"
    if not more:
        return f"{text}. The model was trained on no more."
    if more[0].config and more[0].share:
        cost = f"had {more[0].share:.0%} ({more[0].config.label})"
    else:
        cost = "was not timed: nothing works there, or there was no time"
    return f"{text}. The next step up, {more[0].tokens} tokens, {cost}."


def depth_table(profile: Profile) -> list[list[str]]:
    """Its headings, and a row for each depth if there are several."""
    has_two = profile.recommended != profile.baseline and all(d.baseline for d in profile.depths)
    roles = (" before", " after") if has_two else ("",)
    columns = ("Generate{} tok/s", "First token{} s")
    rows = [["Depth tokens", *(column.format(role) for column in columns for role in roles)]]
    for depth in profile.depths if len(profile.depths) > 1 else ():
        cells = [speed_cells(s) for s in (depth.baseline, depth.recommended)[-len(roles) :]]
        rows.append([str(depth.tokens), *(each[place] for place in (2, 3) for each in cells)])
    return rows
