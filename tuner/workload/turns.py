"""Reads a logged message by its structure, whichever agent or app wrote it.

All logs hold the same things under different keys: a speaker, text, thinking, tool calls and their
results. Those keys are listed here, so no program needs a reader of its own. Each message is split
into *pieces*, small messages in OpenAI's form, which `join` merges into a chat.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tuner.workload.chats import ROLES, Json, call, say
from tuner.workload.fields import tidy_key

_SPEAKER = ("role", "sender", "author", "from", "speaker", "source", "info")
_CONTENT = ("content", "parts", "text", "value", "message", "system_prompt", "extracted_content")
_THINKING = ("reasoning_content", "reasoning", "thinking", "reasoning_text")
_CALLS = ("tool_calls", "tool_requests", "function_call", "function_calls")
_NAME = ("name", "tool_name", "function_name", "tool")
_ARGUMENTS = ("arguments", "input", "args", "parameters", "action")
_CALL_ID = ("tool_call_id", "tool_use_id", "call_id", "source_call_id", "tool_call_ids")
_OUTPUT = ("output", "result", "response", "content")
_STANDING = ("user_profile", "user_instructions")  # custom instructions
_SPEAKERS = ("user", "assistant", "tool", "system")
UNREAD = "unread"  # the type of a part that stands for a file, a link to an image or a sound


def loosely(value: Any) -> Json:
    """Return a JSON object with its keys in snake case and no nulls, or {} for any other value."""
    pairs = value.items() if isinstance(value, dict) else ()
    return {tidy_key(key): each for key, each in pairs if each is not None}


def first(fields: Json, keys: tuple[str, ...]) -> Any:
    """The first value under one of `keys` that is not empty, or None."""
    return next(filter(None, map(fields.get, keys)), None)


def speaker_of(fields: Json) -> str | None:
    for named in map(fields.get, _SPEAKER):
        named = named.get("role") if isinstance(named, dict) else named
        if isinstance(named, str) and (role := _role(named)) in _SPEAKERS:
            return role
    role = _role(str(fields.get("type")).removesuffix(".message"))
    return role if role in _SPEAKERS[:3] else None  # an event of the type `system` is a notice


def _role(name: str) -> str:
    name = tidy_key(name)
    return "system" if name == "developer" else ROLES.get(name, name)


def is_message(fields: Json) -> bool:
    """Whether an item of a log is a message.

    Some logs have a call, a result or thinking as an item of its own, with no speaker; those count
    too.
    """
    if speaker_of(fields):
        return any(key in fields for key in (*_CONTENT, *_CALLS))
    return (
        _is_thinking(fields)
        or _is_a_users_command(fields)
        or bool(first(fields, _CALL_ID) and _piece(fields))
    )


def is_chat(value: Any) -> bool:
    """Whether `value` is a list that holds mostly messages."""
    if not isinstance(value, list):
        return False
    items = [loosely(each) for each in value[:50]]
    return 2 * sum(map(is_message, items)) > len(items) and any(map(speaker_of, items))


def pieces_of(fields: Json) -> Iterator[Json]:
    """Split a logged message into OpenAI messages, each with one part, call or result."""
    role = speaker_of(fields)
    if _is_a_users_command(fields):
        yield say("user", _parts(f"Ran `{fields['command']}`\n{_text(fields['output'])}"))
        return
    if role is None:
        yield from _piece(fields)
        return
    if standing := [v for k, v in loosely(fields.get("content")).items() if k in _STANDING]:
        yield say("system", _parts("\n".join(map(str, standing))))
        return
    if role == "assistant" and isinstance(tool := fields.get("recipient"), str) and tool != "all":
        made = call(None, tool, _as_object(_text(_content(fields))))
        yield say("assistant", []) | {"tool_calls": [made]}
        return
    if role == "tool":
        yield _result(first(fields, _CALL_ID), first(fields, (*_CONTENT, *_OUTPUT)))
        return
    if isinstance(thinking := first(fields, _THINKING), str):
        yield _thought(thinking)
    attached = [each for each in _listed(fields.get("attachments")) if isinstance(each, dict)]
    for part in (*attached, *_listed(_content(fields))):
        yield from _piece(loosely(part)) or [say(role, _parts(part))]
    observed = loosely(fields.get("observation")).get("results")
    for each in map(loosely, (*_listed(first(fields, _CALLS)), *_listed(observed))):
        yield from _piece(each) or [say("user", _parts(each))]


def _is_a_users_command(fields: Json) -> bool:
    """Whether the item is a shell command that the user ran, whose output the agent is shown."""
    return not speaker_of(fields) and {"role", "command", "output"} <= fields.keys()


def _content(fields: Json) -> Any:
    content = first(fields, _CONTENT)
    if isinstance(content, dict) and "parts" in content:
        return content["parts"]
    return content


def _piece(part: Json) -> list[Json]:
    """The pieces for a part that holds thinking, a tool call or a result; [] for any other part."""
    if _is_thinking(part):
        return [_thought(_text(first(part, (*_THINKING, *_CONTENT, "summary"))))]
    if answer := loosely(part.get("function_response")):
        return [_result(answer.get("id"), answer.get("response"))]
    part = part | loosely(first(part, ("function", "function_call", "state")))
    name, identifier = first(part, _NAME), first(part, (*_CALL_ID, "id"))
    kind = str(part.get("type"))
    pieces, arguments = [], [part[key] for key in _ARGUMENTS if key in part]
    name = name or (kind.removesuffix("_call") if kind.endswith("_call") else None)
    if isinstance(name, str) and arguments:
        made = call(identifier, name, _as_object(arguments[0]))
        pieces.append(say("assistant", []) | {"tool_calls": [made]})
    is_answer = pieces or first(part, _CALL_ID) or kind.endswith("result")
    if is_answer and (kind == "tool_result" or any(key in part for key in _OUTPUT)):
        pieces.append(_result(identifier, first(part, _OUTPUT)))
    return pieces


def _as_object(arguments: Any) -> Any:
    """Wrap a call's arguments as {"input": ...} unless they are a JSON object already.

    Chat templates want an object, and some tools take free text, such as a patch.
    """
    with suppress(ValueError, RecursionError):
        if isinstance(json.loads(arguments) if isinstance(arguments, str) else arguments, dict):
            return arguments
    return {"input": arguments}


def _is_thinking(part: Json) -> bool:
    kind = str(part.get("type") or part.get("content_type"))
    return part.get("thought") is True or kind in (*_THINKING, "redacted_thinking", "thoughts")


def _thought(text: str) -> Json:
    return say("assistant", []) | {"reasoning_content": text}


def _result(identifier: Any, output: Any) -> Json:
    identifier = next(iter(_listed(identifier)), None)
    parts = [part for each in _listed(output) for part in _parts(each, is_output=True)]
    return say("tool", parts) | ({"tool_call_id": str(identifier)} if identifier else {})


def _parts(value: Any, *, is_output: bool = False) -> list[Json]:
    """Turn a logged value into OpenAI content parts: text, an image, or an UNREAD stand-in.

    A tool's output (`is_output`) may be any JSON, which the model reads as text.
    """
    part = loosely(value)
    held = loosely(first(part, ("source", "inline_data", "image_url"))) or part
    url, data = first(held, ("url", "image_url")), held.get("data")
    media = first(held, ("media_type", "mime_type"))
    url = f"data:{media};base64,{data}" if data and media else url
    if isinstance(url, str) and url.startswith("data:image/"):
        return [{"type": "image_url", "image_url": {"url": url}}]
    text = value if isinstance(value, str) else first(part, (*_CONTENT, "output"))
    if isinstance(text, str):
        return [{"type": "text", "text": text}]
    if data or url or "asset_pointer" in part:
        return [{"type": UNREAD}]
    is_data = is_output and part.get("type") != "text"
    return [{"type": "text", "text": json.dumps(value, ensure_ascii=False)}] if is_data else []


def _text(value: Any) -> str:
    return "".join(part.get("text", "") for each in _listed(value) for part in _parts(each))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def join(pieces: Iterator[Json]) -> list[Json]:
    """Merge pieces into a chat that templates accept.

    It has at most one system message, which comes first, and neither the user nor the assistant
    speaks twice in a row. Logs repeat a call or a result in their notices, so each is kept once.
    Some servers number the calls of each reply anew, so an id that has its result may stand for
    another call.
    """
    messages: list[Json] = []
    results: dict[str, Json | None] = {}  # by the id of each call so far
    made: dict[str, Json] = {}

    def is_new(call: Json) -> bool:
        key = call.get("id", "")
        return key not in results or (results[key] is not None and made.get(key) != call)

    for piece in pieces:
        last, role = messages[-1] if messages else say("", []), piece["role"]
        if role == "system" and last["role"] not in ("", "system"):
            piece, role = piece | {"role": "user"}, "user"
        calls = [each for each in piece.get("tool_calls", ()) if is_new(each)]
        identifier = piece.get("tool_call_id")
        if role == "tool" and (earlier := results.get(identifier or "")):
            earlier["content"] = piece["content"]
        elif role == "tool" and (identifier in results or _awaits_a_result(messages)):
            messages.append(piece)
            results |= {identifier: piece} if identifier else {}
        elif piece["content"] or calls or piece.get("reasoning_content"):
            role = "user" if role == "tool" else role  # no call asked for it
            if role != last["role"]:
                messages.append(last := say(role, []))
            last["content"] += piece["content"]
            if thinking := piece.get("reasoning_content"):
                last["reasoning_content"] = last.get("reasoning_content", "") + thinking
            if calls:
                last.setdefault("tool_calls", []).extend(calls)
        made |= {each["id"]: each for each in calls if "id" in each}
        results |= {each["id"]: None for each in calls if "id" in each}
    return messages


def _awaits_a_result(messages: list[Json]) -> bool:
    asking = next((each for each in reversed(messages) if each["role"] != "tool"), {})
    return "tool_calls" in asking
