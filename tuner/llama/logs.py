"""Reads the cause of a failure from a server's log. Exit codes do not tell causes apart."""

import re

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
