"""Requests, as they are sent to the server."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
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

    @property
    def earlier_turns(self) -> "Request | None":
        """A request that fills the prompt cache as this one's earlier turns would have."""
        messages = self.body.get("messages", [])
        answered = [index for index, each in enumerate(messages) if each["role"] == "assistant"]
        if not answered:
            return None
        history, latest = messages[: answered[-1] + 1], messages[answered[-1] + 1 :]
        blanked = [{**message, "content": "."} for message in latest]
        return Request(self.id, {**self.body, "messages": history + blanked, "max_tokens": 1})

    def cut_to(self, max_tokens: int) -> "Request":
        return replace(self, body={**self.body, "max_tokens": min(max_tokens, self.max_tokens)})
