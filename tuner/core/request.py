"""Requests, as they are sent to the server."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any


@dataclass(frozen=True)
class Request:
    """A body with `max_tokens`, and `messages`, a raw `prompt`, or the two sides of an infill."""

    id: str  # where it came from, such as "line 7"
    body: Mapping[str, Any]
    category: str | None = None
    group: str | None = None  # the same for near duplicates, and for the turns of one chat
    # Whether other requests have the same tools, and the same messages before the question.
    shares_prefix: bool = False
    # Whether this is a chat's first request. Any assistant messages in it are then scripted, and no
    # earlier request has left them in the prompt cache.
    opens_a_chat: bool = False
    weight: float = 1  # under 1 where the sample has more of its category than the workload has

    @property
    def family(self) -> str:
        """The request's group, or else its own id. Requests of one family count as one prompt."""
        return self.group or self.id

    @property
    def is_chat(self) -> bool:
        return "messages" in self.body

    @property
    def is_infill(self) -> bool:
        return "input_prefix" in self.body

    @property
    def max_tokens(self) -> int:
        return int(self.body["max_tokens"])

    @property
    def text(self) -> str:
        """The user's own text, without the template, tools or media."""
        if self.is_chat:
            return "\n".join(part["text"] for part in self._parts() if part["type"] == "text")
        extra = "".join(chunk["text"] for chunk in self.body.get("input_extra", ()))
        keys = ("input_prefix", "prompt", "input_suffix")
        return extra + "".join(str(self.body.get(key, "")) for key in keys)

    @property
    def has_code(self) -> bool:
        """Whether its last message has a block of code, which a reply is likely to copy."""
        last = self.body.get("messages", [])[-1:]
        return "```" in (Request(self.id, {"messages": last}) if last else self).text

    @property
    def media(self) -> list[Mapping[str, Any]]:
        """The parts that need a projector: images and sound."""
        return [part for part in self._parts() if part["type"] in ("image_url", "input_audio")]

    @property
    def earlier_turns(self) -> "Request | None":
        """A request that leaves in the prompt cache what the user's server would have there.

        That is a chat's previous request, or one with the same system prompt and tools, or with
        an editor's other files.
        """
        if self.body.get("cache_prompt") is False:
            return None
        if self.is_infill and self.body.get("input_extra"):
            return self._priming(input_prefix="", input_suffix="", prompt="")
        messages = self.body.get("messages", [])
        if self.opens_a_chat:
            messages = list(takewhile(lambda each: each["role"] != "assistant", messages))
        answered = [index for index, each in enumerate(messages) if each["role"] == "assistant"]
        if not answered and not (self.shares_prefix and messages):
            return None
        earlier = messages[: answered[-1]] if answered else []
        if earlier and earlier[-1]["role"] in ("user", "tool"):
            return self._priming(messages=earlier)
        known = answered[-1] + 1 if answered else -1
        blanked = [{**message, "content": "."} for message in messages[known:]]
        return self._priming(messages=messages[:known] + blanked)

    def with_reply_of(self, max_tokens: int) -> "Request":
        return replace(self, body={**self.body, "max_tokens": max_tokens})

    def cut_to(self, max_tokens: int) -> "Request":
        return self.with_reply_of(min(max_tokens, self.max_tokens))

    def _priming(self, **changes: Any) -> "Request":
        return Request(self.id, {**self.body, **changes, "max_tokens": 1})

    def _parts(self) -> Iterator[Mapping[str, Any]]:
        for message in self.body.get("messages", ()):
            content = message.get("content") or []
            yield from [{"type": "text", "text": content}] if isinstance(content, str) else content
