"""Chooses which quants and KV cache types are worth the time that a quality score takes."""

from tuner.core.config import Config
from tuner.core.profile import Step, Trial
from tuner.core.timing import speed_of
from tuner.search.decide.eligibility import Ground, held_back_by, needs_a_score, why_refused
from tuner.search.decide.front import pareto_front
from tuner.search.decide.ranking import challengers, contenders, leader
from tuner.search.entries import Score
from tuner.search.runner import Runner
from tuner.search.study.launching import proof_deadline, search_deadline

_LEAST_TOKENS, _MOST_TOKENS = 512, 2048


def score_challengers(run: Runner) -> None:
    """Score whatever would lead if it passed, the fastest first."""
    while waiting := challengers(run.history, Ground.UNSCORED):
        _score(run, waiting[0].config, proof_deadline(run))


def score_the_front(run: Runner) -> None:
    """With the time that is left, score whatever could win a place on the front.

    The leader's smaller placements do not count against it, since it has some of its own.
    """
    best = leader(run.history)
    rivals = [t for t in contenders(run.history) if t == best or t.step is not Step.PLACEMENT]
    for trial in held_back_by(run.history, Ground.UNSCORED):
        if trial in pareto_front([*rivals, trial]):
            _score(run, trial.config, search_deadline(run))


def passes(run: Runner, trial: Trial) -> bool:
    """Scores it now, if it needs a score."""
    _score(run, trial.config, search_deadline(run))
    return not why_refused(run.history, trial.config)


def _score(run: Runner, config: Config, deadline: float) -> None:
    if not needs_a_score(run.history, config):
        return
    reference, replies = run.history.reference, run.history.yardstick.measurement.replies
    rate = speed_of([list(reference.values())], reference).prefill_tokens_per_second or 0
    tokens = int(min(max(rate * run.brief.budget.scoring_seconds, _LEAST_TOKENS), _MOST_TOKENS))
    quality = run.judge.score(config, replies, tokens, deadline) if run.judge else "nothing can"
    run.add(Score(config.lossy_parts, quality))
