"""Predicts from a model's header how much VRAM and RAM each of its placements takes.

Placements form a ladder: each rung takes more VRAM than the one below, and is faster if it fits.
A dense model climbs by layers. A mixture of experts first puts every layer on the GPU with its
experts left in RAM, and then brings the experts over, a block at a time.
"""

import bisect
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tuner.core.config import Config, Placement
from tuner.core.machine import Footprint, GpuUse, Machine, Shape
from tuner.core.settings import MTP, Cost

_SPLIT_STEPS = 30
_USUAL_DEPTH = 3
_KV_SHARES: dict[str | None, float] = {
    "q8_0": 0.53,
    "q5_1": 0.38,
    "q5_0": 0.34,
    "q4_1": 0.31,
    "q4_0": 0.28,
}
_UNKNOWN = Footprint(0, 0, (), (), (), 0)
_KV_ITEM_BYTES = 2
_FLOAT_BYTES = 4
_ACTIVATIONS_PER_TOKEN = 8  # in multiples of the model's width


@dataclass(frozen=True)
class Prediction:
    placement: Placement
    vram_bytes: tuple[float, ...]  # for each GPU
    ram_bytes: float


@dataclass(frozen=True)
class Ladder:
    """One for all the quants of a model, so that what a launch of one teaches serves the rest."""

    machine: Machine
    quants: Sequence[str]  # the user's first
    # Measured less predicted bytes on each GPU, by what changes the buffers besides layers.
    errors: Mapping[object, tuple[float, ...]] = field(default_factory=dict)

    @cached_property
    def all_layers(self) -> int:
        """The output counts as one, and a quant with an MTP head has a block more."""
        return max(len(self._footprint(path).block_bytes) for path in self.quants) + 1

    @cached_property
    def has_experts(self) -> bool:
        return any(self._model.expert_bytes)

    @property
    def top(self) -> int:
        return self.all_layers + (self.all_layers - 1) * self.has_experts

    def layers(self, rung: int) -> Placement:
        in_ram = min(self.top - rung, self.all_layers - 1) if self.has_experts and rung else 0
        return Placement(min(rung, self.all_layers), in_ram or None)

    def rung_at(self, placement: Placement) -> int | None:
        wanted = Placement(placement.gpu_layers, placement.cpu_moe_layers)
        return next((rung for rung in range(self.top + 1) if self.layers(rung) == wanted), None)

    def highest(
        self,
        config: Config,
        limits: Sequence[float],
        context_share: float = 1,
        *,
        capped: bool = True,
    ) -> int:
        """The highest rung predicted to stay within `limits` and `--max-vram`, or else 0."""
        cap = self.machine.max_vram_bytes

        def is_over(rung: int) -> bool:
            vram = self.predict(config, rung, limits, context_share).vram_bytes
            is_over_all = capped and cap is not None and sum(vram) > cap
            return is_over_all or any(
                used > limit for used, limit in zip(vram, limits, strict=True)
            )

        return bisect.bisect_left(range(1, self.top + 1), True, key=is_over)

    def predict(
        self, config: Config, rung: int, limits: Sequence[float], context_share: float = 1
    ) -> Prediction:
        """With several GPUs, the layers are split to fill each one's limit about equally."""
        layers = self.layers(rung)
        model = self._footprint(config.model)
        own_share = context_share * _KV_SHARES.get(config.runtime.kv_type, 1)
        scratch = model.compute_bytes * self._batch_ratio(config)
        for head in (drafter for drafter in config.drafters if drafter.type == MTP):
            copies = model.recurrent_bytes * (head.n_max or _USUAL_DEPTH)
            own_share += copies / (sum(model.context_bytes) or 1)
            scratch *= 1 if head.model else 2  # a head inside the model has a context of its own
        parts = _offloaded(model, layers, own_share)
        ram = _whole(model, own_share) - sum(parts)
        ram += scratch
        shared = 0.0  # a draft model's layers are split in the target's proportions
        for drafter in config.drafters:
            if draft := self.machine.footprints.get(drafter.model or ""):
                every = len(draft.block_bytes) + 1
                on_gpu = every if drafter.gpu_layers is None else min(drafter.gpu_layers, every)
                on_gpu *= bool(limits)
                offloaded = sum(_offloaded(draft, Placement(on_gpu), context_share))
                its_scratch = draft.compute_bytes * self._batch_ratio(config)
                shared += offloaded
                scratch += its_scratch if on_gpu else 0
                ram += _whole(draft, context_share) - offloaded + its_scratch
        if not limits:
            return Prediction(layers, (), ram)

        fixed = [scratch + error for error in self._errors_for(config)]
        items = [part + shared / len(parts) for part in parts] or [shared] * bool(shared)
        groups = _split(items, fixed, limits)
        vram = tuple(sum(g) + extra if g else 0 for g, extra in zip(groups, fixed, strict=True))
        split = tuple(float(len(group)) for group in groups) if items and len(limits) > 1 else None
        return Prediction(Placement(layers.gpu_layers, layers.cpu_moe_layers, split), vram, ram)

    def corrected(self, config: Config, predicted: Prediction, uses: Sequence[GpuUse]) -> "Ladder":
        """A ladder whose predictions allow for what this launch really took."""
        measured = zip(self._errors_for(config), uses, predicted.vram_bytes, strict=True)
        errors = tuple(e + use.peak_bytes - vram if vram else e for e, use, vram in measured)
        return replace(self, errors={**self.errors, _buffers_key(config): errors})

    def rung_holding(self, uses: Sequence[GpuUse]) -> int | None:
        """The rung nearest to the weights that a launch put on its GPUs, in whatever way."""
        if not uses or any(use.weight_bytes is None for use in uses):
            return None
        held = sum(use.weight_bytes or 0 for use in uses)
        return min(
            range(self.top, -1, -1),
            key=lambda rung: abs(sum(_offloaded(self._model, self.layers(rung), 0)) - held),
        )

    @property
    def _model(self) -> Footprint:
        return self.machine.footprints.get(self.quants[0], _UNKNOWN)

    def _footprint(self, path: str) -> Footprint:
        return self.machine.footprints.get(path, self._model)

    def _errors_for(self, config: Config) -> tuple[float, ...]:
        overheads = tuple(self.machine.overhead_bytes.get(gpu.name, 0) for gpu in self.machine.gpus)
        plain = self.errors.get(_buffers_key(Config("")), overheads)
        return self.errors.get(_buffers_key(config), plain)

    def _batch_ratio(self, config: Config) -> float:
        usual = self.machine.micro_batch_tokens
        return (config.runtime.micro_batch_tokens or usual) / usual


def _buffers_key(config: Config) -> object:
    models = tuple((d.type, d.model, d.gpu_layers) for d in config.drafters if not d.is_ngram)
    return models, *config.runtime.values_that_cost(Cost.SCRATCH)


def _whole(model: Footprint, context_share: float) -> float:
    weights = model.input_bytes + model.output_bytes + sum(model.block_bytes + model.expert_bytes)
    return weights + sum(model.context_bytes) * context_share


def _offloaded(model: Footprint, placement: Placement, context_share: float) -> list[float]:
    """The bytes of each layer on a GPU, in order: the last blocks, and then the output."""
    if not placement.gpu_layers:
        return []
    blocks = len(model.block_bytes)
    return [
        model.block_bytes[block]
        + model.context_bytes[block] * context_share
        + model.expert_bytes[block] * (block >= (placement.cpu_moe_layers or 0))
        for block in range(max(blocks + 1 - placement.gpu_layers, 0), blocks)
    ] + [model.output_bytes]


def _split(
    items: Sequence[float], fixed: Sequence[float], limits: Sequence[float]
) -> list[Sequence[float]]:
    """Cut `items` into a run for each GPU, so that the fullest is as empty as it can be."""

    def cut(fullness: float) -> list[Sequence[float]] | None:
        groups, first = [], 0
        for load, limit in zip(fixed, limits, strict=True):
            last = first
            while last < len(items) and load + items[last] <= fullness * max(limit, 1):
                load, last = load + items[last], last + 1
            groups.append(items[first:last])
            first = last
        return groups if first == len(items) else None

    low, high = 0.0, 1.0
    while (best := cut(high)) is None:
        low, high = high, high * 2
    for _ in range(_SPLIT_STEPS if len(limits) > 1 else 0):
        middle = (low + high) / 2
        if groups := cut(middle):
            best, high = groups, middle
        else:
            low = middle
    return best


def estimate_footprint(shape: Shape, context_tokens: int, micro_batch_tokens: int) -> Footprint:
    """`context_tokens` is the total over all slots. A launch's log corrects the estimate."""
    blocks: Counter[int] = Counter()
    experts: Counter[int] = Counter()
    others: Counter[str] = Counter()
    recurrent = set()
    for name, size in shape.tensor_bytes.items():
        prefix, _, rest = name.partition(".")
        index, _, part = rest.partition(".")
        if prefix != "blk" or not index.isdecimal():
            others[prefix] += size
            continue
        (experts if "_exps" in part or "_chexps" in part else blocks)[int(index)] += size
        if part.startswith("ssm_"):
            recurrent.add(int(index))

    width, heads = shape.sizes["embedding_length"], shape.sizes["attention.head_count"] or 1
    head_width = sum(
        shape.sizes[f"attention.{part}_length"] or width // heads for part in ("key", "value")
    )
    kv_heads = shape.sizes["attention.head_count_kv"] or heads
    kv_bytes = kv_heads * head_width * context_tokens * _KV_ITEM_BYTES
    floats_per_token = shape.vocabulary_tokens + _ACTIVATIONS_PER_TOKEN * width
    indices = sorted(blocks)
    return Footprint(
        input_bytes=others.total() - others["output"] - others["output_norm"],
        # Without an output matrix of its own, the embeddings are held a second time.
        output_bytes=(others["output"] or others["token_embd"]) + others["output_norm"],
        block_bytes=tuple(blocks[index] for index in indices),
        expert_bytes=tuple(experts[index] for index in indices),
        context_bytes=tuple(0 if index in recurrent else kv_bytes for index in indices),
        compute_bytes=min(micro_batch_tokens, context_tokens) * floats_per_token * _FLOAT_BYTES,
    )


def has_plain_kv_cache(shape: Shape) -> bool:
    """Sliding windows, latent attention and per-layer head counts make the estimate too high."""
    is_compact = shape.sizes["attention.sliding_window"] or shape.sizes["attention.kv_lora_rank"]
    return bool(shape.sizes["attention.head_count_kv"]) and not is_compact
