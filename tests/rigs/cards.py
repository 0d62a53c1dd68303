"""Simulated GPUs for the simulated bench, with their own account of where layers go."""

from dataclasses import dataclass, field

from benchmarks.simulated import MODEL, SimulatedBench
from tests.rigs.runs import kind_of, space_with, tune
from tests.rigs.shapes import shape_in_mib
from tuner.core.config import Placement, Runtime
from tuner.core.machine import Gpu, GpuUse, Machine, Setup
from tuner.core.measurement import Outcome
from tuner.core.units import MIB

DRAFT = "small.gguf"
BLOCKS, DRAFT_BLOCKS = 40, 10
BLOCK, KV, OUTPUT, COMPUTE, DRAFT_BLOCK = 200, 20, 400, 300, 60  # MiB
DEVICE_GAIN = 8


@dataclass
class Cards:
    """Sizes are in MiB. `hidden` is taken on each GPU in use, and no prediction knows of it."""

    sizes: tuple[int, ...] = (6000,)
    hidden: int = 0
    spills: bool = False
    late: int = 0
    crawls_late: bool = False
    experts: int = 0  # a block
    own: Placement = field(default_factory=lambda: Placement(4))  # the baseline's
    gains: dict = field(default_factory=dict)  # by kind of drafter
    taken_by_others: int = 0

    def layers(self, config):
        """The weights and the total of each offloaded layer, in order."""
        placement = config.placement or self.own
        blocks = range(BLOCKS)[max(BLOCKS + 1 - placement.gpu_layers, 0) :]
        weights = [BLOCK + self.experts * (b >= (placement.cpu_moe_layers or 0)) for b in blocks]
        cache = KV * {"q8_0": 34 / 64, "q4_0": 18 / 64}.get(config.runtime.kv_type, 1)
        return [(size, size + cache) for size in weights] + [(OUTPUT, OUTPUT)] * bool(
            placement.gpu_layers
        )

    def uses(self, config):
        layers = self.layers(config)
        placement = config.placement or self.own
        shares = placement.tensor_split or self.sizes
        if placement.devices:
            shares = [f"GPU{index}" in placement.devices for index in range(len(self.sizes))]
        draft = sum(
            DRAFT_BLOCKS * (DRAFT_BLOCK + KV)
            for d in config.drafters
            if d.model and d.gpu_layers != 0
        )
        scratch = COMPUTE * (config.runtime.micro_batch_tokens or 512) / 512
        uses, first = [], 0
        for index, size in enumerate(self.sizes):
            last = round(len(layers) * sum(shares[: index + 1]) / sum(shares))
            held = sum(total for _, total in layers[first:last]) + draft * shares[index] / sum(
                shares
            )
            weights = sum(weights for weights, _ in layers[first:last])
            peak = held + scratch + self.hidden if held else 0
            free = (size - self.taken_by_others) * MIB
            uses.append(GpuUse(f"GPU{index}", int(peak * MIB), "simulated", weights * MIB, free))
            first = last
        return tuple(uses)

    def is_over(self, config, extra=0):
        uses = [use for use in self.uses(config) if use.peak_bytes]
        return any(use.peak_bytes + extra * MIB > use.free_before_bytes for use in uses)

    def gain(self, config, request=None):
        whole = BLOCKS * (BLOCK + self.experts) + OUTPUT
        on_gpu = sum(weights for weights, _ in self.layers(config)) / whole
        seconds = 1 - on_gpu + on_gpu / DEVICE_GAIN * (30 if self.is_over(config) else 1)
        drafts_in_ram = any(drafter.gpu_layers == 0 for drafter in config.drafters)
        batch = config.runtime.micro_batch_tokens
        gain = self.gains.get(kind_of(config) + "-in-ram" * drafts_in_ram, 1)
        return gain * self.gains.get(f"ub {batch}", 1) / seconds

    def bench(self, seed=0):
        def outcome(config):
            return Outcome.OUT_OF_MEMORY if self.is_over(config) and not self.spills else Outcome.OK

        def at_depth(config):
            return (
                1 if not self.late or not self.is_over(config, self.late) else self.crawls_late / 20
            )

        return SimulatedBench(seed, self.gain, outcome, gpu_uses=self.uses, gain_at_depth=at_depth)

    def machine(self, *, reserve=0, unified=False, mapped=False, **options):
        gpus = tuple(
            Gpu(f"GPU{i}", "", size * MIB, size * MIB, "simulated", reserve * MIB, unified)
            for i, size in enumerate(self.sizes)
        )
        setup = Setup(self.bench().context_tokens, runtime=Runtime(mmap=mapped))
        shapes = {
            MODEL: shape_in_mib(setup, BLOCKS, BLOCK, KV, OUTPUT, COMPUTE, self.experts, 100),
            DRAFT: shape_in_mib(setup, DRAFT_BLOCKS, DRAFT_BLOCK, KV, 0, 0, 0, 100),
        }
        return Machine(gpus, shapes, setup, can_freeze=unified, **options)

    def tune(self, *, bench=None, offers=(), budget=None, **machine):
        bench = bench or self.bench()
        return tune(
            bench,
            budget=budget,
            space=space_with(offers),
            context_tokens=bench.context_tokens,
            machine=self.machine(**machine),
        )
