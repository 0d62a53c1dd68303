"""Reads a server's log: what it allocated, why it failed, and how many drafts it kept."""

import re
from collections import Counter
from dataclasses import dataclass, field

from tuner.core.units import MIB

_NEW_MODEL = "loading model tensors"
# Metal adds the buffer's mode to the device's name. `_Host` buffers are RAM, and keep theirs.
_BUFFER = re.compile(
    r"(\S+?)(?:_Mapped|_Private|_Split)? +(model|KV|RS|compute|output) buffer size = +([\d.]+) MiB"
)
_DEVICE = re.compile(r"using device (\S+) \(.*\) \(([^()]*)\) - (\d+) MiB free")
_PREFIX = re.compile(r"^(?:\d+\.){3}\d+ (?:[A-Z] )?")
COLOUR = re.compile(r"\x1b\[[\d;]*m")
_OUT_OF_MEMORY = re.compile(
    r"out of memory|cudaMalloc failed|OutOfDeviceMemory|Device memory allocation of size"
    r"|insufficient memory|(?:unable|failed) to allocate|bad_alloc",
    re.IGNORECASE,
)
# An abort names its source file, in the folder where llama.cpp was built.
_FOLDER = re.compile(r"^(?:[A-Z]:)?[^:]*[/\\](?=[\w.-]+\.\w+:\d+: )")
_ERROR = re.compile(
    r"^(?:\d+\.){3}\d+ E |\berror\b|\bfailed\b|couldn't|invalid|GGML_ASSERT|not found"
    r"|doesn't contain|No such file|^(?:[A-Z]:)?[^:]+\.(?:c|cpp|cu|cuh|h|hpp|m):\d+: ",
    re.IGNORECASE,
)
# Fitting complains on healthy launches too, and otherwise only echoes an earlier error.
# Pinned host memory and `--mlock` are wishes, and the server goes on without them.
# An abort attaches gdb where there is one, which lists frames and sources that it cannot find.
_NOISE = re.compile(r"fit params|-fit off|pinned memory|failed to m(?:un)?lock|^#\d+ |^\d+\t")
_REFUSED_ARGUMENT = re.compile(r"^error while handling argument.*|^error: invalid argument.*", re.M)
_NO_DRAFTING = re.compile(r"not compatible|speculative.*not supported|failed.*speculative")
_MAX_LINE_CHARACTERS = 400
_ACCEPTANCE = re.compile(
    r"draft acceptance(?: rate)? = \S+ \( *(\d+) accepted / *(\d+) generated\)"
)


@dataclass
class ModelBuffers:
    sizes: Counter[tuple[str, str]] = field(default_factory=Counter)  # by device and kind

    def bytes_on(self, device: str | None, *kinds: str) -> int:
        """No device means all of them and the host; no kinds means every kind."""
        return sum(
            size
            for (place, kind), size in self.sizes.items()
            if device in (None, place) and (not kinds or kind in kinds)
        )

    def largest(self, kind: str) -> int:
        return max((size for (_, each), size in self.sizes.items() if each == kind), default=0)


@dataclass
class MemoryLog:
    models: list[ModelBuffers] = field(default_factory=list)  # the target, then any draft model
    pci_ids: dict[str, str] = field(default_factory=dict)
    free_bytes: dict[str, int] = field(default_factory=dict)  # before anything was loaded

    def bytes_on(self, device: str) -> int:
        return sum(model.bytes_on(device) for model in self.models)


def read_memory(log: str) -> MemoryLog:
    memory = MemoryLog()
    for name, pci_id, free in reversed(_DEVICE.findall(log)):
        memory.pci_ids[name], memory.free_bytes[name] = pci_id, int(free) * MIB
    for section in log.split(_NEW_MODEL)[1:]:
        model = ModelBuffers()
        for device, kind, size in _BUFFER.findall(section):
            model.sizes[device, kind] += round(float(size) * MIB)
        if model.bytes_on(None, "model"):  # the dry runs of --fit load no weights
            memory.models.append(model)
    return memory


def first_error(log: str) -> str | None:
    return _first_line(log, _ERROR)


def out_of_memory_error(log: str) -> str | None:
    return _first_line(log, _OUT_OF_MEMORY)


def drafting_error(log: str) -> str | None:
    return _first_line(log, _NO_DRAFTING)


def refused_argument(log: str) -> str | None:
    return _first_line(log, _REFUSED_ARGUMENT)


def lost_its_port(log: str) -> bool:
    return "couldn't bind" in log


def says_it_listens(log: str, port: int) -> bool:
    return bool(re.search(rf"listening on https?://\S+:{port}\b", log))


def _first_line(log: str, pattern: re.Pattern[str]) -> str | None:
    for line in COLOUR.sub("", log).splitlines():
        if pattern.search(line) and not _NOISE.search(line):
            words = _FOLDER.sub("", _PREFIX.sub("", line)).split()
            return " ".join(words)[:_MAX_LINE_CHARACTERS]
    return None


@dataclass
class Acceptance:
    """The server logs one line for each request that drafted anything."""

    requests: int = 0
    drafted_tokens: int = 0
    kept_tokens: int = 0

    def read(self, line: str) -> bool:
        """Whether this was such a line."""
        match = _ACCEPTANCE.search(line)
        if not match or not int(match[2]):
            return False
        self.requests += 1
        self.kept_tokens += int(match[1])
        self.drafted_tokens += int(match[2])
        return True

    @property
    def share(self) -> float | None:
        return self.kept_tokens / self.drafted_tokens if self.drafted_tokens else None
