"""Tells another quant of a model from a different model of the same shape."""

import re

from tuner.models.model import Model

# Tensors that only some converters write: a copy of tied embeddings, RoPE tables and scales.
_OPTIONAL_TENSOR = re.compile(r"output\.weight|rope_\w+\.weight|.*\.(input_)?scale")
_BLOCK = re.compile(r"blk\.([0-9]+)\.")
# Words in a model's name that give its size or format, and so do not tell fine-tunes apart.
_NEUTRAL_WORD = re.compile(r"gguf|hf|mtp|unquantized|(bf|fp?)(16|32)|(\d+x)?a?[\d.]+[mbt]")


def has_same_shape(target: Model, other: Model) -> bool:
    """Whether two models have the same architecture and tensor shapes.

    An MTP head is ignored, since one quant may have lost the head that another kept.
    """
    return target.architecture == other.architecture and _trunk(target) == _trunk(other)


def why_not_a_quant(target: Model, other: Model, *, has_own_template: bool = False) -> str | None:
    """Why `other`, which has the target's shape, is not a quant of it; None if it is one.

    With `has_own_template`, the command sets a chat template, so those in the files may differ.
    """
    ours, theirs = target.header, other.header
    if _name_words(target) != _name_words(other):
        return (
            f"it is a different fine-tune: its header says {_name(other) or 'nothing'}, "
            f"and the model's says {_name(target) or 'nothing'}"
        )
    if any(theirs.norms.get(name, sample) != sample for name, sample in ours.norms.items()):
        return "it is a different fine-tune: weights that quantising leaves alone differ"
    if ours.tokens != theirs.tokens:
        return "it has the model's shape, but another vocabulary"
    if not has_own_template and _chat_templates(target) != _chat_templates(other):
        problem = "has another" if other.has_chat_template else "lacks its"
        return (
            f"it is a quant of the model, but {problem} chat template; --chat-template-file "
            "would give both the same"
        )
    if (tokens := other.number("context_length")) < target.number("context_length"):
        return f"it is a quant of the model, but for a shorter context ({tokens} tokens)"
    return None


def _chat_templates(model: Model) -> dict[str, object]:
    """All of the model's chat templates, since it may have a second one for requests with tools."""
    metadata = model.header.metadata
    return {key: metadata[key] for key in metadata if key.startswith("tokenizer.chat_template")}


def _trunk(model: Model) -> dict[str, tuple[int, ...]]:
    has_head = bool(model.number("nextn_predict_layers"))

    def is_in_head(name: str) -> bool:
        block = _BLOCK.match(name)
        return has_head and block is not None and int(block[1]) >= model.trunk_blocks

    return {
        name: tuple(size for size in shape if size != 1)  # llama-quantize drops trailing ones
        for name, shape in model.header.shapes.items()
        if not _OPTIONAL_TENSOR.fullmatch(name) and not is_in_head(name)
    }


def _name(model: Model) -> str:
    metadata = model.header.metadata
    base = "basename" if "general.basename" in metadata else "name"
    keys = (base, "size_label", "finetune", "version")
    return " ".join(str(part)[:100] for key in keys if (part := metadata.get(f"general.{key}")))


def _name_words(model: Model) -> set[str]:
    """The words that identify the model, as a set.

    Publishers split one name between the header's keys in different ways.
    """
    words = re.findall(r"(?:[^\W_]|\.)+", _name(model).casefold())
    telling = " ".join(word for word in words if not _NEUTRAL_WORD.fullmatch(word))
    return set(re.findall(r"[^\W\d]+|\d+(?:\.\d+)*", telling))
