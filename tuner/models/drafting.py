"""Whether a file can serve as a draft model or head for the model being tuned (the target).

One that does not match crashes llama-server, or silently drafts nothing.
"""

from tuner.core.settings import EAGLE3, MTP
from tuner.models.model import Model

# llama.cpp's own tolerances between a target's vocabulary and its draft model's.
_MAX_VOCABULARY_GAP = 128
_FIRST_COMPARED_TOKEN = 5
_EAGLE3_LAYERS = 3
_WITHOUT_MTP_GRAPH = {"glm4", "exaone4", "exaone-moe", "bailingmoe2"}


def why_mtp_cannot_run(target: Model) -> str | None:
    if target.architecture in _WITHOUT_MTP_GRAPH:
        return f"llama.cpp cannot run the MTP head of a {target.architecture} model"
    return None


def why_not_a_draft_model(target: Model, draft: Model, *, any_size: bool) -> str | None:
    if not draft.header.shapes:
        return "it holds no weights"
    if not draft.header.tokens:
        return "it has no vocabulary, so it does not write text"
    if not any_size and draft.parameters >= target.parameters:
        return "it is another model, and not smaller than this one"
    if difference := _tokenizer_difference(target, draft) or _token_difference(target, draft):
        return f"its vocabulary is not compatible: {difference}"
    if draft.is_stripped and not any_size:
        return "its MTP head is stripped, and some builds cannot load such a file"
    if any(name.startswith("v.blk.") for name in draft.header.shapes):
        return "it has a vision tower inside, as Ollama packs it, which llama.cpp does not load"
    return None


def why_head_does_not_fit(target: Model, head: Model) -> str | None:
    if head.head_type == MTP:
        kind, misfit = "an MTP head", _mtp_misfit(target, head)
    elif head.head_type == EAGLE3:
        kind, misfit = "an EAGLE-3 head", _layer_misfit(target, head, "target_hidden_size")
    else:
        kind, misfit = "a DFlash head", _layer_misfit(target, head, "embedding_length")
    if not misfit and head.header.tokens:
        misfit = _token_difference(target, head)
    return misfit and f"it is {kind} that does not fit the model: {misfit}"


def _mtp_misfit(target: Model, head: Model) -> str | None:
    is_assistant = head.architecture.endswith("-assistant")
    if (family := head.architecture.removesuffix("-assistant")) != target.architecture:
        return f"it is for {family}, not {target.architecture}"
    if is_assistant:
        return _width_misfit(target, head.number("embedding_length_out"))
    if head.trunk_blocks != target.trunk_blocks:
        return f"it follows {head.trunk_blocks} blocks, and the model has {target.trunk_blocks}"
    return _width_misfit(target, head.number("embedding_length")) or why_mtp_cannot_run(target)


def _layer_misfit(target: Model, head: Model, width_key: str) -> str | None:
    """EAGLE-3 and DFlash read the hidden state that enters some of the target's blocks."""
    layers = head.header.arrays.get(f"{head.architecture}.target_layers", ())
    if not layers or (head.head_type == EAGLE3 and len(layers) != _EAGLE3_LAYERS):
        return "its header does not name the layers that it reads as llama.cpp expects"
    if max(layers) > target.trunk_blocks:
        return f"it reads layer {max(layers)}, and the model has {target.trunk_blocks}"
    return _width_misfit(target, head.number("target_hidden_size") or head.number(width_key))


def _width_misfit(target: Model, width: int) -> str | None:
    ours = target.number("embedding_length")
    return None if width == ours else f"it expects a width of {width}, and the model's is {ours}"


def _tokenizer_difference(target: Model, draft: Model) -> str | None:
    def both(key: str) -> list[object]:
        return [model.header.metadata.get(f"tokenizer.ggml.{key}") for model in (target, draft)]

    if len(set(both("model"))) > 1:
        return "the tokenizers are of different types"
    for token in ("bos", "eos"):
        added = both(f"add_{token}_token")
        if set(added) == {True, False} or (all(added) and len(set(both(f"{token}_token_id"))) > 1):
            return f"the {token.upper()} tokens differ"
    return None


def _token_difference(target: Model, draft: Model) -> str | None:
    ours, theirs = target.header.tokens, draft.header.tokens
    if abs(len(ours) - len(theirs)) > _MAX_VOCABULARY_GAP:
        return f"it has {len(theirs)} tokens, against the model's {len(ours)}"
    index = ours.first_difference(theirs, _FIRST_COMPARED_TOKEN)
    return None if index is None else f"token {index} differs"
