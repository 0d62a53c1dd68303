"""Finds the chat in a trace or an export by its structure, and rewrites it as a record.

A record in spectune's *own form* has OpenAI's `messages` and `tools`. Its `log_lacks` lists what
the real requests may have had and the log does not.
"""

import json
from contextlib import suppress
from itertools import chain
from typing import Any

from tuner.workload.apps import branch_to
from tuner.workload.chats import Json, say
from tuner.workload.events import Log
from tuner.workload.turns import UNREAD, first, is_chat, is_message, join, loosely, pieces_of

SYSTEM_PROMPT, TOOLS, FILES = "system prompt", "tools", "files"  # what a log may lack
_SYSTEM = ("system", "system_prompt", "system_instruction", "instructions")
_TOOLS = ("tools", "functions", "function", "tool_definitions")
_MOST_DEPTH = 3
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
# Benchmarks write schemas in Python's words, which llama-server refuses.
_PYTHON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def find_chat(record: Json, depth: int = _MOST_DEPTH) -> Log | None:
    """Find the longest list or tree of messages in `record`, with its system prompt and tools."""
    found = []
    for value in record.values():
        if isinstance(value, list) and value and is_chat(value[0]):  # a question's turns
            value = value[0]
        if is_chat(value):
            found.append(Log([each for each in map(loosely, value) if is_message(each)]))
        elif isinstance(value, dict) and depth:
            inner = _tree(value, record) or find_chat(loosely(value), depth - 1)
            found += filter(None, [inner])
    if not found:
        return None
    log = max(found, key=lambda each: len(each.messages))
    beside = loosely(record.get("agent")) | record
    return Log(
        log.messages, log.system or first(beside, _SYSTEM), log.tools or first(beside, _TOOLS)
    )


def _tree(value: Json, record: Json) -> Log | None:
    """Read the current branch of a chat stored as nodes by id, each with `parent` and `message`."""
    if not all(isinstance(each, dict) for each in value.values()):
        return None
    nodes = {key: loosely(node) for key, node in value.items()}
    if not any("children" in node or "parent" in node for node in nodes.values()):
        return None
    branch = branch_to(nodes, record.get("current_node"), "parent")
    messages = [each for node in branch if is_message(each := loosely(node.get("message")))]
    return Log(messages) if messages else None


def own_form(log: Log) -> Json:
    system = pieces_of(say("system", log.system))
    own = chain.from_iterable(map(pieces_of, log.messages))
    messages = join(each for each in chain(system, own) if not _is_blank(each))
    lacks = set() if messages and messages[0]["role"] == "system" else {SYSTEM_PROMPT}
    for message in messages:
        parts = [part for part in message["content"] if part["type"] != UNREAD]
        lacks |= {FILES} if len(parts) < len(message["content"]) else set()
        is_text = all(part["type"] == "text" for part in parts)
        message["content"] = "\n".join(part["text"] for part in parts) if is_text else parts
    if not (tools := _tools(log.tools)) and (tools := _tools_from_calls(messages)):
        lacks.add(TOOLS)
    # An agent that cuts a long output short may cut a character in half.
    text = json.dumps({"messages": messages, "tools": tools}, ensure_ascii=False)
    chat: Json = json.loads(text.encode(errors="replace"))
    return chat | {"log_lacks": sorted(lacks)}


def _is_blank(piece: Json) -> bool:
    return bool(piece["role"] != "tool" and piece["content"] == [{"type": "text", "text": ""}])


def _tools(given: Any) -> list[Any]:
    with suppress(ValueError, RecursionError):
        given = json.loads(given) if isinstance(given, str) else given
    listed = map(loosely, given if isinstance(given, list) else [given])
    groups = (each.get("function_declarations", [each]) for each in listed)
    tools = (tool for group in groups if isinstance(group, list) for tool in group)
    return [_as_schema(each) for each in tools if first(loosely(each), ("name", "function"))]


def _as_schema(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_schema, value))
    if not isinstance(value, dict):
        return value
    kind = value.get("type")
    typed = {"type": _PYTHON_TYPES.get(kind, kind.lower())} if isinstance(kind, str) else {}
    return {key: _as_schema(each) for key, each in value.items()} | typed


def _tools_from_calls(messages: list[Json]) -> list[Json]:
    """Make up tool definitions from a chat's tool calls.

    Without any, the model would answer in prose where the agent called a tool.
    """
    properties: dict[str, Json] = {}
    for call in (each["function"] for m in messages for each in m.get("tool_calls", ())):
        known = properties.setdefault(call["name"], {})
        for name, value in json.loads(call["arguments"]).items():
            known.setdefault(name, {"type": _TYPES.get(type(value), "object")})
    return [
        {"name": name, "parameters": {"type": "object", "properties": known}}
        for name, known in sorted(properties.items())
    ]
