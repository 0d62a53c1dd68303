"""The one rule that says why a trial may not be recommended.

Every step that ranks, tests or recommends a config asks `objection_to`. It reads the whole history,
so a later launch can rule out an earlier trial. A *setback* is a failure of the search's best
config in its full-context test, or in its race against the baseline.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import lru_cache

from tuner.core.config import Config
from tuner.core.measurement import Outcome, Quality
from tuner.core.profile import Step, Trial
from tuner.core.timing import drafting_mattered
from tuner.predict.quality import EXACT_KV_TYPES
from tuner.search.entries import Mark
from tuner.search.history import History

IDLE = "drafted too little to matter"


class Ground(Enum):
    UNTIMED = auto()  # it failed, was stopped early, or was not timed on the search's requests
    UNFIT = auto()  # it is ruled out for good
    MEMORY = auto()  # it could win with less on the GPU
    UNSCORED = auto()  # it could win once its quality is scored


@dataclass(frozen=True)
class Objection:
    ground: Ground
    text: str | None = None  # what the trial's `excluded` says; None where it is not ruled out


def objection_to(history: History, trial: Trial) -> Objection | None:
    """Returns why the trial's config may not be recommended on its strength, or else None."""
    config, is_baseline = trial.config, trial.config == history.baseline
    if trial.outcome.is_failure:
        return Objection(Ground.UNTIMED)
    too_large = history.headroom.why_too_large(trial.gpus, is_baseline=is_baseline)
    if not trial.step.is_ranked or trial.outcome is not Outcome.OK:
        return Objection(Ground.UNTIMED, too_large)
    # The user runs the baseline anyway. Only `--max-vram`, or a failure with a full context, rules
    # it out.
    if is_baseline:
        for proof in (each for each in history.launches_of(config) if each.depth):
            if proof.outcome.is_failure and not history.baseline_works:
                return Objection(Ground.UNFIT, proof.reason)
            too_large = too_large or history.headroom.why_too_large(proof.gpus, is_baseline=True)
        return Objection(Ground.MEMORY, too_large) if too_large else None
    if fault := next(_faults(history, trial), None):
        return Objection(Ground.UNFIT, fault)
    for launch in (trial, *history.launches_of(config)):
        if too_large := history.headroom.why_too_large(launch.gpus):
            when = "" if launch.number == trial.number else f"in trial {launch.number}, "
            return Objection(Ground.MEMORY, when + too_large)
    return Objection(Ground.UNSCORED) if needs_a_score(history, config) else None


@lru_cache(maxsize=2)
def judged_trials(history: History) -> Sequence[Trial]:
    """The trials as the profile and the events show them, with `excluded` filled in."""
    pairs = ((trial, objection_to(history, trial)) for trial in history.launches)
    return [replace(t, excluded=why.text) if why and why.text else t for t, why in pairs]


def held_back_by(history: History, ground: Ground | None) -> list[Trial]:
    """The trials whose objection has this ground; with None, those that may win."""
    pairs = ((trial, objection_to(history, trial)) for trial in judged_trials(history))
    return [trial for trial, why in pairs if (why.ground if why else None) is ground]


def is_lossy(history: History, config: Config) -> bool:
    """Whether the config may lose quality against the baseline. An unquantized KV cache cannot."""
    is_exact = config.runtime.kv_type in (history.baseline.runtime.kv_type, *EXACT_KV_TYPES)
    return config.model != history.baseline.model or not is_exact


def needs_a_score(history: History, config: Config) -> bool:
    return is_lossy(history, config) and config.lossy_parts not in history.qualities


def why_refused(history: History, config: Config) -> str | None:
    """Why the config's quant or KV cache type does not pass `--max-kld`, if it does not."""
    if not is_lossy(history, config):
        return None
    unscored = "the run was interrupted" if history.interrupted else "it could not win"
    quality, limit = history.qualities.get(config.lossy_parts, unscored), history.brief.max_kld
    if not isinstance(quality, Quality):
        return f"its quality was not scored: {quality}"
    if quality.most_divergence <= limit:
        return None
    is_close = quality.kl_divergence <= limit
    return (
        f"its KL divergence from your command is {quality.kl_divergence:.3f}, "
        f"{'too close for the score to show that it is under' if is_close else 'over'} the limit "
        f"of {limit:g} (top token agrees {quality.top_token_agreement:.0%}; perplexity "
        f"{quality.perplexity:.2f} against {quality.reference_perplexity:.2f}). "
        f"--max-kld {math.ceil(quality.most_divergence * 1000) / 1000:g} would admit it"
    )


@lru_cache(maxsize=2)
def setbacks(history: History) -> Sequence[Trial]:
    """Returns the full-context tests and races where a new config failed or broke a VRAM limit."""
    return [
        trial
        for trial in history.launches
        if trial.step in (Step.PROOF, Step.CONFIRM) and trial.config != history.baseline
        if trial.outcome.is_failure or history.headroom.why_too_large(trial.gpus)
    ]


def _faults(history: History, trial: Trial) -> Iterator[str]:
    config = trial.config
    if _is_idle(history, trial):
        yield IDLE
    for launch in history.launches_of(config):
        if launch.outcome.is_failure:
            yield f"it failed in trial {launch.number}"
    for setback in setbacks(history):
        is_broken = setback.outcome is Outcome.BAD_OUTPUT
        # A drafter that breaks replies does so at any draft length.
        if is_broken and setback.config.sources and {*setback.config.sources} <= {*config.sources}:
            yield str(setback.reason)
        is_doubted = Mark.PROOFS_RAN_OUT in history.marks or _casts_doubt(history, setback, trial)
        if is_doubted and not history.depth_of(config):
            yield (
                f"a config like it was ruled out in trial {setback.number}, and it was not "
                "tested with a full context itself"
            )
    if not needs_a_score(history, config) and (refusal := why_refused(history, config)):
        yield refusal


def _is_idle(history: History, trial: Trial) -> bool:
    """Whether the trial's new drafter drafted too little to explain a gain, which would be luck."""
    is_new = trial.config.drafters not in ((), history.baseline.drafters)
    is_compared = bool(history.reference) and trial.config != history.yardstick.measurement.config
    is_searched = trial.step is Step.SEARCH
    return is_new and is_compared and is_searched and not drafting_mattered(trial.samples)


def _casts_doubt(history: History, setback: Trial, trial: Trial) -> bool:
    """Whether the setback was for lack of memory, in a config that was no larger than this one."""
    machine, depth = history.brief.machine, setback.depth
    is_for_memory = setback.outcome in (Outcome.OK, Outcome.OUT_OF_MEMORY, Outcome.SPILLED)
    if not (machine.gpus and machine.may_place and (is_for_memory or (depth and depth.failed))):
        return False
    when_searched = history.launches_of(setback.config)[0].vram_bytes or 0
    return trial.number < setback.number and (trial.vram_bytes or 0) >= when_searched
