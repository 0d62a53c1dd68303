"""Walks a GGUF header.

`gguf.GGUFReader` needs seconds and hundreds of megabytes for a large vocabulary, and raises on
tensor types newer than itself, so only its constants are used here.
"""

import math
import mmap
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gguf.constants import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGUFValueType

_TOKENS_KEY = "tokenizer.ggml.tokens"
_SCALARS = {
    GGUFValueType.UINT8: "<B",
    GGUFValueType.INT8: "<b",
    GGUFValueType.UINT16: "<H",
    GGUFValueType.INT16: "<h",
    GGUFValueType.UINT32: "<I",
    GGUFValueType.INT32: "<i",
    GGUFValueType.UINT64: "<Q",
    GGUFValueType.INT64: "<q",
    GGUFValueType.FLOAT32: "<f",
    GGUFValueType.FLOAT64: "<d",
    GGUFValueType.BOOL: "<?",
}
_BLOCKS = {int(kind): sizes for kind, sizes in GGML_QUANT_SIZES.items()}
_MAX_DIMENSIONS = 4


class UnreadableModel(Exception):
    """Its text completes "The file ...": "is not a GGUF file"."""


@dataclass(frozen=True)
class Header:
    metadata: Mapping[str, Any]  # scalars and strings; arrays are left out
    tokens: list[bytes]
    shapes: Mapping[str, tuple[int, ...]]
    tensor_bytes: Mapping[str, int]
    size_bytes: int
    is_complete: bool  # the file is long enough for its tensors


def read_header(path: Path) -> Header:
    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise UnreadableModel("is not a GGUF file")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _Walker(data).header()
    except OSError as error:
        raise UnreadableModel(f"cannot be read ({error.strerror})") from error
    except (struct.error, ValueError, TypeError, ArithmeticError, RecursionError) as error:
        raise UnreadableModel("has a damaged or incomplete GGUF header") from error


class _Walker:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._offset = 4

    def header(self) -> Header:
        if (version := self._number("<I")) not in (2, 3):
            raise UnreadableModel(f"has GGUF version {version}, which llama.cpp does not read")
        tensor_count, key_count = self._count(), self._count()
        metadata: dict[str, Any] = {}
        tokens = []
        for _ in range(key_count):
            key = self._text()
            kind = GGUFValueType(self._number("<I"))
            if kind == GGUFValueType.STRING:
                metadata[key] = self._text()
            elif kind != GGUFValueType.ARRAY:
                metadata[key] = self._number(_SCALARS[kind])
            elif key == _TOKENS_KEY:
                tokens = self._array()
            else:
                self._array()

        shapes, offsets, data_bytes = {}, {}, 0
        for _ in range(tensor_count):
            name = self._text()
            if (dimensions := self._number("<I")) > _MAX_DIMENSIONS:
                raise ValueError(f"{dimensions} dimensions")
            shape = shapes[name] = tuple(self._number("<Q") for _ in range(dimensions))
            block_items, block_bytes = _BLOCKS.get(self._number("<I"), (1, 0))
            offsets[name] = self._number("<Q")
            end = offsets[name] + math.prod(shape) // block_items * block_bytes
            data_bytes = max(data_bytes, end)

        padding = -self._offset % metadata.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
        size = len(self._data)
        is_complete = not data_bytes or self._offset + padding + data_bytes <= size
        # From offsets, which serve for tensor types that are unknown here too.
        names = sorted(offsets, key=offsets.__getitem__)
        ends = [*(offsets[name] for name in names[1:]), size - self._offset - padding]
        sizes = {name: max(end - offsets[name], 0) for name, end in zip(names, ends, strict=False)}
        return Header(metadata, tokens, shapes, sizes, size, is_complete)

    def _number(self, layout: str) -> Any:
        (value,) = struct.unpack_from(layout, self._data, self._offset)
        self._offset += struct.calcsize(layout)
        return value

    def _count(self) -> int:
        """A length, which can never exceed the bytes that are left."""
        count: int = self._number("<Q")
        if count > len(self._data) - self._offset:
            raise ValueError("a length runs past the end of the file")
        return count

    def _bytes(self) -> bytes:
        length = self._count()
        self._offset += length
        return self._data[self._offset - length : self._offset]

    def _text(self) -> str:
        return self._bytes().decode(errors="replace")

    def _array(self) -> list[bytes]:
        """Step over an array, and return its items if they are strings."""
        kind, count = GGUFValueType(self._number("<I")), self._count()
        if kind == GGUFValueType.STRING:
            return [self._bytes() for _ in range(count)]
        if kind == GGUFValueType.ARRAY:
            for _ in range(count):
                self._array()
        else:
            self._offset += count * struct.calcsize(_SCALARS[kind])
        return []
