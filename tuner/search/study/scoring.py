"""Scores the quality of a quant or a KV type, once a config that has it would take the lead."""

from functools import partial

from tuner.core.config import Config, Runtime
from tuner.core.events import Working
from tuner.core.measurement import deep_score_tokens
from tuner.core.timing import speed_of
from tuner.search.decide.eligibility import Ground, needs_a_score
from tuner.search.decide.ranking import challengers, expected_seconds, leader
from tuner.search.entries import Score
from tuner.search.room import room_in
from tuner.search.runner import Runner
from tuner.search.study.launching import proof_deadline

_LEAST_TOKENS, _MOST_TOKENS = 512, 2048
# The score of a config that is this much faster than the leader may use this share of the time
# that is kept for the confirmation, since a larger gain needs a shorter race.
_LARGE_LEAD, _BORROWED_SHARE = 1.1, 0.5


def scoring_seconds(run: Runner, config: Config) -> float:
    """Predicts the time to score the config, with the baseline's pass if that is still to come."""
    history = run.history
    if not (history.fit and needs_a_score(history, config)):
        return 0
    deep, room = deep_score_tokens(run.brief.context_tokens), room_in(history)
    tokens = deep if config.runtime.kv_type else _LEAST_TOKENS
    passes = [config] + [run.baseline] * (not history.qualities)
    reading = (history.fit.forecast.prefill_seconds(room.spelled_out(c), tokens) for c in passes)
    return sum(history.usual_pace.overhead_seconds + seconds for seconds in reading)


def score_challengers(run: Runner) -> None:
    """Scores each unscored config that would take the lead.

    The fastest goes first, since if it passes, the others may have no lead to take.
    """
    while waiting := challengers(run.history, Ground.UNSCORED):
        best, seconds = leader(run.history), partial(expected_seconds, run.history)
        is_far_ahead = bool(best and seconds(best) > _LARGE_LEAD * seconds(waiting[0]))
        score(run, waiting[0].config, is_far_ahead=is_far_ahead)


def score(run: Runner, config: Config, *, is_far_ahead: bool = False) -> None:
    rate = speed_of([list(run.reference.values())], run.reference).prefill_tokens_per_second or 0
    tokens = int(min(max(rate * run.budget.scoring_seconds, _LEAST_TOKENS), _MOST_TOKENS))
    replies, deadline = run.history.replies, proof_deadline(run)
    deadline += is_far_ahead * _BORROWED_SHARE * (run.budget.deadline - deadline)
    name = " ".join(filter(None, [config.quant, Runtime(kv_type=config.runtime.kv_type).label]))
    run.begin(Working(f"Scoring {name} with llama-perplexity", "to see what it costs in quality"))
    quality = run.judge.score(config, replies, tokens, deadline) if run.judge else "nothing can"
    run.add(Score(config.lossy_parts, quality))
