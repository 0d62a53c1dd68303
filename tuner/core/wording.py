"""How figures and users' text are written, in the terminal and in reports alike."""

from tuner.core.measurement import Quality
from tuner.core.profile import Confirmation, Profile, Speed, Speedup, Trial
from tuner.core.units import MIB, count

UNKNOWN = "-"
BLIND_SPOT = (
    "Divergence is an average over a short text, against your file. It cannot show rare errors, "
    "or a loss in long contexts or long reasoning."
)


def printable(text: str) -> str:
    """With control characters, and bytes that were not Unicode, spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def rate(tokens_per_second: float | None) -> str:
    if tokens_per_second is None:
        return UNKNOWN
    return f"{tokens_per_second:.{0 if tokens_per_second >= 100 else 1}f}"


def mebibytes(size_bytes: int | None) -> str:
    return UNKNOWN if size_bytes is None else f"{size_bytes / MIB:.0f}"


def speed_cells(speed: Speed | None) -> tuple[str, str, str, str]:
    """The overall, prefill and generation rates, and the share of drafts kept."""
    if speed is None:
        return UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN
    return (
        rate(speed.tokens_per_second),
        rate(speed.prefill_tokens_per_second),
        rate(speed.generation_tokens_per_second),
        UNKNOWN if speed.acceptance is None else f"{speed.acceptance:.0%}",
    )


def memory_name(profile: Profile) -> str:
    return "VRAM" if all(point.vram_bytes is not None for point in profile.pareto) else "RAM"


def memory_of(profile: Profile, trial: Trial) -> int | None:
    return trial.vram_bytes if memory_name(profile) == "VRAM" else trial.ram_bytes


def describe_gain(speedup: Speedup, rival: str) -> str:
    return (
        f"{speedup.estimate:.2f} times as fast as {rival} "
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
    if proof and proof.tokens_per_second:
        text += f", where it generates {rate(proof.tokens_per_second)} tok/s"
    return f"{text}."
