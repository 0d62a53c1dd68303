"""What a model certainly cannot serve, as far as that is known before a launch."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tuner.core.request import Request

_INFILL_KEYS = ("tokenizer.ggml.fim_pre_token_id", "tokenizer.ggml.prefix_token_id")
# llama.cpp also knows these tokens by name. This matches more than it does; the server decides.
_INFILL_TOKEN = re.compile(rb"<.*(fim|prefix|PRE).*>")
_LONGEST_TOKEN = 128


@dataclass(frozen=True)
class Abilities:
    media: bool = True
    infill: bool = True
    context_tokens: int | None = None

    def why_not(self, request: Request) -> str | None:
        if request.is_infill:  # which the server trims to fit
            return None if self.infill else "it is an infill, and the model has no tokens for that"
        if not self.media and request.media:
            return "it has an image or sound, and the command has no projector (--mmproj)"
        if self.context_tokens and _surely_overflows(request.text, self.context_tokens):
            return f"its words do not fit the context of {self.context_tokens} tokens"
        return None


def has_infill_tokens(metadata: Mapping[str, Any], tokens: Iterable[bytes]) -> bool:
    return any(key in metadata for key in _INFILL_KEYS) or any(map(_INFILL_TOKEN.search, tokens))


def _surely_overflows(text: str, tokens: int) -> bool:
    """A word is at least one token."""
    if len(text) < tokens:
        return False
    return len(text) > tokens * _LONGEST_TOKEN or len(text.split(maxsplit=tokens)) > tokens
