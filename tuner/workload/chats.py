"""Builds messages and tools in OpenAI's chat form, which every other format is turned into."""

import json
from typing import Any

from tuner.workload.fields import Fields, Malformed, Unusable

Json = dict[str, Any]

ROLES = {
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "model", "bot", "ai"), "assistant"),
    **dict.fromkeys(("agent", "gemini"), "assistant"),
    **dict.fromkeys(("function", "observation", "tool_result"), "tool"),
}
_THINKING_PARTS = ("reasoning", "thinking")
_TEXT_PARTS = ("text", "input_text", "output_text")


def role_of(fields: Fields, key: str = "role") -> str:
    if not (role := fields.word(key)):
        raise Malformed(f"a message has no `{key}`")
    if not (role.isascii() and role.isidentifier()):
        raise Malformed(f"{role[:40]!r} is not a role, such as `user` or `assistant`")
    return ROLES.get(role, role)


def say(role: str, content: Any) -> Json:
    return {"role": role, "content": content}


def message(fields: Fields) -> Json:
    role = role_of(fields)
    if "content" not in fields and role != "assistant":
        raise Malformed(f"a {role} message has no `content`")
    if fields.get("images"):
        raise Unusable("its images are not among its content parts")
    content = fields.get("content", "")
    kept = fields.only("name", "tool_call_id", "reasoning_content")
    if not isinstance(content, str):
        parts = fields.parts("content")
        thoughts = [each for each in parts if each.word("type") in _THINKING_PARTS]
        if thinking := "".join(t.text(key) for t in thoughts for key in ("text", "value")):
            kept["reasoning_content"] = thinking
        content = [_part(each) for each in parts if each not in thoughts]
        if len(content) == 1 and content[0]["type"] == "text":
            content = content[0]["text"]
    calls = [_tool_call(each) for each in fields.children("tool_calls")]
    if "function_call" in fields:
        calls.append(_tool_call(fields.child("function_call")))
    return say(role, content or "") | kept | ({"tool_calls": calls} if calls else {})


def _part(fields: Fields) -> Json:
    kind = fields.word("type")
    if kind in _TEXT_PARTS:
        return {"type": "text", "text": fields.text("text") or fields.text("value")}
    if kind in ("image_url", "input_image"):
        is_nested = isinstance(fields.get("image_url"), dict)
        url = fields.child("image_url").text("url") if is_nested else fields.text("image_url")
        return image(url or fields.text("value"))
    if kind == "input_audio":
        return {"type": kind, kind: dict(fields.child(kind))}
    if not kind:
        raise Malformed("a content part has no `type`")
    raise Unusable(f"llama-server takes no content of type `{kind[:40]}`")


def image(url: str) -> Json:
    if not url.startswith("data:"):
        raise Unusable("its image is a link or a path, not data; tuning fetches nothing")
    return {"type": "image_url", "image_url": {"url": url}}


def _tool_call(fields: Fields) -> Json:
    function = fields.child("function") if "function" in fields else fields
    return call(fields.get("id"), function.text("name"), function.get("arguments", {}))


def call(identifier: Any, name: str, arguments: Any) -> Json:
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))
    named = {"id": str(identifier)} if identifier else {}
    return {**named, "type": "function", "function": {"name": name, "arguments": arguments}}


def tool(fields: Fields) -> Json:
    """Write a tool in OpenAI's form, with the description and parameters that older builds need."""
    function = fields.child("function") if "function" in fields else fields
    if "name" not in function:
        return dict(fields)
    described = {
        "name": function.text("name"),
        "description": function.text("description"),
        "parameters": function.get("parameters", function.get("input_schema", {})),
    }
    return {"type": "function", "function": described}
