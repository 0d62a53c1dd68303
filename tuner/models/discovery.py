"""Sorts the GGUF files near the model being tuned (the target) by their content.

Each is another quant of the target, a drafter for it, or is skipped with a reason.
"""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from joblib import Parallel, delayed

from tuner.core.profile import FoundDrafter, Quant, Skipped
from tuner.core.settings import DFLASH, DRAFT_MODEL, EAGLE3, MTP
from tuner.core.wishes import StrPath
from tuner.models.drafting import why_head_does_not_fit, why_mtp_cannot_run, why_not_a_draft_model
from tuner.models.header import UnreadableModel
from tuner.models.model import Model, read_model
from tuner.models.scanning import identity, list_files
from tuner.models.siblings import has_same_shape, why_not_a_quant

_READERS = 2  # one parses while the other waits for the disk
_FEW_FILES = 4  # not worth a thread
_DRAFTER_ORDER = (MTP, EAGLE3, DFLASH, DRAFT_MODEL)
# Families that are published with an MTP head, so that a file without one is worth a line.
_MTP_FAMILIES = ("qwen35", "qwen3next", "gemma4", "glm4moe", "glm-dsa", "step35", "mimo2")


@dataclass
class Neighbours:
    quants: list[Quant] = field(default_factory=list)  # the target, then largest first
    # The drafter that the user's command names, then heads, then draft models, smallest first. A
    # head inside the target has no path.
    drafters: list[FoundDrafter] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    with_head: set[str] = field(default_factory=set)  # the quants that hold an MTP head
    stripped: set[str] = field(default_factory=set)  # those that announce one, and lack it
    drafts_with_head: set[str] = field(default_factory=set)  # builds before MTP cannot load these


def find_neighbours(
    target: Model,
    named_draft: Path | None = None,
    folders: Sequence[StrPath] = (),
    *,
    has_own_template: bool = False,
) -> Neighbours:
    """`named_draft` comes from the user's command: it may lie elsewhere, and be of any size."""
    listing = list_files(Path(os.path.abspath(target.path)), folders)
    found = Neighbours()
    paths = [named_draft, *listing.files] if named_draft else listing.files
    siblings, drafters = [], []
    for model in _distinct_models(target, paths, found.skipped):
        is_named = model.path == named_draft
        why_not = _why_unusable(model)
        is_alike = not why_not and not model.head_type and has_same_shape(target, model)
        if is_alike:
            why_not = why_not_a_quant(target, model, has_own_template=has_own_template)
            siblings += [] if why_not else [model]
        if is_named or not is_alike:
            why_not = _why_it_cannot_draft(target, model, is_named)
            drafters += [] if why_not else [model]
        if why_not:
            found.skipped.append(Skipped(str(model.path), why_not))
    _add_quants(found, [target, *sorted(siblings, key=_by_content, reverse=True)])
    _add_drafters(found, drafters, named_draft)
    if why_not := _why_no_mtp(target, found):
        found.skipped.append(Skipped(MTP, why_not))
    found.skipped = sorted({*found.skipped, *listing.skipped}, key=lambda s: (s.why, s.what))
    return found


def _distinct_models(
    target: Model, paths: Sequence[Path], skipped: list[Skipped]
) -> Iterator[Model]:
    """Each model once, however many links lead to it, and none of its later shards."""
    seen = set(map(identity, (target.path, *target.later_shards)))
    paths = [path for path in dict.fromkeys(paths) if identity(path) not in seen]
    problems = {}
    readers = _READERS if len(paths) > _FEW_FILES else 1
    read = Parallel(readers, backend="threading", return_as="generator", batch_size=1)
    for path, model in zip(paths, read(map(delayed(_read), paths)), strict=True):
        if isinstance(model, str):
            problems[path] = model
        elif model.header.metadata.get("split.no"):
            problems[path] = "it is a later shard of a split model that is not whole"
        elif identity(path) not in seen:
            seen.update(map(identity, (path, *model.later_shards)))
            yield model
    skipped += [Skipped(str(p), why) for p, why in problems.items() if identity(p) not in seen]


def _read(path: Path) -> Model | str:
    if os.path.islink(path) and not os.path.exists(path):
        return "it is a link to a file that is gone"
    try:
        return read_model(path)
    except UnreadableModel as error:
        return f"it {error}"


def _why_unusable(model: Model) -> str | None:
    if not model.header.is_complete:
        return "it is shorter than its header says; download it again"
    if model.other_kind and not model.head_type:
        return f"it is {model.other_kind}, neither a quant nor a drafter of this model"
    return None


def _why_it_cannot_draft(target: Model, model: Model, is_named: bool) -> str | None:
    if why_not := _why_unusable(model):
        return why_not
    if model.head_type:
        return why_head_does_not_fit(target, model)
    return why_not_a_draft_model(target, model, any_size=is_named)


def _by_content(model: Model) -> tuple[int, str]:
    return model.header.size_bytes, model.header.digest


def _add_quants(found: Neighbours, models: Sequence[Model]) -> None:
    uses: Counter[str] = Counter()
    for model in models:
        path, name = str(model.path), model.quant_name
        uses[name] += 1
        name += f" #{uses[name]}" if uses[name] > 1 else ""
        found.quants.append(Quant(path, model.header.size_bytes, name))
        if model.head_blocks and not why_mtp_cannot_run(model):
            found.with_head.add(path)
        if model.is_stripped:
            found.stripped.add(path)


def _add_drafters(found: Neighbours, models: Sequence[Model], named: Path | None) -> None:
    if found.quants[0].path in found.with_head:
        found.drafters.append(FoundDrafter(MTP, None))
    for model in sorted(models, key=_by_content):
        found.drafters.append(FoundDrafter(model.head_type or DRAFT_MODEL, str(model.path)))
        if model.number("nextn_predict_layers") and not model.head_type:
            found.drafts_with_head.add(str(model.path))
    found.drafters.sort(key=lambda d: (d.path != str(named), _DRAFTER_ORDER.index(d.type)))


def _why_no_mtp(target: Model, found: Neighbours) -> str | None:
    has_other = any(drafter.type == MTP for drafter in found.drafters)
    advice = "" if has_other else "; `spectune suggest` lists any companion head"
    if target.is_stripped:
        return f"the model's own MTP head is announced, but its tensors were stripped{advice}"
    if target.head_blocks:
        return why_mtp_cannot_run(target)
    if not has_other and target.architecture.startswith(_MTP_FAMILIES):
        return f"the model holds no MTP head{advice}"
    return None
