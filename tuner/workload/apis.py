"""Turns Anthropic Messages and OpenAI Responses bodies into chats.

llama-server does the same before it serves them, so the model sees the same prompt. Its chat
endpoint is the one that reports timings on every build.
"""

from collections.abc import Iterator

from tuner.workload.chats import Json, call, image, role_of, say
from tuner.workload.fields import Fields, Unusable

_KEPT = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "chat_template_kwargs"),
    *("category", "model"),
)
_ANTHROPIC_KEYS = ("stop_sequences", "anthropic_version")
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "image", "thinking", "redacted_thinking")
_TOOL_CHOICES = {"auto": "auto", "none": "none", "any": "required", "tool": "required"}


def is_anthropic(body: Fields) -> bool:
    if "messages" not in body:
        return False
    blocks = (
        block.word("type")
        for message in body.children("messages")
        if isinstance(message.get("content"), list)
        for block in message.parts("content")
    )
    return (
        isinstance(body.get("system"), list)
        or bool(body.only(*_ANTHROPIC_KEYS))
        or any("input_schema" in tool for tool in body.children("tools"))
        or any(kind in _ANTHROPIC_BLOCKS for kind in blocks)
    )


def anthropic(body: Fields) -> Json:
    chat = body.only("max_tokens", "tools", *_KEPT)
    chat["system"] = _text_of(body.parts("system"))
    chat["messages"] = [new for old in body.children("messages") for new in _anthropic_turn(old)]
    if "stop_sequences" in body:
        chat["stop"] = body["stop_sequences"]
    if isinstance(body.get("tool_choice"), str):
        chat["tool_choice"] = body["tool_choice"]
    elif choice := _TOOL_CHOICES.get(body.child("tool_choice").word("type")):
        chat["tool_choice"] = choice
    if "budget_tokens" in (thinking := body.child("thinking")):
        chat["thinking_budget_tokens"] = thinking["budget_tokens"]
    return chat


def _anthropic_turn(message: Fields) -> Iterator[Json]:
    content: list[Json] = []
    calls: list[Json] = [*message.children("tool_calls")]
    results, thinking = [], message.text("reasoning_content")
    for block in message.parts("content"):
        match block.word("type"):
            case "text" | "image_url" | "input_audio":
                content.append(block)
            case "image":
                content.append(_anthropic_image(block.child("source")))
            case "thinking":
                thinking += block.text("thinking")
            case "tool_use":
                calls.append(call(block.get("id"), block.text("name"), block.get("input", {})))
            case "tool_result":
                result = say("tool", _text_of(block.parts("content")))
                results.append(result | {"tool_call_id": block.text("tool_use_id")})
    if content or calls or thinking:
        more = {"tool_calls": calls, "reasoning_content": thinking or None}
        yield say(role_of(message), content) | message.only("name", "tool_call_id") | more
    yield from results


def _anthropic_image(source: Fields) -> Json:
    if "data" not in source:
        return image(source.text("url"))
    return image(f"data:{source.text('media_type')};base64,{source.text('data')}")


def is_responses(body: Fields) -> bool:
    marks = body.only("instructions", "max_output_tokens", "previous_response_id", "tools")
    has_options = any(isinstance(body.get(key), dict) for key in ("text", "reasoning"))
    return "input" in body and (isinstance(body["input"], list) or bool(marks) or has_options)


def responses(body: Fields) -> Json:
    if body.get("previous_response_id"):
        raise Unusable("its earlier turns are not in it, but named by `previous_response_id`")
    chat = body.only("parallel_tool_calls", *_KEPT)
    chat["system"] = body.text("instructions")
    chat["max_tokens"] = body.get("max_output_tokens")
    chat["tools"] = [tool for tool in body.children("tools") if tool.word("type") == "function"]
    if isinstance(body.get("tool_choice"), str):
        chat["tool_choice"] = body["tool_choice"]
    if isinstance(body.get("input"), str):
        return chat | {"messages": [say("user", body["input"])]}
    messages: list[Json] = []
    for item in body.children("input"):
        _add_item(messages, item)
    return chat | {"messages": messages}


def _add_item(messages: list[Json], item: Fields) -> None:
    kind = item.word("type") or "message"
    if kind == "function_call_output":
        result = say("tool", _text_of(item.parts("output")))
        messages.append(result | {"tool_call_id": item.text("call_id")})
        return
    if kind == "message" and role_of(item) != "assistant":
        messages.append(say(role_of(item), item.get("content")))
        return
    if kind not in ("message", "function_call", "reasoning"):
        raise Unusable(f"llama-server takes no input of type `{kind[:40]}`")
    # Thinking, text and calls are items of their own here, but one message in a chat.
    if not messages or messages[-1]["role"] != "assistant":
        messages.append(say("assistant", []) | {"tool_calls": []})
    answer = messages[-1]
    if kind == "message":
        answer["content"] += item.parts("content")
    elif kind == "reasoning":
        answer["reasoning_content"] = _text_of(item.parts("content")) or None
    else:
        arguments = item.get("arguments", {})
        answer["tool_calls"].append(call(item.get("call_id"), item.text("name"), arguments))


def _text_of(parts: list[Fields]) -> str:
    return "".join(part.text("text") for part in parts)
