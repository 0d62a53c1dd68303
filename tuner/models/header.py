"""Parses a GGUF file's header.

`gguf.GGUFReader` needs seconds and hundreds of megabytes for a large vocabulary, and raises on
tensor types newer than itself, so only that package's constants are used here.
"""

import hashlib
import math
import os
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from gguf.constants import (
    GGML_QUANT_SIZES,
    GGUF_DEFAULT_ALIGNMENT,
    GGMLQuantizationType,
    GGUFValueType,
)

from tuner.core.units import MIB
from tuner.models.vocabulary import LENGTH, Vocabulary

MAGIC = b"GGUF"

# docs/reference.md states these limits.
MAX_HEADER_BYTES = 64 * MIB
MAX_TENSORS = 100_000
_MAX_KEYS = 10_000
_MAX_NAME_BYTES = 1024
_MAX_TEXT_BYTES = 16 * MIB
_MAX_ARRAY_ITEMS = 4_000_000  # in one array, and strings in all arrays together
_MAX_DIMENSIONS = 4

_KEPT_ARRAY_ITEMS = 512  # enough for a size that is given for each layer
_SAMPLE_BYTES = 256
_SAMPLED_NORM = re.compile(r"(blk\.[0-3]\.\w+|output)_norm\.weight")
_TOKENS_KEY = "tokenizer.ggml.tokens"
_SCALARS = {
    GGUFValueType.UINT8: "B",
    GGUFValueType.INT8: "b",
    GGUFValueType.UINT16: "H",
    GGUFValueType.INT16: "h",
    GGUFValueType.UINT32: "I",
    GGUFValueType.INT32: "i",
    GGUFValueType.UINT64: "Q",
    GGUFValueType.INT64: "q",
    GGUFValueType.FLOAT32: "f",
    GGUFValueType.FLOAT64: "d",
    GGUFValueType.BOOL: "?",
}
_BLOCKS = {int(kind): sizes for kind, sizes in GGML_QUANT_SIZES.items()}
_UNKNOWN_BLOCK = (8, 1)  # no type takes less than a bit for each weight


class UnreadableModel(Exception):
    """The message continues a sentence that starts "The file", as in "is not a GGUF file"."""


@dataclass(frozen=True)
class Header:
    metadata: Mapping[str, Any]  # scalars and strings
    arrays: Mapping[str, tuple[Any, ...]]  # only short ones, of numbers
    tokens: Vocabulary
    shapes: Mapping[str, tuple[int, ...]]
    tensor_types: Mapping[str, int]
    tensor_bytes: Mapping[str, int]
    size_bytes: int
    is_complete: bool  # the file is long enough for its tensors
    digest: str  # of the header and the file's last bytes
    # The first bytes of a few normalisation weights. Training changes them, and quantising does
    # not.
    norms: Mapping[str, bytes] = field(default_factory=dict)


def read_header(path: Path) -> Header:
    try:
        if path.exists() and not path.is_file():  # opening a pipe would wait for ever
            raise UnreadableModel("is not a GGUF file")
        with path.open("rb") as file:
            walker = _Walker(iter(partial(file.read, MIB), b""))
            header = walker.header(os.fstat(file.fileno()).st_size)
            return _with_samples(header, file, walker.starts) if header.is_complete else header
    except OSError as error:
        raise UnreadableModel(f"cannot be read ({error.strerror})") from error


def parse_header(chunks: Iterator[bytes], size_bytes: int) -> Header:
    """The header of a file that is not on disk. No more chunks are taken than it needs."""
    return _Walker(chunks).header(size_bytes)


def check_limit(number: int, limit: int, what: str) -> int:
    if number > limit:
        raise UnreadableModel(f"claims {number:,} {what}, over the limit of {limit:,}")
    return number


def _with_samples(header: Header, file: BinaryIO, starts: Mapping[str, int]) -> Header:
    def sample(start: int, length: int) -> bytes:
        file.seek(min(max(start, 0), header.size_bytes))
        return file.read(min(length, _SAMPLE_BYTES))

    norms = {
        name: sample(starts[name], math.prod(header.shapes[name]) * 4)
        for name, kind in header.tensor_types.items()
        if kind == GGMLQuantizationType.F32 and _SAMPLED_NORM.fullmatch(name)
    }
    end = sample(header.size_bytes - _SAMPLE_BYTES, _SAMPLE_BYTES)
    digest = hashlib.sha256(header.digest.encode() + end).hexdigest()
    return replace(header, norms=norms, digest=digest)


class _Walker:
    """Parses a header from chunks of the file.

    The file is read rather than mapped, since a mapped model counts against a cap on the address
    space.
    """

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._data = bytearray(next(chunks, b""))
        self._offset = 0
        self._array_strings = 0
        self._metadata: dict[str, Any] = {}
        self._arrays: dict[str, tuple[Any, ...]] = {}
        self._tokens = Vocabulary()
        self.starts: dict[str, int] = {}  # where each tensor lies in the file

    def header(self, size_bytes: int) -> Header:
        if size_bytes < len(MAGIC) or self._take(len(MAGIC)) != MAGIC:
            raise UnreadableModel("is not a GGUF file")
        if (version := self._number("I")) not in (2, 3):
            raise UnreadableModel(f"has GGUF version {version}, which llama.cpp does not read")
        tensor_count = self._count(MAX_TENSORS, "tensors")
        for _ in range(self._count(_MAX_KEYS, "metadata keys")):
            self._read_value(self._name())

        shapes, types, offsets, data_bytes = {}, {}, {}, 0
        for _ in range(tensor_count):
            name = self._name()
            dimensions = check_limit(self._number("I"), _MAX_DIMENSIONS, "dimensions in a tensor")
            shapes[name] = self._numbers("Q", dimensions)
            types[name], offsets[name] = self._number("I"), self._number("Q")
            block_items, block_bytes = _BLOCKS.get(types[name], _UNKNOWN_BLOCK)
            end = offsets[name] + math.prod(shapes[name]) // block_items * block_bytes
            data_bytes = max(data_bytes, end)

        alignment = self._metadata.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
        if not isinstance(alignment, int) or alignment < 1:
            raise _damaged()
        data_start = self._offset + -self._offset % alignment
        self.starts = {name: data_start + offset for name, offset in offsets.items()}
        return Header(
            metadata=self._metadata,
            arrays=self._arrays,
            tokens=self._tokens,
            shapes=shapes,
            tensor_types=types,
            tensor_bytes=_sizes(self.starts, size_bytes),
            size_bytes=size_bytes,
            is_complete=not data_bytes or data_start + data_bytes <= size_bytes,
            digest=hashlib.sha256(memoryview(self._data)[: self._offset]).hexdigest(),
        )

    def _read_value(self, key: str) -> None:
        kind = self._number("I")
        if kind == GGUFValueType.STRING:
            self._metadata[key] = self._text(_MAX_TEXT_BYTES, "bytes in a string")
        elif kind == GGUFValueType.ARRAY:
            self._read_array(key)
        else:
            self._metadata[key] = self._number(_layout(kind))

    def _read_array(self, key: str) -> None:
        kind, count = self._number("I"), self._count(_MAX_ARRAY_ITEMS, "items in an array")
        start = self._offset
        if kind == GGUFValueType.ARRAY:
            raise UnreadableModel("has an array inside an array, which llama.cpp does not read")
        if kind == GGUFValueType.STRING:
            self._skip_strings(count)
            if key == _TOKENS_KEY:
                self._tokens = Vocabulary(count, bytes(self._data[start : self._offset]))
        elif count <= _KEPT_ARRAY_ITEMS:
            self._arrays[key] = self._numbers(_layout(kind), count)
        else:
            self._skip_to(start + count * struct.calcsize(f"<{_layout(kind)}"))

    def _skip_strings(self, count: int) -> None:
        """Nearly all of the time goes here, so the loop calls no Python function."""
        self._array_strings += count
        check_limit(self._array_strings, _MAX_ARRAY_ITEMS, "strings in its arrays")
        data, offset, length_at, width = self._data, self._offset, LENGTH.unpack_from, LENGTH.size
        last = len(data) - width
        for _ in range(count):
            if offset > last:
                self._skip_to(offset + width)
                last = len(data) - width
            offset += width + length_at(data, offset)[0]
        self._skip_to(offset)

    def _skip_to(self, offset: int) -> None:
        check_limit(offset, MAX_HEADER_BYTES, "bytes of header")
        while len(self._data) < offset:
            if (chunk := next(self._chunks, None)) is None:
                raise _damaged()
            self._data += chunk
        self._offset = offset

    def _take(self, length: int) -> bytearray:
        self._skip_to(self._offset + length)
        return self._data[self._offset - length : self._offset]

    def _numbers(self, layout: str, count: int) -> tuple[Any, ...]:
        layout = f"<{count}{layout}"
        return struct.unpack(layout, self._take(struct.calcsize(layout)))

    def _number(self, layout: str) -> Any:
        return self._numbers(layout, 1)[0]

    def _count(self, limit: int, what: str) -> int:
        return check_limit(self._number("Q"), limit, what)

    def _text(self, limit: int, what: str) -> str:
        return self._take(self._count(limit, what)).decode(errors="replace")

    def _name(self) -> str:
        return self._text(_MAX_NAME_BYTES, "bytes in a name")


def _layout(kind: Any) -> str:
    if kind not in _SCALARS:
        raise _damaged()
    return _SCALARS[kind]


def _damaged() -> UnreadableModel:
    return UnreadableModel("has a damaged or incomplete GGUF header")


def _sizes(starts: Mapping[str, int], size_bytes: int) -> dict[str, int]:
    """Each tensor's size, from the gaps between offsets, which works for unknown types too."""
    names = sorted(starts, key=starts.__getitem__)
    ends = [*(starts[name] for name in names[1:]), size_bytes]
    return {name: max(end - starts[name], 0) for name, end in zip(names, ends, strict=False)}
