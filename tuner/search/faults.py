"""Says what a failed launch is to be blamed on: a lack of memory, or something new in it.

A *feature* is one part of a config that can be blamed, such as its file, a drafter or a setting. A
*cliff* is a failure or a sharp slowdown that comes of running out of VRAM.
"""

from collections.abc import Sequence
from functools import lru_cache

from tuner.core.config import Config
from tuner.core.measurement import Outcome
from tuner.core.profile import CliffKind, Trial
from tuner.core.settings import RUNTIME, values_set
from tuner.search.history import History

Feature = tuple[object, ...]
# Ends the `reason` of a launch that spilled into RAM only once its context was full.
CRAWLS_WHEN_FULL = "with the context full"


def features_of(config: Config) -> frozenset[Feature]:
    """Returns the config's model file, each of its drafters and settings, and its GPUs if set."""
    settings = ((setting.name, value) for setting, value in values_set(RUNTIME, config.runtime))
    devices = [config.placement.devices] if config.placement and config.placement.devices else []
    return frozenset([(config.model,), *config.sources, *settings, *devices])


@lru_cache(maxsize=2)
def known_to_work(history: History) -> frozenset[Feature]:
    """The features of configs that answered, and never failed but for lack of memory."""
    configs = {trial.config for trial in history.launches if trial.samples}
    sound = (c for c in configs if not any(map(_is_unexplained, history.launches_of(c))))
    return frozenset().union(*map(features_of, sound))


def suspects_in(history: History, trial: Trial) -> frozenset[Feature]:
    return features_of(trial.config) - known_to_work(history)


def cliff_in(history: History, trial: Trial, vram_bytes: Sequence[float]) -> CliffKind | None:
    """Returns the way in which the launch ran out of VRAM, or None if it did not.

    `vram_bytes` is what it took, or was predicted to take, on each GPU.
    """
    if trial.outcome is Outcome.OUT_OF_MEMORY:
        # Only a launch that finished loading has figures for its GPUs.
        return CliffKind.FULL_CONTEXT if trial.gpus else CliffKind.OUT_OF_MEMORY
    if trial.outcome is Outcome.SPILLED:
        is_late = (trial.reason or "").endswith(CRAWLS_WHEN_FULL)
        return CliffKind.FULL_CONTEXT if is_late else CliffKind.SPILLED
    if any(use.peak_bytes > (use.free_before_bytes or use.peak_bytes) for use in trial.gpus):
        return CliffKind.SPILLED
    # A lost device, the kernel's OOM killer and a timeout leave no word of memory in the log.
    is_likely = history.headroom.is_nearly_full(vram_bytes)
    if is_likely and trial.depth and trial.depth.failed:
        return CliffKind.FULL_CONTEXT
    if not is_likely or (history.reference and suspects_in(history, trial)):
        return None
    kinds = {Outcome.CRASHED: CliffKind.OUT_OF_MEMORY, Outcome.TIMED_OUT: CliffKind.SPILLED}
    return kinds.get(trial.outcome)


def _is_unexplained(trial: Trial) -> bool:
    is_for_memory = trial.outcome in (Outcome.OUT_OF_MEMORY, Outcome.SPILLED)
    return trial.outcome.is_failure and not is_for_memory
