"""How figures and users' text are written, in the terminal and in reports alike."""

from collections.abc import Sequence

from tuner.core.goal import Goal
from tuner.core.measurement import Outcome, Quality
from tuner.core.profile import Confirmation, Profile, Speed, Speedup, Step, Trial
from tuner.core.provenance import Drift
from tuner.core.units import MIB, count

UNKNOWN = "-"
# Below this share of the best speed, `--ctx max` warns that it clearly missed its aim of 90%.
_CLEARLY_SHORT = 0.85
BLIND_SPOT = (
    "Divergence is an average over a short text, against your file. It cannot show rare errors, "
    "or a loss in long contexts or long reasoning."
)
OUTCOMES = {
    Outcome.OK: "ok",
    Outcome.OUT_OF_MEMORY: "out of memory",
    Outcome.SPILLED: "VRAM spilled into RAM",
    Outcome.CRASHED: "crashed",
    Outcome.TIMED_OUT: "timed out",
    Outcome.DID_NOT_DRAFT: "drafted nothing",
    Outcome.BAD_OUTPUT: "bad output",
    Outcome.RACED_OUT: "stopped early",
}
STEPS = {
    Step.BASELINE: "baseline",
    Step.PLACEMENT: "search",
    Step.PROBE: "cliff test",
    Step.SEARCH: "search",
    Step.PROOF: "full-context test",
    Step.CONFIRM: "race",
    Step.FRONT: "less memory",
    Step.CONTEXT: "longer context",
}
SPEED_HEADINGS = ("Generation tok/s", "Prefill tok/s", "First token s", "Drafts kept")
_SENSORS = {"nvml": "NVIDIA's driver", "drm": "the kernel's GPU driver", "unified": "the system"}


def printable(text: str) -> str:
    """Returns the text with control characters, and bytes that were not Unicode, escaped."""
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
    """The figures under SPEED_HEADINGS."""
    if speed is None:
        return (UNKNOWN,) * len(SPEED_HEADINGS)
    return (
        rate(speed.generation_tokens_per_second),
        rate(speed.prefill_tokens_per_second),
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
    text = (
        f"The figures are from a race of {race.pairs} launches a side, in turns, on "
        f"{count(race.requests, 'request')}. Identical launches varied by {race.launch_noise:.1%}."
    )
    if (timed := race.baseline_requests or race.requests) < race.requests:
        text += (
            f" To save time the baseline ran {timed} of the requests, and its time for the rest "
            "was worked out from their token counts."
        )
    if race.is_from_the_tune:
        text += " That race was run in the tune. The retune found both speeds unchanged."
    return text


def describe_drift(drift: Drift) -> str:
    before, now = drift.tokens_per_second_before, drift.tokens_per_second_now
    figures = f"{now:.1f} tok/s now, against {before:.1f} when it was tuned, on the same requests"
    if not drift.is_slowdown:
        return f"With prefill counted, the previous answer gives {figures}."
    return (
        f"Slowdown: the previous answer is {1 - now / before:.0%} slower, at {figures}. "
        "Unless the machine is busier than it was, going back to the old setup may win it back."
    )


def describe_sensors(trials: Sequence[Trial]) -> str:
    """Says where the trials' VRAM figures came from. Empty if they have none."""

    def in_words(source: str) -> str:
        sensor, _, scope = source.partition("-")
        if sensor not in _SENSORS:
            return "llama-server's log, which leaves out the driver's own overhead"
        held = "llama-server's process" if scope == "process" else "the whole card"
        return f"{_SENSORS[sensor]}, for {held}"

    return "; ".join(sorted({in_words(use.source) for trial in trials for use in trial.gpus}))


def describe_outcome(trial: Trial) -> str:
    return (
        "ruled out" if trial.outcome is Outcome.OK and trial.excluded else OUTCOMES[trial.outcome]
    )


def describe_quality(quality: Quality, limit: float | None = None) -> str:
    depth = f", at a depth of {quality.depth_tokens} tokens" if quality.depth_tokens else ""
    allowed = "" if limit is None else f" (limit {limit:g})"
    return (
        f"KL divergence {quality.kl_divergence:.3f}{allowed}, and the top token agrees "
        f"{quality.top_token_agreement:.0%} of the time{depth}"
    )


def describe_proof(profile: Profile) -> str:
    proof, context = profile.proof, profile.scenario.context_tokens
    if proof and proof.is_full:
        text = f"It was tested with a nearly full context ({proof.tokens} of {context} tokens)"
    elif proof:
        text = f"There was time to fill only {proof.tokens} of the context's {context} tokens"
    else:
        text = "It was not tested with a full context"
    # The speed is left out if the table of speeds by depth gives it better, or if there is a
    # drafter, whose speed on filler text says nothing of real prompts.
    has_better = len(profile.depths) > 1 or profile.recommended.config.drafters
    if proof and proof.tokens_per_second and not has_better:
        text += f", where it generates {rate(proof.tokens_per_second)} tok/s"
    return f"{text}."


def describe_contexts(profile: Profile) -> str:
    """Says what `--ctx max` found. Empty if the run did not use that option."""
    if not profile.contexts:
        return ""
    short, chosen, *more = profile.contexts
    text = f"The longest context that stays fast is {chosen.tokens} tokens"
    if chosen.share and chosen.tokens > short.tokens:
        text += f". It runs at {chosen.share:.0%} of the best speed with {short.tokens} tokens"
        if chosen.share < _CLEARLY_SHORT:
            text += ". Warning: that is less than was predicted, so a shorter one may serve better"
    if not more:
        return f"{text}. The model was trained on no more."
    if more[0].config and more[0].share:
        cost = f"runs at {more[0].share:.0%} ({more[0].config.label})"
    else:
        cost = "was not timed: nothing works there, or there was no time"
    return f"{text}. The next step up, {more[0].tokens} tokens, {cost}."


def depth_table(profile: Profile) -> list[list[str]]:
    """Returns the table of speeds by depth: headings, and a row a depth if there are several."""
    has_two = profile.recommended != profile.baseline and all(d.baseline for d in profile.depths)
    roles = (" before", " after") if has_two else ("",)
    columns = ("Generation{} tok/s", "First token{} s")
    rows = [["Depth tokens", *(column.format(role) for column in columns for role in roles)]]
    for depth in profile.depths if len(profile.depths) > 1 else ():
        cells = [speed_cells(s) for s in (depth.baseline, depth.recommended)[-len(roles) :]]
        rows.append([str(depth.tokens), *(each[place] for place in (0, 2) for each in cells)])
    return rows
