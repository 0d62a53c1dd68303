"""A model's tokens."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Vocabulary:
    """The tokens in the file's packed form, which is far quicker to read, cache and compare."""

    size: int = 0
    packed: bytes = field(default=b"", repr=False)  # each token follows its length

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[bytes]:
        end = 0
        for _ in range(self.size):
            start = end + LENGTH.size
            end = start + LENGTH.unpack_from(self.packed, end)[0]
            yield self.packed[start:end]

    def first_difference(self, other: "Vocabulary", start: int) -> int | None:
        """The first token id from `start` on whose text differs between the two vocabularies."""
        if self.packed.startswith(other.packed) or other.packed.startswith(self.packed):
            return None
        pairs = islice(enumerate(zip(self, other, strict=False)), start, None)
        return next((index for index, (ours, theirs) in pairs if ours != theirs), None)
