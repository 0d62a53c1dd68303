"""Describes the machine's memory and the models' needs as plain values, for predictions."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tuner.bench.untimed import Inspection
from tuner.core.config import Placement, Scenario
from tuner.core.errors import MeasurementError
from tuner.core.machine import Gpu, Machine, Shape
from tuner.core.units import MIB, size
from tuner.hardware.host import allows_swap, ram_room, usable_cores
from tuner.hardware.matching import driver_bytes
from tuner.llama.devices import overflows_into_ram
from tuner.llama.fit_params import ask_for_sizes
from tuner.llama.options import having, last_value
from tuner.llama.setup import read_setup, tensors_kept_in_ram
from tuner.models.header import UnreadableModel
from tuner.models.model import read_model
from tuner.models.shape import projector_bytes, shape_of
from tuner.predict.buffers import kv_bytes, scratch_bytes, with_caches_of
from tuner.predict.memory import predict_memory, state_copies
from tuner.run.plan import Plan

# The VRAM that a back end's kernels are assumed to take beyond llama.cpp's own buffers, until a
# launch has measured it.
_WORKSPACE_BYTES = 96 * MIB
_ROUNDING_BYTES = 4 * MIB  # llama-fit-params gives whole MiB for each device
_UNKNOWN_CONTEXT = 4096
# If llama-fit-params reports compute buffers of over this many times our prediction, the model has
# a part that the prediction does not know, and the prediction is raised to match.
_OTHER_SCRATCH = 1.5


def describe_machine(plan: Plan, gpus: Sequence[Gpu], scenario: Scenario) -> Machine:
    """Describes the machine, taking the models' needs from their GGUF headers alone."""
    template, baseline = plan.template, plan.template.baseline
    context = scenario.context_tokens or plan.training_context_tokens or _UNKNOWN_CONTEXT
    setup = read_setup(template, scenario, context)
    if projector := last_value(template.given, ["-mm"]):
        with suppress(UnreadableModel):
            setup = replace(setup, projector_bytes=projector_bytes(read_model(Path(projector))))
    paths = [
        *plan.quant_paths,
        *(d.model for d in baseline.drafters),
        *(o.path for o in plan.offers),
    ]
    shapes, in_ram = {}, tensors_kept_in_ram(template)
    for path in filter(None, dict.fromkeys(paths)):
        with suppress(UnreadableModel):
            shapes[path] = shape_of(read_model(Path(path)), in_ram * (path in plan.quant_paths))
    return Machine(
        gpus=tuple(gpus),
        shapes=shapes,
        setup=setup,
        max_vram_bytes=plan.max_vram_bytes,
        reserve_is_stated=plan.reserve_bytes is not None,
        can_freeze=overflows_into_ram(template) or any(gpu.is_unified for gpu in gpus),
        may_place=not template.why_placement_is_fixed,
        may_place_draft=template.build.accepts("-ngld") and not having(template.pinned, ["-ngld"]),
        may_choose_devices=template.build.accepts("-dev") and not having(template.pinned, ["-dev"]),
        cores=usable_cores(),
    )


def before_any_launch(plan: Plan, listed: Sequence[Gpu], scenario: Scenario) -> Machine:
    """Describes the machine as well as is possible without loading a model.

    It uses the sizes that llama-fit-params gives, and the GPU driver's overhead if a sensor shows
    it.
    """
    drivers = driver_bytes(listed)
    gpus = [replace(gpu, free_bytes=gpu.free_bytes + drivers[gpu.name]) for gpu in listed]
    machine = replace(describe_machine(plan, gpus, scenario), overhead_bytes=_guessed(drivers))
    setup = replace(machine.setup, slots=1, caches=1)
    if not (sizes := ask_for_sizes(plan.template, setup)):
        return machine

    def fitted(shape: Shape) -> Shape:
        trunk = [block for block in shape.blocks if not block.is_head]
        state = min(sum(block.state_bytes for block in trunk), sizes.cache_bytes)
        cache = sum(kv_bytes(block, setup) for block in trunk)
        if abs(cache + state - sizes.cache_bytes) > _ROUNDING_BYTES:
            shape = with_caches_of(shape, setup, sizes.cache_bytes - state, state)
        tokens = setup.micro_batch_tokens
        if sizes.scratch_bytes > _OTHER_SCRATCH * scratch_bytes(shape, setup, trunk, logits=tokens):
            more = sizes.scratch_bytes - scratch_bytes(shape, setup, trunk)
            shape = replace(shape, working_items=shape.working_items + more / tokens / 4)
        return shape

    quants = {path: fitted(s) for path, s in machine.shapes.items() if path in plan.quant_paths}
    return replace(machine, shapes={**machine.shapes, **quants})


def after_the_survey(
    plan: Plan,
    gpus: Sequence[Gpu],
    scenario: Scenario,
    found: Inspection,
    drivers: Mapping[str, int],
) -> Machine:
    """Describes the machine, corrected by what the untimed launch in `found` showed.

    The cache sizes come from its log, and a GPU's overhead is the measured peak less the logged
    buffers. Where the launch filled a GPU, the sensor missed whatever spilled into RAM, so the
    overhead is estimated from `drivers` instead.
    """
    machine = describe_machine(plan, gpus, scenario)
    if not (found.memory.contexts and found.config):
        return machine
    target, drafters = found.memory.contexts[0], found.config.drafters
    setup = machine.setup
    if repacked := target.bytes_on("CPU_REPACK", "model"):
        on_gpus = sum(target.bytes_on(gpu.name, "model") for gpu in gpus)
        shape = machine.shapes[found.config.model]
        in_ram = max(shape.weight_bytes - on_gpus, repacked)
        setup = replace(setup, repacked_share=repacked / in_ram)
    # The launch may have had another context than the one that was settled on.
    launched = replace(
        setup, context_tokens=(target.tokens or 0) // setup.caches or setup.context_tokens
    )
    shapes = dict(machine.shapes)
    for path in shapes.keys() & plan.quant_paths if target.bytes_on(None, "KV", "RS") else ():
        state = target.bytes_on(None, "RS") / state_copies(shapes[path], setup, drafters)
        shapes[path] = with_caches_of(shapes[path], launched, target.bytes_on(None, "KV"), state)
    overheads = _guessed({name: share for name, share in drivers.items() if share}) | {
        use.gpu: use.peak_bytes - found.memory.bytes_on(use.gpu)
        for use in found.gpus
        if not use.may_have_spilled
    }
    return replace(machine, shapes=shapes, setup=setup, overhead_bytes=overheads)


def _guessed(drivers: Mapping[str, int]) -> dict[str, int]:
    return {name: share + _WORKSPACE_BYTES for name, share in drivers.items()}


def refuse_to_swap(plan: Plan, gpus: Sequence[Gpu]) -> None:
    """Stop before a baseline that cannot fit the machine at all.

    Only memory that cannot be paged from the model's file counts, and only where the header
    gives it exactly: the user's own command must not be refused on a guess.
    """
    machine, baseline = describe_machine(plan, (), plan.scenario), plan.template.baseline
    is_exact = plan.scenario.context_tokens and not machine.shapes[baseline.model].is_rough
    if allows_swap() or not is_exact:
        return
    needed = predict_memory(machine, baseline, Placement(0)).ram_bytes
    there_is = ram_room().total_bytes + sum(
        gpu.set_aside_bytes if gpu.is_unified else gpu.free_bytes for gpu in gpus
    )
    if needed > there_is:
        raise MeasurementError(
            f"Nothing was launched: the baseline needs {size(needed)} and this machine has "
            f"{size(there_is)}, so it would be pushed into swap. Give a shorter --ctx, or set "
            "SPECTUNE_ALLOW_SWAP=1."
        )
