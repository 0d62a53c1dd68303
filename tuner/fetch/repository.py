"""A repository's GGUF files, known only by name and size, and how `-hf` chooses among them.

Each file is a model, a projector or a *head*: an MTP, EAGLE-3 or DFlash drafter for the model.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tuner.core.settings import DFLASH, EAGLE3, MTP
from tuner.models.layouts import shard_names

_DEFAULT_QUANTS = ("Q4_K_M", "Q8_0")
_QUANT = re.compile(
    r"(?<![a-z0-9])(?:UD-)?(?:[IT]?Q|BF|FP?|MXFP|NVFP)(\d{1,2})(?:_[a-z0-9]+)*(?![a-z0-9])", re.I
)
_HEAD_WORDS = {"mtp": MTP, "assistant": MTP, "eagle3": EAGLE3, "dflash": DFLASH, "dspark": DFLASH}
_HEAD_WORD = re.compile(rf"(?<![a-z0-9])({'|'.join(_HEAD_WORDS)})\d?(?![a-z0-9])")
_SURELY_A_HEAD = re.compile(r"^(mtp|eagle3|dflash|dspark)\d?(?![a-z0-9])|-head(?![a-z])")
_MOST_HEAD_SHARE = 0.4  # a head has under this share of the largest model's weights


@dataclass(frozen=True)
class Entry:
    """One GGUF, with all of its shards."""

    name: str  # the first shard's path in the repository
    size_bytes: int
    path: Path | None = None  # where it lies on this machine

    @property
    def file_name(self) -> str:
        return PurePosixPath(self.name).name

    @property
    def quant(self) -> str | None:
        return match[0] if (match := self._quant_match) else None

    @property
    def bits(self) -> int:
        return int(match[1]) if (match := self._quant_match) else 0

    def has_quant(self, quant: str) -> bool:
        return bool(re.search(rf"(?<![a-z0-9]){re.escape(quant)}[./-]", self.name, re.I))

    @property
    def _quant_match(self) -> re.Match[str] | None:
        return next(reversed(list(_QUANT.finditer(self.name))), None)


@dataclass(frozen=True)
class Contents:
    models: list[Entry]
    heads: dict[Entry, str]  # with the type of drafter that each one is
    projectors: list[Entry]

    @property
    def entries(self) -> list[Entry]:
        return [*self.models, *self.heads, *self.projectors]

    def model(self, quant: str | None) -> Entry | None:
        for wanted in [quant] if quant else _DEFAULT_QUANTS:
            if found := [entry for entry in self.models if entry.has_quant(wanted)]:
                return min(found, key=lambda entry: (entry.quant or "").lower() != wanted.lower())
        return None if quant else next(iter(self.models), None)

    def projector(self, model: Entry) -> Entry | None:
        """The projector for `model`: the nearest at or above its folder, then nearest in bits."""
        above = list(PurePosixPath(model.name).parents)
        return min(
            (entry for entry in self.projectors if PurePosixPath(entry.name).parent in above),
            key=lambda entry: (-entry.name.count("/"), abs(entry.bits - model.bits)),
            default=None,
        )


def join_shards(sizes: Mapping[str, int]) -> list[Entry]:
    """The GGUF files among `sizes`, leaving out a split one that lacks a shard."""
    return [
        Entry(name, sum(sizes[shard] for shard in shards))
        for name in sorted(sizes)
        if name.lower().endswith(".gguf")
        and (shards := shard_names(name))[0] == name
        and all(shard in sizes for shard in shards)
    ]


def sort_entries(entries: Sequence[Entry]) -> Contents:
    contents = Contents([], {}, [])
    most_weights = max(map(_weights, entries), default=0)
    for entry in entries:
        name = entry.file_name.lower()
        if "mmproj" in name:
            contents.projectors.append(entry)
        elif kind := _head_type(entry, most_weights):
            contents.heads[entry] = kind
        elif "imatrix" not in name or entry.quant:
            contents.models.append(entry)
    return contents


def _head_type(entry: Entry, most_weights: float) -> str | None:
    """The type of drafter that an entry is, or None if it is no head.

    Whole models have MTP in their names too, so a head must also be small, or be clearly named as
    one.
    """
    name = entry.file_name.lower()
    if not (word := _HEAD_WORD.search(entry.name.lower())):
        return None
    is_small = _weights(entry) < _MOST_HEAD_SHARE * most_weights
    return _HEAD_WORDS[word[1]] if is_small or _SURELY_A_HEAD.search(name) else None


def _weights(entry: Entry) -> float:
    """Estimate an entry's number of weights.

    A quant spends about half a bit more on each weight than its name says.
    """
    return entry.size_bytes * 8 / ((entry.bits or 16) + 0.5)
