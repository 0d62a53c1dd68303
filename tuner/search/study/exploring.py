"""Launches that show the user the ground around the edge, and advice drawn from it."""

from dataclasses import replace

from tuner.core.config import CONTEXT_STEP, Config
from tuner.core.profile import Step
from tuner.search.decide.ranking import contenders, leader, seconds_of
from tuner.search.runner import Runner
from tuner.search.study.launching import has_time, launch_probe, search_deadline
from tuner.search.study.placement import Placer

_PROBE_DISTANCES = (0, 2)  # in rungs, past the first that is predicted not to fit
_MOST_PLACEMENT_LAUNCHES = 5
_SPREAD = (2 / 3, 1 / 3)  # of the leader's VRAM
_NEAR = 0.12
_LEAST_CONTEXT = 2048  # no advice goes as low


def probe_far_side(run: Runner, placer: Placer) -> bool:
    """Where the model does not fit whole, see what happens past the edge.

    False if that must wait, because nothing works yet.
    """
    best, ladder, free = leader(run.history), placer.ladder, run.history.headroom.free_bytes
    if not placer.is_active or best is None:
        return best is not None
    own = [trial for trial in contenders(run.history) if trial.config.model == run.baseline.model]
    if own and placer.fits_whole(best.config):  # another quant leads, and has no far side
        best = min(own, key=seconds_of)
    config, first = best.config, ladder.highest(best.config, free, capped=False) + 1

    def has_cliff(rung: int) -> bool:
        cliffs = (placer.edges.lowest_cliff(each) for each in (config, run.baseline))
        return any(cliff.rung <= rung for cliff in cliffs if cliff)

    first = max(first, (placer.rung_of(config) or 0) + 1)
    if first > ladder.top or has_cliff(first):
        return True
    for rung in sorted({min(first + distance, ladder.top) for distance in _PROBE_DISTANCES}):
        predicted = ladder.predict(config, rung, free)
        probe = replace(config, placement=predicted.placement)
        if why_not := _why_not_probe(run, sum(predicted.vram_bytes)):
            run.note(f"{ladder.layers(rung).label} should not fit, and is not probed: {why_not}.")
            return True
        if placer.would_swap(probe, rung):
            return True
        placer.take_in(launch_probe(run, probe, best, run.budget.deadline), rung)
        ladder = placer.ladder
        if has_cliff(rung):
            return True
    run.note("Launches past the predicted edge showed no cliff.")
    return True


def _why_not_probe(run: Runner, vram_bytes: float) -> str | None:
    if run.machine.can_freeze:
        return "on unified memory, running out can freeze the machine"
    if run.machine.max_vram_bytes is not None and vram_bytes > run.machine.max_vram_bytes:
        return "it would break --max-vram"
    return None if has_time(run, run.budget.deadline) else "there is no time"


def try_other_micro_batch(run: Runner, placer: Placer, config: Config) -> Config:
    """With experts in RAM, the micro-batch trades prefill speed against room for experts."""
    tokens, ladder = run.machine.other_micro_batch_tokens, placer.ladder
    if not (placer.is_active and ladder.has_experts and tokens):
        return config
    other = replace(config, runtime=replace(config.runtime, micro_batch_tokens=tokens))
    rung, other_rung = (ladder.highest(each, placer.limits) for each in (config, other))
    if rung == ladder.top or (tokens < run.machine.setup.micro_batch_tokens and other_rung == rung):
        return config
    placer.settle(other, Step.PLACEMENT, search_deadline, fills=True, exactly=True)
    best = leader(run.history)
    return other if best and best.config.runtime == other.runtime else config


def spread_the_front(run: Runner, placer: Placer) -> None:
    """Measure the leader with less on the GPU, or every point would sit at the edge."""
    best = leader(run.history)
    if not placer.is_active or not best or not best.vram_bytes:
        return
    if placer.has_room_to_spare(best.config) and placer.has_room_to_spare(run.baseline):
        return
    for share in _SPREAD:
        spent = sum(trial.step in (Step.PLACEMENT, Step.PROBE) for trial in run.trials)
        wanted = share * best.vram_bytes
        gaps = [abs((trial.vram_bytes or 0) - wanted) for trial in contenders(run.history)]
        if spent >= _MOST_PLACEMENT_LAUNCHES or min(gaps) < _NEAR * best.vram_bytes:
            continue
        rung = placer.ladder.highest(best.config, [share * use.peak_bytes for use in best.gpus])
        config = replace(best.config, placement=placer.predict(best.config, rung).placement)
        placer.launch(Step.PLACEMENT, config, rung, search_deadline(run), races=False)


def advise_on_context(run: Runner, placer: Placer) -> None:
    """Say which shorter context would stop a draft model from costing the target layers."""
    ladder, limits, context = placer.ladder, placer.limits, run.brief.context_tokens
    if not placer.is_active or not context:
        return
    drafters = {d.model: d for t in run.trials for d in t.config.drafters if d.model}
    plain = replace((leader(run.history) or run.trials[0]).config, drafters=(), placement=None)
    alone = ladder.highest(plain, limits)
    for model, drafter in drafters.items():
        config = replace(plain, drafters=(replace(drafter, gpu_layers=None),))
        if (with_it := ladder.highest(config, limits)) >= alone:
            continue
        shorter = range((context - 1) // CONTEXT_STEP * CONTEXT_STEP, _LEAST_CONTEXT, -CONTEXT_STEP)
        enough = (n for n in shorter if ladder.at_context(n).highest(config, limits) >= alone)
        text = (
            f"On the GPU, {model} takes the target from {ladder.layers(alone).label} to "
            f"{ladder.layers(with_it).label}."
        )
        if tokens := next(enough, None):
            text += f" With --ctx {tokens} it is predicted to cost none."
        run.note(text)
