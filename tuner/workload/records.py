"""Checks and normalises a record, which is one item of a workload file.

The same request then reads the same from a file of any format.
"""

import json
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, field_validator

from tuner.core.command import Route
from tuner.core.files import first_problem
from tuner.core.request import Request
from tuner.workload import chats
from tuner.workload.chats import Json
from tuner.workload.fields import Fields, Malformed, Unusable
from tuner.workload.shapes import AFTER_PROMPT, BEFORE_PROMPT, LENGTH_KEYS, to_own_form

DEFAULT_MAX_TOKENS = 256
# These label a record, pick a transport or trim the reply, so they are no part of the request.
_UNSENT_KEYS = (
    *("id", "model", "user", "metadata", "api_key", "id_slot"),
    *("stream", "stream_options", "response_fields", "has_later_turns", "is_recorded", "log_lacks"),
)
# Forced text loops and flatters drafters; several choices would be several requests; a time
# limit gives a faster config more to do. Each is here with its harmless value.
_DISTORTING_KEYS = {"ignore_eos": False, "n": 1, "n_cmpl": 1, "t_max_predict_ms": 0}
_INFILL_KEYS = ("input_prefix", "input_suffix", "prompt")
_PROMPT_KEYS = ("messages", "tools", "system", "input_extra", *_INFILL_KEYS)
_LIKE_A_PROMPT = (*BEFORE_PROMPT, *AFTER_PROMPT, "text", "content")  # the last two may be a reply
_MOST_TURNS = 50  # of a chat in a data set; each holds all those before it
_BYTES_PER_TOKEN, _TEMPLATE_TOKENS, _MEDIA_TOKENS = 3, 64, 1024
_GROUPED_DIGITS = re.compile(r"\d{1,3}[.,]\d{3}")


class _Settings(BaseModel):
    """A request's settings. Unknown keys are taken for sampling settings, and go to the server."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    raw: bool = False
    category: str | None = Field(None, coerce_numbers_to_str=True, max_length=200)
    max_tokens: int | None = Field(None, validation_alias=AliasChoices(*LENGTH_KEYS), lt=2**31)
    temperature: float | None = None
    top_p: float | None = None
    min_p: float | None = None
    top_k: int | None = None
    seed: int | None = None

    @field_validator("max_tokens", mode="before")
    @classmethod
    def _is_unambiguous(cls, tokens: Any) -> Any:
        if isinstance(tokens, str) and _GROUPED_DIGITS.fullmatch(tokens):
            raise ValueError(f"{tokens} can be read in two ways; write it with digits only")
        return tokens

    @field_validator("max_tokens")
    @classmethod
    def _unlimited_is_unset(cls, tokens: int) -> int | None:
        if tokens == 0:
            raise ValueError("should be at least 1")
        return tokens if tokens > 0 else None


@dataclass(frozen=True)
class Record:
    prompt: dict[str, Any]  # `messages` and `tools`, a raw `prompt`, or an infill's keys
    settings: dict[str, Any]
    category: str | None
    left_out: tuple[str, ...]  # keys that would distort timings
    unread: tuple[str, ...]  # keys whose text looks like a part of the prompt, but is not in it
    has_later_turns: bool
    model: str | None  # the model that the request asks for
    is_recorded: bool  # it was captured on its way to a server
    is_transcript: bool  # a whole chat with its answers, and not one request
    log_lacks: tuple[str, ...] | None  # what its log lacks; None if not from a log or an export

    def turn_ends(self, *, is_alone: bool) -> list[int]:
        """The number of messages in each request that this record gives.

        As a rule there is one request, for a chat's last turn. But an agent's session ends with a
        turn unlike the rest, and a workload of one chat (`is_alone`) would have only one request.
        Those give a request for each answer, up to 50; a chat from a log does so with no limit.
        """
        messages, is_log = self.prompt.get("messages", []), self.log_lacks is not None
        is_session = self.is_transcript and (is_alone or any("tool_calls" in m for m in messages))
        if not (is_log or is_session):
            return [len(messages)]
        roles = [message["role"] for message in messages]
        ends = [
            end
            for end, role in enumerate(roles)
            if end and role == "assistant" and roles[end - 1] in ("user", "tool")
        ] + [len(roles)]
        most = len(ends) if is_log else min(len(ends), _MOST_TURNS)
        return [ends[int(n * (len(ends) / most))] for n in range(most)]

    def up_to(self, end: int) -> "Record":
        messages = self.prompt.get("messages", [])
        return replace(self, prompt=self.prompt | {"messages": messages[:end]}) if end else self

    def encode(self) -> tuple[bytes, bytes]:
        """The prompt, and the settings and category, as bytes that are the same from any file."""
        return canonical(self.prompt), canonical([self.settings, self.category])

    def request(self, place: str, has_chat_template: bool) -> Request:
        prompt = self.prompt
        if not has_chat_template and _is_one_question(prompt):
            prompt = {"prompt": "\n\n".join(each["content"] for each in prompt["messages"])}
        return Request(
            place, {**prompt, "max_tokens": DEFAULT_MAX_TOKENS, **self.settings}, self.category
        )


def estimated_tokens(request: Request) -> int:
    """Guess the tokens in a request's prompt from its bytes. The guess is usually too high."""
    calls = [each.get("tool_calls", "") for each in request.body.get("messages", ())]
    thoughts = [each.get("reasoning_content") for each in request.body.get("messages", ())]
    others = [each for each in (request.body.get("tools"), *calls, *thoughts) if each]
    size_bytes = len(request.text.encode()) + sum(len(json.dumps(each)) for each in others)
    return size_bytes // _BYTES_PER_TOKEN + _TEMPLATE_TOKENS + _MEDIA_TOKENS * len(request.media)


def canonical(value: Any) -> bytes:
    try:
        return json.dumps(value, sort_keys=True, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        raise Unusable("its text holds half of a character, which llama-server refuses") from error


def read_record(value: Any, route: Route | None = None) -> Record:
    """Turn a raw value into a Record, applying any llama-swap filters that `route` has.

    Raises Unusable for a record to leave out, and ValueError or NoPrompt for a faulty one.
    """
    if isinstance(value, Unusable):
        raise value
    fields = Fields(to_own_form(value))
    if route and route.filters:
        fields = Fields(apply_filters(fields, route))
    rest = fields.without(*_UNSENT_KEYS, *_PROMPT_KEYS)
    left_out = [key for key, usual in _DISTORTING_KEYS.items() if rest.pop(key, usual) != usual]
    # Older builds obey these, which would override the drafter on trial.
    left_out += [key for key in rest if key.partition(".")[0] == "speculative"]
    try:
        settings = _Settings.model_validate(rest)
    except ValidationError as error:
        raise Malformed(first_problem(error)) from error
    unsent = {"raw", "category", *left_out, *LENGTH_KEYS} - {"max_tokens"}
    prompt = _prompt(fields, is_raw=settings.raw)
    request = Request("", prompt)
    if not (text := request.text).strip() and not request.media:
        raise Unusable("it has no prompt")
    beside = fields.only(*_LIKE_A_PROMPT).items()
    return Record(
        prompt=prompt,
        settings=settings.model_dump(exclude_none=True, exclude=unsent),
        category=unicodedata.normalize("NFKC", settings.category or "").strip().lower() or None,
        left_out=tuple(left_out),
        unread=tuple(k for k, each in beside if isinstance(each, str) and each.strip() not in text),
        has_later_turns=fields.get("has_later_turns") is True,
        model=model if isinstance(model := fields.get("model"), str) else None,
        is_recorded=fields.get("is_recorded") is True,
        is_transcript=isinstance(value, list) or _ends_with_an_answer(fields),
        log_lacks=tuple(map(str, fields.array("log_lacks"))) if "log_lacks" in fields else None,
    )


def _prompt(fields: Fields, *, is_raw: bool) -> dict[str, Any]:
    if "input_prefix" in fields:
        extra = [
            {"filename": chunk.text("filename") or "tmp", "text": chunk.text("text")}
            for chunk in fields.children("input_extra")
        ]
        sides = {key: fields.text(key) for key in _INFILL_KEYS}
        return sides | ({"input_extra": extra} if extra else {})
    system = fields.text("system")
    if "messages" in fields:
        messages = [chats.message(each) for each in fields.children("messages")]
    elif is_raw:
        return {"prompt": "\n\n".join(filter(None, (system, fields.text("prompt"))))}
    else:
        messages = [chats.say("user", fields.text("prompt"))]
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()  # a logged answer; the model is to write it again
    if system and messages and messages[0] != chats.say("system", system):
        messages.insert(0, chats.say("system", system))
    tools = [chats.tool(each) for each in fields.children("tools")]
    return {"messages": messages} | ({"tools": tools} if tools else {})


def _ends_with_an_answer(fields: Fields) -> bool:
    """Whether a chat ends with the assistant's answer.

    A recorded request never does: there, a last assistant message is the start of the reply.
    """
    last = fields.array("messages")[-1:] if "is_recorded" not in fields else []
    return any(chats.role_of(Fields(message)) == "assistant" for message in last)


def _is_one_question(prompt: dict[str, Any]) -> bool:
    messages = prompt.get("messages", [])
    return (
        "tools" not in prompt
        and [each["role"] for each in messages] in (["user"], ["system", "user"])
        and all(isinstance(each["content"], str) for each in messages)
    )


def apply_filters(body: Json, route: Route) -> Json:
    """Change a request's body as the llama-swap filters in `route` would.

    A request that asks for none of the model's names is taken to ask for the first.
    """
    filters = route.filters
    by_name = filters.get("setParamsByID", {})
    asked = body["model"] if body.get("model") in route.names else next(iter(route.names), "")
    for path in filters.get("stripParams", "").split(","):
        body = _with(body, path.strip().split("."), None)
    for values in (filters.get("setParams", {}), by_name.get(asked, {})):
        for path, value in sorted(values.items()):
            body = _with(body, path.split("."), value)
    return body


def _with(body: Mapping[str, Any], path: list[str], value: Any) -> Json:
    """A copy with `value` at the end of a dotted path. None removes what is there."""
    key, *deeper = path
    if key == "model" or (deeper and value is None and not isinstance(body.get(key), dict)):
        return dict(body)
    if deeper:
        value = _with(body[key] if isinstance(body.get(key), dict) else {}, deeper, value)
    rest = {name: each for name, each in body.items() if name != key}
    return rest if value is None else rest | {key: value}
