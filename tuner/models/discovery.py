"""Sorts the GGUF files beside a target into sibling quants, draft models and the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tuner.core.config import DRAFT_MODEL
from tuner.core.profile import FoundDrafter, Quant, Skipped
from tuner.core.wishes import StrPath
from tuner.models.header import UnreadableModel
from tuner.models.model import Model, read_model

# llama.cpp's own tolerances between a target's vocabulary and its draft model's.
_MAX_VOCABULARY_GAP = 128
_FIRST_COMPARED_TOKEN = 5
_IDENTITY_KEYS = ("architecture", "basename", "finetune", "size_label")


@dataclass
class Neighbours:
    quants: list[Quant] = field(default_factory=list)  # the target first
    # The named one, then smallest first. A head inside the target has no path.
    drafters: list[FoundDrafter] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


def find_neighbours(
    target: Model, named_draft: Path | None = None, folders: Sequence[StrPath] = ()
) -> Neighbours:
    """`named_draft` comes from the user's command: it may lie elsewhere, and be of any size."""
    found = Neighbours(quants=[Quant(str(target.path), target.header.size_bytes)])
    draft_order: dict[str, int] = {}
    seen = {target.path.resolve()}
    beside = sorted(target.path.parent.glob("*.[gG][gG][uU][fF]"))
    for path in ([named_draft] if named_draft else []) + beside:
        if not path.is_file() or path.resolve() in seen:
            continue
        seen.add(path.resolve())
        try:
            model = read_model(path)
        except UnreadableModel as error:
            found.skipped.append(Skipped(str(path), f"it {error}"))
            continue
        if model.header.metadata.get("split.no"):
            continue  # counted with its first shard
        is_named = path == named_draft
        if not is_named and model.header.is_complete and _is_sibling(target, model):
            found.quants.append(Quant(str(path), model.header.size_bytes))
            why = "it is another quant of the model, and quants are not searched"
            found.skipped.append(Skipped(str(path), why))
        elif why_not := _why_it_cannot_draft(target, model, any_size=is_named):
            found.skipped.append(Skipped(str(path), why_not))
        else:
            draft_order[str(path)] = 0 if is_named else model.header.size_bytes
    ordered = sorted(draft_order, key=draft_order.__getitem__)
    found.drafters = [FoundDrafter(DRAFT_MODEL, path) for path in ordered]
    return found


def _is_sibling(target: Model, other: Model) -> bool:
    ours, theirs = target.header, other.header
    return (
        ours.shapes == theirs.shapes
        and ours.tokens == theirs.tokens
        and all(
            ours.metadata.get(f"general.{key}") == theirs.metadata.get(f"general.{key}")
            for key in _IDENTITY_KEYS
        )
    )


def _why_it_cannot_draft(target: Model, draft: Model, *, any_size: bool) -> str | None:
    if draft.other_kind:
        return f"it is {draft.other_kind}, not a draft model"
    if not draft.header.is_complete:
        return "it is shorter than its header says; download it again"
    if not any_size and draft.parameters >= target.parameters:
        return "it is not smaller than the model"
    if difference := _vocabulary_difference(target, draft):
        return f"its vocabulary is not compatible: {difference}"
    return None


def _vocabulary_difference(target: Model, draft: Model) -> str | None:
    def both(key: str) -> list[object]:
        return [model.header.metadata.get(f"tokenizer.ggml.{key}") for model in (target, draft)]

    if len(set(both("model"))) > 1:
        return "the tokenizers are of different types"
    for token in ("bos", "eos"):
        added = both(f"add_{token}_token")
        if set(added) == {True, False} or (all(added) and len(set(both(f"{token}_token_id"))) > 1):
            return f"the {token.upper()} tokens differ"
    ours, theirs = target.header.tokens, draft.header.tokens
    if abs(len(ours) - len(theirs)) > _MAX_VOCABULARY_GAP:
        return f"it has {len(theirs)} tokens, against the model's {len(ours)}"
    for index in range(_FIRST_COMPARED_TOKEN, min(len(ours), len(theirs))):
        if ours[index] != theirs[index]:
            return f"token {index} differs"
    return None
