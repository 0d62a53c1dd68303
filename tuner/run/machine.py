"""Describes the machine's memory and the models' needs to the search, as plain values."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tuner.bench.untimed import Inspection
from tuner.core.config import Scenario
from tuner.core.errors import MeasurementError
from tuner.core.machine import Footprint, Gpu, Machine
from tuner.core.units import size
from tuner.hardware.host import ram_room
from tuner.llama.devices import micro_batches, overflows_into_ram
from tuner.llama.options import having
from tuner.models.header import UnreadableModel
from tuner.models.model import read_model
from tuner.predict.memory import estimate_footprint, has_plain_kv_cache
from tuner.run.plan import Plan


def refuse_to_swap(plan: Plan, gpus: Sequence[Gpu]) -> None:
    """Stop before a baseline that cannot fit the machine at all.

    Only memory that cannot be paged from the model's file counts, and only where the header
    gives it exactly: the user's own command must not be refused on a guess.
    """
    template, model = plan.template, read_model(Path(plan.template.baseline.model))
    footprint = estimate_footprint(
        model.shape, _total_context(plan, plan.scenario), micro_batch_tokens=0
    )
    is_exact = plan.scenario.context_tokens and has_plain_kv_cache(model.shape)
    needed = (
        sum(footprint.context_bytes)
        if is_exact and not having(template.given, ["-ctk", "-ctv"])
        else 0
    )
    if having(template.given, ["--mlock"]):
        needed += model.header.size_bytes
    there_is = ram_room().total_bytes + sum(gpu.free_bytes for gpu in gpus if not gpu.is_unified)
    if needed > there_is:
        raise MeasurementError(
            f"Nothing was launched: the baseline needs over {size(needed)} and this machine has "
            f"{size(there_is)}, so it would be pushed into swap. Give a shorter --ctx."
        )


def describe_machine(
    plan: Plan, gpus: tuple[Gpu, ...], scenario: Scenario, found: Inspection
) -> Machine:
    template = plan.template
    micro_batch, other = micro_batches(template, max(found.prompt_tokens.values(), default=0))
    return Machine(
        gpus=gpus,
        footprints=_footprints(plan, _total_context(plan, scenario), found, micro_batch),
        overhead_bytes={
            use.gpu: use.peak_bytes - found.memory.bytes_on(use.gpu)
            for use in found.gpus
            if found.memory.models
        },
        max_vram_bytes=plan.max_vram_bytes,
        reserve_is_stated=plan.reserve_bytes is not None,
        can_freeze=overflows_into_ram(template) or any(gpu.is_unified for gpu in gpus),
        may_place=not template.why_placement_is_fixed,
        may_place_draft=template.build.accepts("-ngld") and not having(template.pinned, ["-ngld"]),
        micro_batch_tokens=micro_batch,
        other_micro_batch_tokens=other,
    )


def _footprints(
    plan: Plan, context: int, found: Inspection, micro_batch_tokens: int
) -> dict[str, Footprint]:
    baseline = plan.template.baseline
    quants = [baseline.model, *(quant.path for quant in plan.space.quants)]
    paths = [*quants, *(d.model for d in baseline.drafters), *(o.path for o in plan.offers)]
    footprints = {}
    for path in filter(None, dict.fromkeys(paths)):
        with suppress(UnreadableModel):
            model = read_model(Path(path))
            footprints[path] = estimate_footprint(model.shape, context, micro_batch_tokens)
    for logged in found.memory.models[:1]:  # the context and scratch are alike for every quant
        for path in footprints.keys() & quants:
            target = footprints[path]
            footprints[path] = replace(
                target,
                context_bytes=_scaled(target.context_bytes, logged.bytes_on(None, "KV", "RS")),
                compute_bytes=logged.largest("compute") or target.compute_bytes,
                recurrent_bytes=logged.bytes_on(None, "RS"),
            )
    return footprints


def _total_context(plan: Plan, scenario: Scenario) -> int:
    return (scenario.context_tokens or plan.training_context_tokens or 0) * scenario.contexts


def _scaled(parts: Sequence[int], total: int) -> tuple[int, ...]:
    """The header's proportions, at the total that the server logged."""
    parts = parts if any(parts) else [1] * len(parts)
    return tuple(part * total // sum(parts) for part in parts)
