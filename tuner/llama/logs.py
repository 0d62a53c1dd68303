"""Reads a server's log: why it failed, and how many drafts it kept."""

import re
from dataclasses import dataclass

_PREFIX = re.compile(r"^(?:\d+\.){3}\d+ (?:[A-Z] )?")
COLOUR = re.compile(r"\x1b\[[\d;]*m")
_OUT_OF_MEMORY = re.compile(
    r"out of memory|cudaMalloc failed|OutOfDeviceMemory|Device memory allocation of size"
    r"|insufficient memory|(?:unable to|failed to|can't|cannot) allocate(?! memory in static TLS)"
    r"|bad_alloc|resource allocation failed|STATUS_ALLOC_FAILED|ErrorOutOf(?:Host)?Memory"
    r"|OUT_OF_(?:DEVICE|HOST)_MEMORY",
    re.IGNORECASE,
)
# An abort names its source file, in the folder where llama.cpp was built.
_FOLDER = re.compile(r"^(?:[A-Z]:)?[^:]*[/\\](?=[\w.-]+\.\w+:\d+: )")
_ERROR = re.compile(
    r"^(?:\d+\.){3}\d+ E |\berror\b|\bfailed\b|couldn't|invalid|GGML_ASSERT|not found"
    r"|doesn't contain|No such file|^(?:[A-Z]:)?[^:]+\.(?:c|cpp|cu|cuh|h|hpp|m):\d+: ",
    re.IGNORECASE,
)
# Lines that look like errors and are ignored. `--fit` complains on healthy launches too, and
# otherwise only echoes an earlier error. Pinned host memory, `--mlock` and some device copies are
# optional: the server goes on without them. An abort attaches gdb where there is one, which lists
# frames and sources that it cannot find.
_NOISE = re.compile(
    r"fit params|-fit off|pinned memory|failed to m(?:un)?lock|using host copies|skipping reorder"
    r"|^#\d+ |^\d+\t"
)
_REFUSED_ARGUMENT = re.compile(r"^error while handling argument.*|^error: invalid argument.*", re.M)
_UNLOADABLE = re.compile(
    r"unknown (?:model architecture|pre-tokenizer type)|has invalid ggml type|missing tensor"
    r"|wrong number of tensors|has wrong shape|error loading model (?:hyperparameters|vocabulary)"
)
_NO_DRAFTING = re.compile(r"not compatible|speculative.*not supported|failed.*speculative")
_MAX_LINE_CHARACTERS = 400
_ACCEPTANCE = re.compile(
    r"draft acceptance(?: rate)? = \S+ \( *(\d+) accepted / *(\d+) generated\)"
)


def first_error(log: str) -> str | None:
    return _first_line(log, _ERROR)


def out_of_memory_error(log: str) -> str | None:
    return _first_line(log, _OUT_OF_MEMORY)


def drafting_error(log: str) -> str | None:
    return _first_line(log, _NO_DRAFTING)


def refused_argument(log: str) -> str | None:
    return _first_line(log, _REFUSED_ARGUMENT)


def unloadable_model(log: str) -> str | None:
    """The line which shows that no setting will make this build load the file."""
    return None if out_of_memory_error(log) else _first_line(log, _UNLOADABLE)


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
    """Totals of drafted and accepted tokens. The server logs them for each request that drafted."""

    requests: int = 0
    drafted_tokens: int = 0
    kept_tokens: int = 0

    def read(self, line: str) -> bool:
        """Adds the line's counts if it reports draft acceptance, and returns whether it did."""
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
