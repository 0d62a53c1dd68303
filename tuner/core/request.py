"""Requests, as they are sent to the server."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Request:
    """An OpenAI-style body with `max_tokens`, and either `messages` or a raw `prompt`."""

    id: str  # where it came from, such as "line 7"
    body: Mapping[str, Any]
    category: str | None = None

    @property
    def is_chat(self) -> bool:
        return "messages" in self.body

    @property
    def max_tokens(self) -> int:
        return int(self.body["max_tokens"])
