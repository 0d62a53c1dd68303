"""The machine model: the seconds that a batch of tokens takes, for any config.

A batch reads the weights and the KV cache on each device, and computes a little for each token.
Every rate is a parameter that is fitted to the launches. Sizes are in GB.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath

import numpy as np

from tuner.core.config import Config, Drafter, Placement
from tuner.core.machine import Block, Machine, Shape
from tuner.core.settings import DFLASH, DRAFT_MODEL, RUNTIME, Effect, Part, Setting
from tuner.predict.beliefs import Beliefs, Draws
from tuner.predict.memory import RAM, layer_devices, rollback_tokens, setup_for, shares_of

# Kernels change with a batch's size, so each of these has a correction of its own.
BATCHES = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 31, 32, 48, 64, 96, 128, 192, 256)
_SIZES = np.array([*BATCHES, 4096], dtype=float)[:, None]
_SHORT = 8  # the batches up to this size use vector kernels
_BORROWING_TOKENS = 32  # from this size on, a GPU computes the layers that are in RAM too
_WIDENING_TOKENS = 3  # from this size on, a quantized KV cache is first turned into F16
_GB = 1e9
_NO_SHAPE = Shape((Block(10**9),))
_DRAFT_SHARE = 0.1  # of its target, for a drafter of unknown size


@dataclass
class _Held:
    """What one device holds of a model."""

    dense: float = 0
    experts: float = 0
    cache: float = 0  # the KV cache as F16, at the context depth that is being predicted


@dataclass(eq=False)
class Rates:
    """The fitted rates that hold for every config on this machine."""

    machine: Machine
    beliefs: Beliefs
    _times: dict[object, "Times"] = field(default_factory=dict)

    def times(self, config: Config, depth: int) -> "Times":
        """Returns the batch times with `depth` tokens in the context. `config` must be placed."""
        if (key := (config.model, config.runtime, config.placement, depth)) not in self._times:
            self._times[key] = Times(self, config, depth)
        return self._times[key]

    def forget(self) -> None:
        self._times.clear()

    @cached_property
    def reads(self) -> list[Draws]:
        """Seconds a GB on each GPU, and then in RAM.

        A larger card is likely to be faster than a smaller one, but says nothing of the RAM. Two
        cards of one kind may still differ a little, by their cooling or their power limits.
        """
        b, gpus = self.beliefs, self.machine.gpus
        largest = max((gpu.total_bytes for gpu in gpus), default=1)
        cards = [
            b.factor(f"read {g.description} {g.total_bytes >> 30}", 1 / 500, 0.4)
            * (b.factor(f"read {g.name}", 1, 0.15) if gpus[1:] else 1)
            * (largest / max(g.total_bytes, 1)) ** 0.7
            * self._pace
            for g in gpus
        ]
        return [*cards, b.factor("RAM reads", 1 / 45, 0.6) * (1 if gpus else self._pace)]

    @cached_property
    def _pace(self) -> Draws:
        """How much slower than usual the device is that does most of the work."""
        return self.beliefs.factor("pace", 1, 0.6 if self.machine.gpus else 1.5)

    def threading(self, threads: int) -> Draws:
        """The time that so many threads take to read weights in RAM, over one for each core.

        Some of the cores fill the memory bus. Fewer leave it idle, and more get in each other's
        way.
        """
        b, cores = self.beliefs, self.machine.cores
        if threads == cores:
            return np.ones(b.width)
        enough = b("threads that fill the bus", math.log(1.35 * cores ** (2 / 3)), 0.3)
        crowding = b.factor("crowding of threads", 0.2, 0.7)
        beyond = np.log([[threads], [cores]]) - enough
        ours, usual = np.maximum(-beyond, crowding * beyond)
        factor: Draws = np.exp(ours - usual)
        return factor

    def shortage(self, threads: int) -> Draws:
        """The same for computing. Threads beyond the cores may help or harm."""
        ratio = np.full(self.beliefs.width, self.machine.cores / threads)
        return ratio if ratio[0] >= 1 else ratio ** self.beliefs("threads past the cores", 0, 0.2)

    @cached_property
    def computes(self) -> list[Draws]:
        """Seconds a token, for each GB of the weights that it uses."""
        on_gpu = self.beliefs.factor("compute GPU", 1 / 28, 0.5)
        on_cpu = self.beliefs.factor("compute CPU", 1 / 5, 0.6)
        return [*(read * on_gpu for read in self.reads[:RAM]), self.reads[RAM] * on_cpu]

    @cached_property
    def bus(self) -> Draws:
        """Seconds a GB, between RAM and a GPU."""
        return self.beliefs.factor("bus", 1 / 12, 0.6)

    @cached_property
    def step(self) -> Draws:
        """The fixed seconds that every batch takes, besides reading and computing."""
        return self._pace * self.beliefs.factor("step", 5e-4, 0.8)

    @cached_property
    def bends(self) -> tuple[Draws, Draws]:
        """For each size of batch, the corrections on a GPU and on the CPU."""

        def bends(kind: str, doubt: float) -> Draws:
            b, slope = self.beliefs, self.beliefs(f"{kind} short batches", 0, 0.04)
            steps = [slope + b(f"{kind} batch {n}", 0, doubt / 2) for n in BATCHES[1:_SHORT]]
            tiles = b(f"{kind} long batches", 0, 0.25)
            longer = [tiles + b(f"{kind} batch {n}", 0, doubt) for n in BATCHES[_SHORT:]]
            return np.exp([*np.cumsum([0 * slope, *steps], axis=0), *longer, longer[-1]])

        if not self.machine.gpus:
            return np.ones(1), bends("CPU", 0.25)
        return bends("GPU", 0.1), bends("CPU", 0.06)


class Times:
    """The batch times of one quant, with given runtime settings, placement and context depth."""

    def __init__(self, rates: Rates, config: Config, depth: int) -> None:
        machine = rates.machine
        self._rates, self._beliefs, self._depth = rates, rates.beliefs, depth
        self._setup, self._file = setup_for(machine, config), PurePath(config.model).name
        self._shape = machine.shapes.get(config.model, _NO_SHAPE)
        self._placement = config.placement or Placement(0)
        self._shares = shares_of(machine, self._placement)
        self._devices = layer_devices(self._shape, self._placement.gpu_layers, self._shares)
        trunk = [not block.is_head for block in self._shape.blocks]
        self._held = self._hold(self._shape, self._devices, trunk, self._placement.cpu_moe_layers)
        # Every quant of a model has as many weights to compute with as the user's own.
        own = next(iter(machine.shapes.values()), self._shape)
        self._density = own.weight_bytes / max(self._shape.weight_bytes, 1)
        self._is_hybrid = any(block.state_bytes for block in self._shape.blocks)
        self._effects: dict[Part, Draws | float] = {}
        self._guesses: dict[object, Draws] = {}

    @cached_property
    def table(self) -> Draws:
        """Seconds for a batch of each size, as generation makes them."""
        pieces = np.ceil(_SIZES / self._setup.micro_batch_tokens)
        on_gpus, on_cpu, rest = self._parts(_SIZES / pieces, self._depth)
        gpu_bends, cpu_bends = self._rates.bends
        seconds: Draws = pieces * (on_gpus * gpu_bends + on_cpu * cpu_bends + rest)
        return seconds * self._effect(Part.ALL)

    def batches(self, weights: Draws) -> Draws:
        """Returns the total seconds of some batches. `weights` counts them by size: see `sized`."""
        return weights @ self.table

    def prefill(self, tokens: float, cached_tokens: float) -> Draws:
        """Seconds to read a prompt of which `tokens` are new."""
        batches = math.ceil(tokens / self._setup.micro_batch_tokens) or 1
        size = np.array([[max(tokens, 1) / batches]])
        on_gpus, on_cpu, rest = self._parts(size, cached_tokens + tokens / 2)
        computing = self._beliefs.factor(
            "prefill", 1, 0.25 if self._rates.machine.gpus else 0.8
        ) * (on_gpus + on_cpu)
        seconds: Draws = batches * (computing + rest)[0] * self._effect(Part.PREFILL)
        return seconds * self._effect(Part.ALL)

    def guess(self, drafter: Drafter) -> Draws:
        """Seconds for one pass of a head or a draft model."""
        if (key := (drafter.source, drafter.gpu_layers)) not in self._guesses:
            reading = self._reading(drafter) * self._beliefs.factor(f"{drafter.name} pass", 1, 0.3)
            self._guesses[key] = (reading + self._rates.step) * self._effect(Part.DRAFTING)
        return self._guesses[key]

    def prefill_factor(self, drafter: Drafter) -> Draws:
        """Returns the factor by which a model drafter slows prefill, by reading the prompt too."""
        is_slow = reads_slowly(drafter)
        usual = 0.3 if is_slow else 0.12 if drafter.type == DRAFT_MODEL else 0.06
        return 1 + self._beliefs.factor(f"{drafter.name} prefill {is_slow}", usual, 0.7)

    def checkpoint(self, drafters: Sequence[Drafter], draft_tokens: int) -> Draws | None:
        """Returns the seconds to save or to restore a hybrid model's state.

        None if a draft of `draft_tokens` can be taken back without a checkpoint.
        """
        copies = rollback_tokens(self._shape, self._setup, drafters)
        if not self._is_hybrid or draft_tokens <= copies:
            return None
        return self._moving_the_state * self._beliefs.factor("state checkpoint", 4, 1.2)

    def snapshots(self, drafters: Sequence[Drafter]) -> Draws | float:
        """Returns the seconds that a batch takes to keep a copy of the state for each draft token.

        A hybrid model with such copies needs no checkpoint.
        """
        copies = rollback_tokens(self._shape, self._setup, drafters) if self._is_hybrid else 0
        return copies and copies * self._moving_the_state * self._beliefs.factor("snapshot", 6, 0.8)

    @cached_property
    def _moving_the_state(self) -> Draws:
        """Seconds to read the recurrent state once, on the devices that hold it."""
        reads, placed = self._rates.reads, zip(self._shape.blocks, self._devices, strict=False)
        return sum((b.state_bytes / _GB * reads[device] for b, device in placed), 0 * reads[RAM])

    def _reading(self, drafter: Drafter) -> Draws:
        shape, reads = self._rates.machine.shapes.get(drafter.model or ""), list(self._rates.reads)
        reads[RAM] = reads[RAM] * self._rates.threading(self._threads[1])
        if shape:
            layers = drafter.gpu_layers if self._setup.offloads_draft else 0
            devices = layer_devices(shape, layers, self._shares)
            held = self._hold(shape, devices, [True] * len(shape.blocks), 0)
        elif any(heads := [block.is_head for block in self._shape.blocks]):
            shape, in_ram = self._shape, self._placement.cpu_moe_layers
            held = self._hold(shape, self._devices, heads, in_ram)
        else:
            return _DRAFT_SHARE * self.batches(sized([(1, 1)]))
        sizes = {d: h.dense + h.experts * shape.expert_share + h.cache for d, h in held.items()}
        return sum((size * reads[device] for device, size in sizes.items()), 0 * reads[RAM])

    def _hold(
        self, shape: Shape, devices: Sequence[int], runs: Sequence[bool], cpu_moe_layers: int | None
    ) -> dict[int, _Held]:
        held = {device: _Held() for device in {RAM, *devices}}
        held[devices[-1]].dense += shape.output_bytes / _GB
        held[RAM].experts += shape.kept_bytes / _GB * runs[0]
        for index, (block, device) in enumerate(zip(shape.blocks, devices, strict=False)):
            if runs[index]:
                tokens = min(self._depth, block.window_tokens or self._depth)
                held[device].dense += block.weight_bytes / _GB
                caches = held[device if self._setup.offloads_cache else RAM]
                caches.cache += (block.key_items + block.value_items) * 2 * tokens / _GB
                is_in_ram = index < (cpu_moe_layers or 0)
                held[RAM if is_in_ram else device].experts += block.expert_bytes / _GB
        return held

    def _parts(self, sizes: Draws, depth: float) -> tuple[Draws, Draws, Draws]:
        """For each size: the seconds on the GPUs, on the CPU, and for the rest."""
        rates, b, share = self._rates, self._beliefs, self._shape.expert_share
        touched = 1 - (1 - share) ** sizes
        gpus = [device for device in self._held if device != RAM]
        lender = min(gpus, default=0 if rates.machine.gpus else None)
        is_lent = (sizes >= _BORROWING_TOKENS) * (lender is not None)
        unpacking = b.factor(f"unpack {self._file}", 1, 0.08 if rates.machine.gpus else 0.3)
        on_gpus = on_cpu = np.zeros((len(sizes), b.width))
        rest = on_gpus + rates.step * unpacking
        for device, held in self._held.items():
            if not (held.dense or held.experts or held.cache):
                continue
            read = held.dense + held.experts * touched
            work = (held.dense + held.experts * share) * self._density * sizes
            cache = held.cache * depth / max(self._depth, 1)
            if device != RAM:
                on_gpus = on_gpus + read * rates.reads[device] * unpacking
                on_gpus = on_gpus + work * rates.computes[device]
                rest = rest + self._attention(cache, sizes, device)
                continue
            reading = read * rates.reads[RAM] * self._effect(Part.RAM_READS)
            reading = reading * np.where(sizes > 1, *map(rates.threading, self._threads))
            shortage = np.where(sizes > 1, *map(rates.shortage, self._threads))
            computing = work * rates.computes[RAM] * shortage
            slower = (reading**4 + computing**4) ** 0.25  # they overlap, so the slower one counts
            on_cpu = on_cpu + (1 - is_lent) * slower * unpacking
            rest = rest + (1 - is_lent) * self._attention(cache, sizes, RAM)
            if lender is not None:
                borrowing = (read * self._effect(Part.BORROWING) + cache) * rates.bus
                rest = rest + is_lent * (borrowing + self._attention(cache, sizes, lender))
                on_gpus = on_gpus + is_lent * work * rates.computes[lender]
        return on_gpus * (self._effect(Part.SHARING) if gpus[1:] else 1), on_cpu, rest

    def _attention(self, cache: float, sizes: Draws, device: int) -> Draws:
        rates, b, kind = self._rates, self._beliefs, "CPU" if device == RAM else "GPU"
        # A CPU's kernels for attention are far from the speed of its RAM, and differ widely.
        usual, doubt = (3, 1) if device == RAM else (1, 0.3)
        reading = rates.reads[device] * b.factor(f"{kind} cache reads", usual, doubt)
        if (kv_type := self._setup.kv_types[1]) != "f16":
            widening = b.factor(f"{kind} widens {kv_type}", 1 if device == RAM else 1.5, 0.4)
            reading = reading * np.where(sizes >= _WIDENING_TOKENS, widening, 1)
        computing = sizes * rates.computes[device] * b.factor(f"{kind} attention", 1.5, 0.7)
        effect = self._effect(Part.ATTENTION) * (self._cpu_kernel if device == RAM else 1)
        return cache * (reading + computing) * effect

    @cached_property
    def _cpu_kernel(self) -> Draws | float:
        kernel = (*self._setup.kv_types, self._setup.runtime.flash_attention is not False)
        if kernel == ("f16", "f16", True):
            return 1
        # A CPU multiplies q8_0 as it is, and must unpack the smaller types first.
        usual = 0.65 if kernel == ("q8_0", "q8_0", True) else 0.9
        return self._beliefs.factor(f"CPU attention {kernel}", usual, 0.6)

    @cached_property
    def _threads(self) -> tuple[int, int]:
        """The threads for a batch, such as one that checks a draft, and for a single token."""
        single = self._setup.runtime.threads or self._rates.machine.cores
        return self._setup.runtime.batch_threads or single, single

    def _effect(self, part: Part) -> Draws | float:
        """The factor by which the runtime settings change that part of the time."""
        if part not in self._effects:
            logs = [
                self._log_effect(setting, effect)
                for setting in RUNTIME
                if (effect := setting.effect) and effect.part is part
            ]
            self._effects[part] = np.exp(sum(logs))
        return self._effects[part]

    def _log_effect(self, setting: Setting, effect: Effect) -> Draws | float:
        value, b = getattr(self._setup.runtime, setting.name), self._beliefs
        default = self._rates.machine.cores if setting.default is None else setting.default
        if value is None or value == default:
            return 0
        if setting.kind is not int or not (value > 0 < default):
            return b(f"{setting.name} {value}", effect.cost, effect.doubt)
        doublings = math.log2(value / default)
        curve = b(f"{setting.name} curve", effect.cost, effect.doubt / 2)
        return b(f"{setting.name} slope", 0, effect.doubt) * doublings + curve * doublings**2


def reads_slowly(drafter: Drafter) -> bool:
    """Whether a model drafter adds much to the time of a prompt, which it must read too."""
    return drafter.gpu_layers == 0 or drafter.type == DFLASH


def sized(batches: Sequence[tuple[float, float]]) -> Draws:
    """Turns pairs of a batch size and a count into a count for each size in `Times.table`.

    A size that lies between two of the table's is shared between them.
    """
    weights, sizes = np.zeros(len(_SIZES)), _SIZES[:, 0]
    for tokens, number in batches:
        above = min(max(int(np.searchsorted(sizes, tokens)), 1), len(sizes) - 1)
        share = (tokens - sizes[above - 1]) / (sizes[above] - sizes[above - 1])
        weights[above - 1 : above + 1] += number * (1 - share), number * share
    return weights
