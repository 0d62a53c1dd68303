"""Holds other quants and lossy KV caches to the quality limit."""

import math
from dataclasses import replace

from tuner.core.config import Config
from tuner.core.measurement import Quality
from tuner.core.profile import Step, Trial
from tuner.core.timing import TIE, speed_of
from tuner.search.decide.front import pareto_front
from tuner.search.decide.ranking import contenders, expected_seconds, finishers, leader
from tuner.search.run import Run
from tuner.search.study.launching import proof_deadline, search_deadline

_LEAST_TOKENS, _MOST_TOKENS = 512, 2048


def score_challengers(run: Run) -> None:
    """Score whatever would lead if it passed, the fastest first."""
    for trial in sorted(_unscored(run), key=lambda trial: expected_seconds(run, trial)):
        best = leader(run)
        if best is None or expected_seconds(run, trial) * TIE < expected_seconds(run, best):
            _score(run, trial, proof_deadline(run))


def score_the_front(run: Run) -> None:
    """With the time that is left, score whatever could win a place on the front.

    The leader's smaller placements do not count against it, since it has some of its own.
    """
    best = leader(run)
    rivals = [t for t in contenders(run) if t is best or t.step is not Step.PLACEMENT]
    for trial in _unscored(run):
        if trial in pareto_front([*rivals, trial]):
            _score(run, trial, search_deadline(run))


def passes(run: Run, trial: Trial) -> bool:
    """Scores it now, if it needs a score."""
    _score(run, trial, search_deadline(run))
    return run.is_faithful(trial.config)


def why_refused(run: Run, config: Config) -> str | None:
    if run.is_faithful(config):
        return None
    quality = run.qualities.get(
        config.lossy_parts, "the run was interrupted" if run.interrupted else "it could not win"
    )
    if not isinstance(quality, Quality):
        return f"its quality was not scored: {quality}"
    return (
        f"its KL divergence from your file is {quality.kl_divergence:.3f}, over the limit of "
        f"{run.max_kld:g} (top token agrees {quality.top_token_agreement:.0%}; perplexity "
        f"{quality.perplexity:.2f} against {quality.reference_perplexity:.2f}). "
        f"--max-kld {math.ceil(quality.kl_divergence * 1000) / 1000:g} would admit it"
    )


def _unscored(run: Run) -> list[Trial]:
    return [trial for trial in finishers(run) if _needs_a_score(run, trial.config)]


def _needs_a_score(run: Run, config: Config) -> bool:
    return not run.is_faithful(config) and config.lossy_parts not in run.qualities


def _score(run: Run, trial: Trial, deadline: float) -> None:
    config = trial.config
    if not _needs_a_score(run, config):
        return
    rate = speed_of([list(run.reference.values())], run.reference).prefill_tokens_per_second
    tokens = int(min(max((rate or 0) * run.budget.scoring_seconds, _LEAST_TOKENS), _MOST_TOKENS))
    run.qualities[config.lossy_parts] = (
        run.judge.score(config, run.replies, tokens, deadline) if run.judge else "nothing can"
    )
    if why := why_refused(run, config):
        run.amend(replace(trial, excluded=why))
