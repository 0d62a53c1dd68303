"""Predicts what fits from the files' headers, for `spectune estimate`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tuner.command.reading import without_context
from tuner.core.config import Config, Runtime
from tuner.core.errors import InputError
from tuner.core.wishes import Wishes
from tuner.hardware.load import other_servers
from tuner.llama.options import having
from tuner.llama.template import PER_SLOT
from tuner.models.model import read_model
from tuner.predict.estimate import Choice, Estimate
from tuner.predict.memory import Prediction
from tuner.run.plan import make_plan
from tuner.run.starting import Estimator


def estimate_for(wishes: Wishes) -> Estimate:
    """Raises InputError for bad input, and for a model that cannot fit at all."""
    if wishes.wants_the_longest_context:
        raise InputError("Leave out --ctx, and `estimate` shows the longest context that fits.")
    plan = make_plan(wishes)
    baseline = plan.template.baseline
    for path in filter(None, [baseline.model, *(each.model for each in baseline.drafters)]):
        if cut := read_model(Path(path)).cut_files:
            raise InputError(f"{cut[0]} is shorter than its header says. Download it again.")
    return _estimate(Estimator.of(plan, plan.gpus))


def _estimate(estimator: Estimator) -> Estimate:
    template, machine = estimator.plan.template, estimator.fitting.ladder.machine
    config, tokens = estimator.start()
    predicted = _choice(estimator, config, tokens, estimator.at(tokens).best(config))
    options = list(_options(estimator))
    given, stated = None, machine.setup.placement
    if stated and machine.gpus and not estimator.may_shorten:
        own = estimator.fitting.ladder.predict_at(template.baseline, stated)
        argv = template.command(template.baseline, estimator.scenario).argv
        given = replace(_choice(estimator, template.baseline, estimator.tokens, own), argv=argv)
    return Estimate(
        recommended=template.command(config, estimator.scenario_at(tokens)),
        predicted=predicted,
        given=given,
        options=options + [predicted] * (predicted not in options),
        context_tokens=estimator.tokens,
        gpus=list(machine.gpus),
        room_bytes=round(
            estimator.fitting.vram_bytes if machine.gpus else estimator.fitting.ram_bytes
        ),
        is_rough=any(shape.is_rough for shape in machine.shapes.values()),
        notes=[*_notes(estimator, config, predicted, options), *estimator.on_slots(config, tokens)],
    )


def _options(estimator: Estimator) -> Iterator[Choice]:
    """Yields a prediction for each combination of quant, drafter and KV type, fully offloaded.

    Each is predicted at the wanted context and, unless the user fixed the context, also at the
    longest one that fits.
    """
    template = estimator.plan.template
    is_fixed = estimator.plan.wishes.ctx or having(template.pinned, ["-c"])
    is_fixed = is_fixed or having(template.given, [PER_SLOT])
    trained = estimator.plan.training_context_tokens or estimator.tokens
    own, *others = estimator.plan.quant_paths
    shapes = estimator.fitting.ladder.machine.shapes
    for path in [own, *sorted(others, key=lambda each: -shapes[each].weight_bytes)]:
        for drafters in estimator.drafters():
            for kv_type in estimator.kv_types():
                config = Config(path, drafters, runtime=Runtime(kv_type=kv_type))
                if not estimator.has_its_head(config):
                    continue
                longest = 0 if is_fixed else estimator.fitting.longest_context(config, trained)
                for tokens in filter(None, dict.fromkeys([estimator.tokens, longest])):
                    yield _choice(estimator, config, tokens, estimator.at(tokens).whole(config))


def _choice(estimator: Estimator, config: Config, tokens: int, predicted: Prediction) -> Choice:
    template, fitting = estimator.plan.template, estimator.at(tokens)
    template = template if tokens == estimator.tokens else without_context(template)
    names = {quant.path: quant.name for quant in estimator.plan.quants}
    own_type = "/".join(dict.fromkeys(fitting.ladder.machine.setup.kv_types))
    return Choice(
        argv=template.command(
            estimator.placed(config, predicted), estimator.scenario_at(tokens)
        ).argv,
        model=config.model,
        quant=names.get(config.model) or Path(config.model).stem,
        context_tokens=tokens,
        kv_type=config.runtime.kv_type or own_type,
        drafter=" + ".join(drafter.name for drafter in config.drafters) or None,
        vram_bytes=round(sum(predicted.vram_bytes)),
        gpu_bytes=list(map(round, predicted.vram_bytes)),
        ram_bytes=round(predicted.ram_bytes + predicted.mapped_bytes),
        is_whole=fitting.is_whole(predicted.placement),
        fits=fitting.fits(predicted),
    )


def _notes(
    estimator: Estimator, config: Config, start: Choice, options: Sequence[Choice]
) -> Iterator[str]:
    machine = estimator.fitting.ladder.machine
    if any(shape.is_rough for shape in machine.shapes.values()):
        yield (
            "spectune does not know this architecture, so these figures are rough. "
            "A tune's launches decide what fits."
        )
    if machine.gpus and not (machine.may_place or machine.setup.placement):
        why = estimator.plan.template.why_placement_is_fixed
        yield f"These figures are rough, and for a full offload: {why}."
    if start.context_tokens < estimator.tokens:
        yield f"The context is cut to {start.context_tokens} tokens. Give --ctx for another."
    if config.runtime.kv_type:
        yield f"A {config.runtime.kv_type} KV cache lets every layer fit, at a slight loss."
    if not start.is_whole:
        yield "Part of the model stays in RAM, which is slower."
    whole = [each for each in options if each.fits and each.is_whole and not start.is_whole]
    if others := dict.fromkeys(e.quant for e in whole if e.context_tokens >= estimator.tokens):
        yield (
            f"The table shows how {' or '.join(others)} can be fully offloaded. A tune measures "
            "what that costs in quality."
        )
    if other_servers():
        yield "Another llama-server is running. What it holds is not counted as free."
