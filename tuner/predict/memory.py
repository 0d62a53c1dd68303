"""Predicts what a launch takes of each GPU and of RAM with its context full, layer by layer."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from tuner.core.config import Config, Drafter, Placement
from tuner.core.machine import Block, Machine, Setup, Shape
from tuner.core.settings import DFLASH, EAGLE3, MTP, RUNTIME, values_set
from tuner.core.units import MIB
from tuner.predict.buffers import kv_bytes, scratch_bytes, widening_bytes

RAM = -1  # where a device's index is wanted
_FLOAT = 4
_LONGEST_NGRAM_DRAFT = 64  # of llama.cpp's defaults
_EXPERT_TENSORS = 1.35  # borrowed at once: one or two, as the allocator happens to reuse space
_LAZY_BYTES = 4096 * MIB  # mapped embeddings beyond this are read row by row, as they are needed
_NO_SHAPE = Shape(())


@dataclass(frozen=True)
class Prediction:
    """The memory that a launch takes. Every tuple but `layer_bytes` has one item for each GPU."""

    placement: Placement
    vram_bytes: tuple[float, ...]
    late_bytes: tuple[float, ...]  # the part of `vram_bytes` taken only as the context fills
    weight_bytes: tuple[float, ...]  # the target's weights alone
    layer_bytes: tuple[float, ...]  # of each of the target's layers on a GPU, with its cache
    placed_bytes: tuple[float, ...]  # the sum of those layers on each GPU
    ram_bytes: float  # what would go to swap if RAM ran out
    mapped_bytes: float  # weights in RAM that the system can read from their file again


class _Tally:
    """Bytes by device, with RAM last."""

    def __init__(self, gpus: int) -> None:
        self.weights, self.buffers, self.late = ([0.0] * (gpus + 1) for _ in range(3))


def setup_for(machine: Machine, config: Config) -> Setup:
    own, kv_type = machine.setup, config.runtime.kv_type
    changed = {setting.name: value for setting, value in values_set(RUNTIME, config.runtime)}
    drafts = config.runtime.draft_kv_type
    return replace(
        own,
        context_tokens=config.context_tokens or own.context_tokens,
        runtime=replace(own.runtime, **changed),
        kv_types=(kv_type, kv_type) if kv_type else own.kv_types,
        draft_kv_types=(drafts, drafts) if drafts else own.draft_kv_types,
    )


def shares_of(machine: Machine, placement: Placement) -> list[float]:
    """Each GPU's share of the layers. With no split, their free memory gives it."""
    used = [gpu for gpu in machine.gpus if gpu.name in (placement.devices or [gpu.name])]
    shares = dict(zip(used, placement.tensor_split or (), strict=False))
    shares = shares if any(shares.values()) else {gpu: max(gpu.free_bytes, 1) for gpu in used}
    return [shares.get(gpu, 0) for gpu in machine.gpus]


def memory_key(config: Config, setup: Setup) -> object:
    """Equal for configs that take the same memory at any one placement."""
    drafters = (d for d in config.drafters if setup.limits_logits or not d.is_ngram)
    sized = tuple((d.type, d.model, d.n_max, d.gpu_layers) for d in drafters)
    return config.model, sized, bool(config.ngram), config.runtime, config.context_tokens


def rollback_tokens(shape: Shape, setup: Setup, drafters: Sequence[Drafter]) -> int:
    """The longest draft that a hybrid model can take back without restoring a checkpoint."""
    heads = [each for each in drafters if each.type in (MTP, EAGLE3, DFLASH)]
    is_on = shape.copies_state and (setup.copies_state_in_stacks or len(heads) == len(drafters))
    return max((longest_draft(each, setup) for each in heads), default=0) * is_on


def state_copies(shape: Shape, setup: Setup, drafters: Sequence[Drafter]) -> int:
    """Counts the copies of a recurrent state: for each slot, one, and one more a draft token."""
    return setup.slots * (1 + rollback_tokens(shape, setup, drafters))


def predict_memory(machine: Machine, config: Config, placement: Placement) -> Prediction:
    """Predicts the memory of `config` at `placement`, which replaces the config's own."""
    if placement.devices:
        return _on_some_gpus(machine, config, placement)
    shape, setup = machine.shapes.get(config.model, _NO_SHAPE), setup_for(machine, config)
    shares = shares_of(machine, placement)
    devices = layer_devices(shape, placement.gpu_layers, shares)
    tally = _Tally(len(machine.gpus))
    layers = _add_target(tally, shape, setup, config.drafters, devices, placement.cpu_moe_layers)
    own_weights = tuple(tally.weights[:RAM])
    for drafter in (each for each in config.drafters if not each.is_ngram):
        if draft := machine.shapes.get(drafter.model or ""):
            places = layer_devices(draft, drafter.gpu_layers if setup.offloads_draft else 0, shares)
            _add_weights(tally, draft, places)
            _add_drafter(tally, draft, setup, drafter, places, devices)
        elif drafter.type == MTP:
            _add_drafter(tally, shape, setup, drafter, devices, devices)
    is_offloaded = machine.gpus and setup.projector_is_offloaded
    tally.buffers[0 if is_offloaded else RAM] += setup.projector_bytes
    if placement.cpu_moe_layers or shape.kept_bytes:
        for index, share in enumerate(shares):
            tally.buffers[index] += (setup.runtime.moe_cache_mib or 0) * MIB * share / sum(shares)

    totals = list(map(sum, zip(tally.weights, tally.buffers, tally.late, strict=True)))
    is_mapped = setup.runtime.mmap is not False and not setup.locks_weights
    mapped = tally.weights[RAM] * (1 - setup.repacked_share) * is_mapped
    lazy = shape.input_bytes if is_mapped and shape.input_bytes > _LAZY_BYTES else 0
    overheads = [machine.overhead_bytes.get(gpu.name, 0) for gpu in machine.gpus]
    # What a GPU takes of the RAM is wired, and so is never paged out, even if it maps the file.
    in_ram = totals[RAM] + sum(
        max(total + overhead - gpu.set_aside_bytes, 0)
        for gpu, total, overhead in zip(machine.gpus, totals, overheads, strict=False)
        if gpu.is_unified
    )
    placed = [0.0] * len(machine.gpus)
    for device, size in zip(devices[devices.count(RAM) :], layers, strict=True):
        placed[device] += size
    return Prediction(
        placement=placement,
        vram_bytes=tuple(map(sum, zip(totals, overheads, strict=False))),
        late_bytes=tuple(tally.late[:RAM]),
        weight_bytes=own_weights,
        layer_bytes=layers,
        placed_bytes=tuple(placed),
        ram_bytes=in_ram - mapped,
        mapped_bytes=max(mapped - lazy, 0),
    )


def _on_some_gpus(machine: Machine, config: Config, placement: Placement) -> Prediction:
    used = tuple(gpu for gpu in machine.gpus if gpu.name in (placement.devices or ()))
    some = predict_memory(replace(machine, gpus=used), config, replace(placement, devices=None))

    def on_all(sizes: Sequence[float]) -> tuple[float, ...]:
        return tuple(sizes[used.index(gpu)] if gpu in used else 0 for gpu in machine.gpus)

    return replace(
        some,
        placement=placement,
        vram_bytes=on_all(some.vram_bytes),
        late_bytes=on_all(some.late_bytes),
        weight_bytes=on_all(some.weight_bytes),
        placed_bytes=on_all(some.placed_bytes),
    )


def layer_devices(shape: Shape, gpu_layers: int | None, shares: Sequence[float]) -> list[int]:
    """Where each block goes, and then the output. The GPUs take the last ones."""
    every = len(shape.blocks) + 1
    offloaded = min(every if gpu_layers is None else gpu_layers, every) if any(shares) else 0
    ends = [end * offloaded for end in accumulate(shares)]
    on_gpus = [bisect_right(ends, index * sum(shares)) for index in range(offloaded)]
    return [RAM] * (every - offloaded) + on_gpus


def longest_draft(drafter: Drafter, setup: Setup) -> int:
    default = _LONGEST_NGRAM_DRAFT if drafter.is_ngram else setup.default_draft_tokens
    return default if drafter.n_max is None else drafter.n_max


def _add_weights(
    tally: _Tally, shape: Shape, devices: Sequence[int], cpu_moe_layers: int = 0
) -> None:
    tally.weights[RAM] += shape.input_bytes + shape.kept_bytes
    tally.weights[devices[-1]] += shape.output_bytes
    for index, (block, device) in enumerate(zip(shape.blocks, devices, strict=False)):
        tally.weights[device] += block.weight_bytes
        tally.weights[RAM if index < cpu_moe_layers else device] += block.expert_bytes


def _add_target(
    tally: _Tally,
    shape: Shape,
    setup: Setup,
    drafters: Sequence[Drafter],
    devices: Sequence[int],
    cpu_moe_layers: int | None,
) -> tuple[float, ...]:
    """Adds the target model to the tally, and returns the size of each of its layers on a GPU."""
    uses_head = any(each.type == MTP and not each.model for each in drafters)
    if setup.skips_unused_head and not uses_head:  # an unloaded head still counts as a layer
        loaded = (Block(0, is_head=True) if block.is_head else block for block in shape.blocks)
        shape = replace(shape, blocks=tuple(loaded))
    in_ram, copies = cpu_moe_layers or 0, state_copies(shape, setup, drafters)
    _add_weights(tally, shape, devices, in_ram)
    longest = max((longest_draft(each, setup) for each in drafters), default=0)
    logits = setup.slots * (1 + longest) if setup.limits_logits else setup.micro_batch_tokens
    runs = [not block.is_head for block in shape.blocks]
    caches = _add_context(tally, shape, setup, devices, runs, logits, copies, in_ram)
    layers = [
        block.weight_bytes + block.expert_bytes * (index >= in_ram) + caches[index]
        for index, block in enumerate(shape.blocks)
    ]
    return tuple([*layers, shape.output_bytes][devices.count(RAM) :])


def _add_drafter(
    tally: _Tally,
    shape: Shape,
    setup: Setup,
    drafter: Drafter,
    devices: Sequence[int],
    targets_devices: Sequence[int],
) -> None:
    """Adds a model drafter's buffers to the tally. It has its own context, the target's length."""
    tapped = shape.tapped_layers * shape.width * _FLOAT
    for device in set(targets_devices):
        tally.buffers[device] += tapped * setup.micro_batch_tokens
    if drafter.type == DFLASH:
        tally.buffers[targets_devices[-1]] += tapped * setup.batch_tokens

    tokens = setup.runtime.draft_micro_batch_tokens or setup.runtime.micro_batch_tokens
    runtime = replace(setup.runtime, micro_batch_tokens=tokens)
    own = replace(setup, runtime=runtime, kv_types=setup.draft_kv_types)
    is_limited = setup.limits_logits and not shape.tapped_layers
    is_head = drafter.type == MTP and (not drafter.model or any(b.is_head for b in shape.blocks))
    if is_head and is_limited:  # only the tokens that get logits pass its feed-forward part
        shape = replace(shape, working_items=0)
    runs = [block.is_head == is_head for block in shape.blocks]
    logits = own.slots if is_limited else own.micro_batch_tokens
    _add_context(tally, shape, own, devices, runs, logits, own.slots)


def _add_context(
    tally: _Tally,
    shape: Shape,
    setup: Setup,
    devices: Sequence[int],
    runs: Sequence[bool],
    logits: int,
    copies: int,
    cpu_moe_layers: int = 0,
) -> list[float]:
    """Adds the caches and compute buffers of the blocks that `runs` marks to the tally.

    Returns the size of each block's cache, or 0 for all if caches are not offloaded.
    """
    held: dict[int, list[Block]] = {device: [] for device in range(RAM, len(tally.late) - 1)}
    caches = [0.0] * len(shape.blocks)
    for index, (block, device) in enumerate(zip(shape.blocks, devices, strict=False)):
        if runs[index]:
            cache = kv_bytes(block, setup) + block.state_bytes * copies
            tally.buffers[device if setup.offloads_cache else RAM] += cache
            caches[index] = cache * setup.offloads_cache
            held[device].append(block)

    # A long batch runs every layer on a GPU: the first GPU copies in the weights that are in RAM.
    lent = held[RAM] if len(held) > 1 else []
    has_lent_experts = any(block.expert_bytes for block in (*lent, *shape.blocks[:cpu_moe_layers]))
    experts = (
        _EXPERT_TENSORS * shape.largest_expert_bytes * bool(has_lent_experts or shape.kept_bytes)
    )
    borrowed = max(shape.largest_weight_bytes * bool(lent or shape.kept_bytes), experts)
    for device, own in held.items():
        borrows = device == 0
        blocks = [] if device == RAM and lent else own + lent * borrows
        far = blocks if not setup.offloads_cache else lent
        tally.buffers[device] += scratch_bytes(
            shape,
            setup,
            blocks,
            logits=logits * (device == devices[-1]),
            borrowed_bytes=borrowed * borrows,
            borrowed_cache_bytes=max((kv_bytes(b, setup) for b in far), default=0) * borrows,
        )
        if device != RAM:
            tally.late[device] = max(tally.late[device], widening_bytes(blocks, setup))
    return caches
