"""Chooses which other quants to launch next, and which lossy configs are worth a quality score."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from tuner.core.config import Config
from tuner.core.profile import Quant, Step, Trial
from tuner.core.timing import speed_of
from tuner.search.decide.eligibility import Ground, held_back_by, needs_a_score, why_refused
from tuner.search.decide.ranking import challengers, contenders, leader, pareto_front, seconds_of
from tuner.search.entries import Score
from tuner.search.runner import Runner
from tuner.search.study.launching import proof_deadline, search_deadline
from tuner.search.study.placement import Placer

# Below a refused quant, divergence is taken to grow with this power of the shrinking (it is about
# 5 in llama.cpp's figures), and a quant that would be this far over the limit is left out.
_GROWTH, _HOPELESS_AT = 3, 1.5
_MADE_UP_BY_A_DRAFTER = 1.25
_LEAST_TOKENS, _MOST_TOKENS = 512, 2048


def likely_quants(run: Runner, placer: Placer) -> Iterator[Quant]:
    """Each is to be measured, and scored, before the next is asked for.

    First comes the largest that fits whole where the user's does not; then a bisection for the
    smallest within the limit. Speed does not always follow size, so the rest come last.
    """
    limit = run.brief.max_kld
    while left := _left(run, placer):
        passed = [q.size_bytes for q in run.space.quants if _divergence(run, q, 1e9) <= limit]
        top = min([run.space.own_size_bytes, *passed])
        smaller = [quant for quant in left if quant.size_bytes < top]
        choice = smaller[(len(smaller) - 1) // 2] if smaller else left[-1]
        if placer.is_active and not passed and not placer.fits_whole(run.baseline):
            whole = (q for q in smaller if placer.fits_whole(replace(run.baseline, model=q.path)))
            choice = next(whole, choice)
        run.pass_over(choice.path, "there was no time or no room for it")
        yield choice


def with_room_for_a_drafter(run: Runner, placer: Placer) -> Config | None:
    """A quant that is a little behind, where a model drafter would cost the leader layers."""
    best = leader(run.history)
    drafters = [k.starting_points(file)[0] for k in run.space.kinds for file in k.files]
    if not (best and placer.is_active):
        return None

    def has_room(config: Config) -> bool:
        drafted = (replace(config, drafters=(d,)) for d in drafters if not d.is_ngram)
        return any(run.space.can_launch(each) and placer.fits_whole(each) for each in drafted)

    others = [*held_back_by(run.history, None), *held_back_by(run.history, Ground.UNSCORED)]
    for trial in [best, *sorted(others, key=seconds_of)]:
        is_close = seconds_of(trial) < _MADE_UP_BY_A_DRAFTER * seconds_of(best)
        if is_close and has_room(trial.config.bare) and passes(run, trial):
            return trial.config.bare
    return None


def _left(run: Runner, placer: Placer) -> list[Quant]:
    """Largest first."""
    limit = run.brief.max_kld
    tried = {trial.config.model for trial in run.trials} | run.history.passed_over.keys()
    left = [quant for quant in run.space.quants if quant.path not in tried]
    for bad, quant in itertools.product(run.space.quants, left):
        divergence, shrinking = _divergence(run, bad, 0), bad.size_bytes / quant.size_bytes
        is_below_a_refusal = divergence > limit and shrinking > 1
        if is_below_a_refusal and divergence * shrinking**_GROWTH > _HOPELESS_AT * limit:
            run.pass_over(quant.path, f"it is smaller than {bad.name}, which is over --max-kld")
    for quant in (each for each in left if each.size_bytes > run.space.own_size_bytes):
        is_too_big = not placer.fits_whole(replace(run.baseline, model=quant.path))
        if placer.is_active and is_too_big:
            run.pass_over(quant.path, "it is larger than yours, and does not fit the GPU whole")
    left = [quant for quant in left if quant.path not in run.history.passed_over]
    return sorted(left, key=lambda quant: quant.size_bytes, reverse=True)


def _divergence(run: Runner, quant: Quant, unknown: float) -> float:
    quality = run.history.quality_of(Config(quant.path))
    return quality.kl_divergence if quality else unknown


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
    reference, replies = run.reference, run.history.yardstick.measurement.replies
    rate = speed_of([list(reference.values())], reference).prefill_tokens_per_second or 0
    tokens = int(min(max(rate * run.budget.scoring_seconds, _LEAST_TOKENS), _MOST_TOKENS))
    quality = run.judge.score(config, replies, tokens, deadline) if run.judge else "nothing can"
    run.add(Score(config.lossy_parts, quality))
