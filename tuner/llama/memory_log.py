"""Reads from a server's log which devices it uses, and what it allocated on each."""

import re
from collections import Counter
from dataclasses import dataclass, field

from tuner.core.units import MIB

# ik_llama.cpp names no kind for its weights.
_BUFFER = (
    r"(?P<device>\S+?)(?:_Mapped|_Private|_Split)? +"
    r"(?:(?P<kind>model|KV|RS|compute|output|rotation|layer input|h_nextn|LoRA|DSV4 \S+ state) )?"
    r"(?:buffer size|(?P<experts>MoE cache) size) = +(?P<mib>[\d.]+) MiB"
)
_EVENT = re.compile(
    r"(?P<load>loading model tensors|llm_load_tensors: ggml ctx size)"
    r"|(?P<context>constructing llama_context)|(?P<reserving>sched_reserve: reserving \.\.\.)"
    r"|sched_reserve: graph\b.*?nodes += (?P<nodes>\d+)"
    r"|load_hparams: model size: +(?P<projector>[\d.]+) MiB"
    r"|: n_ctx += (?P<tokens>\d+)|(?<!\S)" + _BUFFER
)
_DEVICE = re.compile(r"using device (\S+) (?:\((.*)\) \(([^()]*)\) )?- (\d+) MiB free")
_CUDA_CARD = re.compile(r"Device (\d+): ([^,]+), .*VRAM: (\d+) MiB")
_REDUCED = re.compile(r"context size reduced from \d+ to (\d+)")
# With `-sm tensor` the GPUs act as one device, and each holds a buffer of the size that is logged.
_TOGETHER = re.compile(r"Meta\((.+)\)")


@dataclass
class Buffers:
    """The buffers of one llama.cpp context, with the model's weights if they were loaded for it."""

    sizes: Counter[tuple[str, str]] = field(default_factory=Counter)  # by device and kind
    scratch: Counter[tuple[str, str]] = field(default_factory=Counter)  # the latest compute buffers
    tokens: int | None = None  # over all slots
    graph_nodes: int = 0

    def bytes_on(self, device: str | None, *kinds: str) -> int:
        """Sums the buffers.

        A `device` of None means all, with the host; no `kinds` means all kinds.
        """
        return sum(
            size
            for (place, kind), size in (self.sizes + self.scratch).items()
            if device in (None, place) and (not kinds or kind in kinds)
        )


@dataclass(frozen=True)
class LoggedDevice:
    description: str
    pci_id: str
    free_bytes: int | None  # before anything was loaded
    total_bytes: int | None = None


@dataclass
class MemoryLog:
    contexts: list[Buffers] = field(default_factory=list)  # the target's, then any drafter's
    devices: dict[str, LoggedDevice] = field(default_factory=dict)  # in the order of `-ts`
    context_tokens: int | None = None  # over all slots; logged even by most launches that fail

    @property
    def pci_ids(self) -> dict[str, str]:
        return {name: device.pci_id for name, device in self.devices.items()}

    def bytes_on(self, device: str) -> int:
        return sum(context.bytes_on(device) for context in self.contexts)


def read_memory(log: str) -> MemoryLog:
    contexts = _read_contexts(log)
    reduced = [int(tokens) for tokens in _REDUCED.findall(log)]
    tokens = contexts[0].tokens if contexts else None
    return MemoryLog(contexts, _read_devices(log), tokens or min(reduced, default=None))


def _read_contexts(log: str) -> list[Buffers]:
    """Reads the buffers of each llama.cpp context in the log.

    Compute buffers may be reserved again later, and then only the number of graph nodes shows which
    context they belong to.
    """
    contexts: list[Buffers] = []
    reserved: Counter[tuple[str, str]] | None = None  # while a reservation is being logged
    # A projector's weights are logged with no device, so they are added to the next buffer, which
    # is its compute buffer.
    projector_bytes = 0
    for event in _EVENT.finditer(log):
        if event["load"]:
            if contexts and not contexts[0].bytes_on(None, "model"):
                contexts.clear()  # the dry runs of --fit load no weights
            projector_bytes = 0
            contexts.append(Buffers())
        elif not contexts:
            continue
        elif event["context"] and contexts[-1].tokens:
            contexts.append(Buffers())
        elif event["tokens"]:
            contexts[-1].tokens = contexts[-1].tokens or int(event["tokens"])
        elif event["projector"]:
            projector_bytes = round(float(event["projector"]) * MIB)
        elif event["reserving"]:
            reserved = Counter()
        elif event["nodes"] and reserved is not None:
            owner, nodes = contexts[-1], int(event["nodes"])
            if owner.graph_nodes:
                owner = min(contexts, key=lambda each: abs(each.graph_nodes - nodes))
            owner.scratch, owner.graph_nodes, reserved = reserved, nodes, None
        elif event["mib"]:
            kind = event["kind"] or event["experts"] or "model"
            sizes = contexts[-1].sizes if reserved is None or kind != "compute" else reserved
            for device in _names(event["device"]):
                sizes[device, kind] += round(float(event["mib"]) * MIB) + projector_bytes
            projector_bytes = 0
    return contexts if contexts and contexts[0].bytes_on(None, "model") else []


def _read_devices(log: str) -> dict[str, LoggedDevice]:
    cards = {f"CUDA{index}": (name, int(mib) * MIB) for index, name, mib in _CUDA_CARD.findall(log)}
    devices: dict[str, LoggedDevice] = {}
    for device, description, pci_id, free in _DEVICE.findall(log):
        if (names := _names(device)) != [device]:
            devices |= {name: LoggedDevice("", "", None) for name in names if name not in devices}
        elif device not in devices:
            card, total = cards.get(device, ("", None))
            devices[device] = LoggedDevice(description or card, pci_id, int(free) * MIB, total)
    return devices


def _names(device: str) -> list[str]:
    return together[1].split(",") if (together := _TOGETHER.fullmatch(device)) else [device]
