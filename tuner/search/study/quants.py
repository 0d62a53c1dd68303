"""Chooses which of the model's other quants to launch next."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from tuner.core.config import Config
from tuner.core.profile import Quant
from tuner.search.decide.eligibility import Ground, held_back_by
from tuner.search.decide.ranking import leader, seconds_of
from tuner.search.entries import PassedOver
from tuner.search.runner import Runner
from tuner.search.space.choices import Space
from tuner.search.study.placement import Placer
from tuner.search.study.quality import passes

# Below a refused quant, divergence is taken to grow with this power of the shrinking (it is about
# 5 in llama.cpp's figures), and a quant that would be this far over the limit is left out.
_GROWTH, _HOPELESS_AT = 3, 1.5
_MADE_UP_BY_A_DRAFTER = 1.25


def likely_quants(run: Runner, placer: Placer, space: Space) -> Iterator[Quant]:
    """Each is to be measured, and scored, before the next is asked for.

    First comes the largest that fits whole where the user's does not; then a bisection for the
    smallest within the limit. Speed does not always follow size, so the rest come last.
    """
    while left := _left(run, placer, space):
        passed = [
            q.size_bytes for q in space.quants if _divergence(run, q, 1e9) <= run.brief.max_kld
        ]
        top = min([space.own_size_bytes, *passed])
        smaller = [quant for quant in left if quant.size_bytes < top]
        choice = smaller[(len(smaller) - 1) // 2] if smaller else left[-1]
        if placer.is_active and not passed and not placer.fits_whole(run.brief.baseline):
            whole = (
                q for q in smaller if placer.fits_whole(replace(run.brief.baseline, model=q.path))
            )
            choice = next(whole, choice)
        run.add(PassedOver(choice.path, "there was no time or no room for it"))
        yield choice


def with_room_for_a_drafter(run: Runner, placer: Placer, space: Space) -> Config | None:
    """A quant that is a little behind, where a model drafter would cost the leader layers."""
    best = leader(run.history)
    drafters = [k.starting_points(file)[0] for k in space.kinds for file in k.files]
    if not (best and placer.is_active):
        return None

    def has_room(config: Config) -> bool:
        drafted = (replace(config, drafters=(d,)) for d in drafters if not d.is_ngram)
        return any(space.can_launch(each) and placer.fits_whole(each) for each in drafted)

    others = [*held_back_by(run.history, None), *held_back_by(run.history, Ground.UNSCORED)]
    for trial in [best, *sorted(others, key=seconds_of)]:
        is_close = seconds_of(trial) < _MADE_UP_BY_A_DRAFTER * seconds_of(best)
        if is_close and has_room(trial.config.bare) and passes(run, trial):
            return trial.config.bare
    return None


def _left(run: Runner, placer: Placer, space: Space) -> list[Quant]:
    """Largest first."""
    tried = {trial.config.model for trial in run.trials} | run.history.passed_over.keys()
    left = [quant for quant in space.quants if quant.path not in tried]
    for bad, quant in itertools.product(space.quants, left):
        divergence, shrinking = _divergence(run, bad, 0), bad.size_bytes / quant.size_bytes
        is_below_a_refusal = divergence > run.brief.max_kld and shrinking > 1
        if (
            is_below_a_refusal
            and divergence * shrinking**_GROWTH > _HOPELESS_AT * run.brief.max_kld
        ):
            run.add(
                PassedOver(quant.path, f"it is smaller than {bad.name}, which is over --max-kld")
            )
    for quant in (each for each in left if each.size_bytes > space.own_size_bytes):
        is_too_big = not placer.fits_whole(replace(run.brief.baseline, model=quant.path))
        if placer.is_active and is_too_big:
            run.add(
                PassedOver(quant.path, "it is larger than yours, and does not fit the GPU whole")
            )
    left = [quant for quant in left if quant.path not in run.history.passed_over]
    return sorted(left, key=lambda quant: quant.size_bytes, reverse=True)


def _divergence(run: Runner, quant: Quant, unknown: float) -> float:
    quality = run.history.quality_of(Config(quant.path))
    return quality.kl_divergence if quality else unknown
