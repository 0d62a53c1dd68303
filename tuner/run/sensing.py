"""Finds out what memory the machine has, who else holds it, and what the models need."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tuner.bench.live import Survey
from tuner.bench.servers import Servers
from tuner.core.errors import DeviceBusy, MeasurementError
from tuner.core.machine import Footprint, Machine
from tuner.core.units import size
from tuner.hardware.activity import other_servers
from tuner.hardware.host import ram_room
from tuner.hardware.matching import as_sensed, find_sensors, match_sensors
from tuner.hardware.sensor import Sensor
from tuner.llama.devices import list_gpus, micro_batches, overflows_into_ram
from tuner.llama.options import having
from tuner.models.header import UnreadableModel
from tuner.models.model import read_model
from tuner.predict.footprint import estimate_footprint, has_plain_kv_cache
from tuner.run.plan import Plan

# A server that `--before` has just told to stop gets this long to go.
_STOPPING_SECONDS = 10


def attach_sensors(plan: Plan, servers: Servers, pci_ids: Mapping[str, str]) -> Plan:
    """Give launches their sensors, and refuse a device that another llama-server holds."""
    servers.sensors = match_sensors(plan.gpus, pci_ids, find_sensors() if plan.gpus else [])
    others = other_servers()
    for name, sensor in servers.sensors.items():
        _refuse_if_held(name, sensor, others)
    servers.gpus = tuple(as_sensed(gpu, servers.sensors.get(gpu.name)) for gpu in plan.gpus)
    return replace(plan, gpus=servers.gpus)


def refuse_to_swap(plan: Plan) -> None:
    """Stop before a baseline that cannot fit the machine at all.

    Only memory that cannot be paged from the model's file counts, and only where the header
    gives it exactly: the user's own command must not be refused on a guess.
    """
    template, model = plan.template, read_model(Path(plan.template.baseline.model))
    footprint = estimate_footprint(model, _total_context_tokens(plan), micro_batch_tokens=0)
    is_exact = plan.scenario.context_tokens and has_plain_kv_cache(model)
    needed = (
        sum(footprint.context_bytes)
        if is_exact and not having(template.given, ["-ctk", "-ctv"])
        else 0
    )
    if having(template.given, ["--mlock"]):
        needed += model.header.size_bytes
    there_is = ram_room().total_bytes + sum(
        gpu.free_bytes for gpu in plan.gpus if not gpu.is_unified
    )
    if needed > there_is:
        raise MeasurementError(
            f"Nothing was launched: the baseline needs over {size(needed)} and this machine has "
            f"{size(there_is)}, so it would be pushed into swap. Give a shorter --ctx."
        )


def after_stopping(plan: Plan) -> Plan:
    """The plan with its devices read again, since `--before` may have freed them."""
    other_servers(_STOPPING_SECONDS)
    return replace(plan, gpus=list_gpus(plan.template, plan.reserve_bytes))


def notes_on_company(plan: Plan) -> list[str]:
    notes = [
        f"Other programs hold {size(held)} of {gpu.name}. The answer leaves them that much."
        for gpu in plan.gpus
        if (held := gpu.total_bytes - gpu.free_bytes) > gpu.reserve_bytes and not gpu.is_unified
    ]
    if servers := other_servers():
        notes.append(
            f"Another llama-server is running (process {', '.join(map(str, servers))}). If it is "
            "busy or on the same GPU, it will skew the answer: see --before and --after."
        )
    return notes


def describe_machine(plan: Plan, found: Survey) -> Machine:
    template = plan.template
    micro_batch, other = micro_batches(template, max(found.prompt_tokens.values(), default=0))
    return Machine(
        gpus=plan.gpus,
        footprints=_footprints(plan, found, micro_batch),
        overhead_bytes={
            use.gpu: use.peak_bytes - found.memory.bytes_on(use.gpu)
            for use in found.gpus
            if found.memory.models
        },
        max_vram_bytes=plan.max_vram_bytes,
        reserve_is_stated=plan.reserve_bytes is not None,
        can_freeze=overflows_into_ram(template) or any(gpu.is_unified for gpu in plan.gpus),
        may_place=not template.why_placement_is_fixed,
        may_place_draft=template.build.accepts("-ngld") and not having(template.pinned, ["-ngld"]),
        micro_batch_tokens=micro_batch,
        other_micro_batch_tokens=other,
    )


def _refuse_if_held(gpu: str, sensor: Sensor, servers: Mapping[int, str]) -> None:
    for pid, held in sensor.processes(servers.keys()).items():
        part = f"{size(held)} of " if held else ""
        raise DeviceBusy(
            f"Your {servers[pid]} (process {pid}) holds {part}{gpu}, "
            "so no measurement would be right. Stop it, or let spectune stop and restart it with "
            "--before CMD and --after CMD."
        )


def _footprints(plan: Plan, found: Survey, micro_batch_tokens: int) -> dict[str, Footprint]:
    baseline, context = plan.template.baseline, _total_context_tokens(plan)
    quants = [baseline.model, *(quant.path for quant in plan.space.quants)]
    paths = [*quants, *(d.model for d in baseline.drafters), *(o.path for o in plan.offers)]
    footprints = {}
    for path in filter(None, dict.fromkeys(paths)):
        with suppress(UnreadableModel):
            model = read_model(Path(path))
            footprints[path] = estimate_footprint(model, context, micro_batch_tokens)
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


def _total_context_tokens(plan: Plan) -> int:
    scenario = plan.scenario
    each = scenario.context_tokens or plan.training_context_tokens or 0
    return each * scenario.contexts


def _scaled(parts: Sequence[int], total: int) -> tuple[int, ...]:
    """The header's proportions, at the total that the server logged."""
    parts = parts if any(parts) else [1] * len(parts)
    return tuple(part * total // sum(parts) for part in parts)
