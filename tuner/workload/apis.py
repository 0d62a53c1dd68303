"""Turns the bodies of Anthropic's Messages, OpenAI's Responses and Ollama's API into chats.

llama-server does the same before it serves the first two, so the model sees the same prompt. Its
chat endpoint is the one that reports timings on every build.
"""

import re
from collections.abc import Iterator

from tuner.workload.chats import Json, call, image, role_of, say
from tuner.workload.fields import Fields, Unusable

_KEPT = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "chat_template_kwargs"),
    *("category", "model"),
)
_ANTHROPIC_KEYS = ("stop_sequences", "anthropic_version")
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "image", "thinking", "redacted_thinking")
# Claude Code changes this stamp with every request. llama-server blanks it, to keep its cache.
_STAMP = re.compile(r"\A(x-anthropic-billing-header:.*?cch=).{5};", re.DOTALL)
# llama-server passes on every other key of a Responses body.
_OF_RESPONSES = (
    *("input", "instructions", "max_output_tokens", "reasoning", "tool_choice", "text", "include"),
    *("store", "truncation", "prompt_cache_key", "client_metadata", "service_tier", "output"),
)
# These Ollama options say how to load the model, which llama-server's command does instead.
_OLLAMA_LOADING = ("num_ctx", "num_batch", "num_gpu", "main_gpu", "num_thread", "use_mmap")
_OLLAMA_NAMES = {"num_predict": "max_tokens", "num_keep": "n_keep"}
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
    chat["system"] = "".join(_STAMP.sub(r"\1fffff;", p.text("text")) for p in body.parts("system"))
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
                result = _tool_result(block.parts("content"))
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
    chat = body.without(*_OF_RESPONSES)
    chat["reasoning_effort"] = body.child("reasoning").get("effort", chat.get("reasoning_effort"))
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
        result = _tool_result(item.parts("output"))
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


def is_ollama(body: Fields) -> bool:
    settings = body.get("options")
    names = (*_KEPT, *_OLLAMA_LOADING, *_OLLAMA_NAMES, "stop", "repeat_penalty")
    has_options = isinstance(settings, dict) and any(name in settings for name in names)
    is_request = bool(body.only("messages", "prompt"))
    return is_request and (has_options or bool(body.only("think", "keep_alive")))


def ollama(body: Fields) -> Json:
    chat = body.without("options", "think", "format", "keep_alive", "images", "context", "prompt")
    settings = body.child("options").without(*_OLLAMA_LOADING)
    chat |= {_OLLAMA_NAMES.get(name, name): value for name, value in settings.items()}
    if "think" in body:
        effort = {"reasoning_effort": body["think"]} if isinstance(body["think"], str) else {}
        chat["chat_template_kwargs"] = {"enable_thinking": bool(body["think"])} | effort
    if form := body.get("format"):
        schema = {"schema": form} if isinstance(form, dict) else {}
        chat["response_format"] = {"type": "json_object"} | schema
    if "messages" not in body and not body.get("images"):
        return chat | {"prompt": body.text("prompt")}
    asked = Fields(say("user", body.text("prompt")) | body.only("images"))
    return chat | {"messages": list(map(_ollama_turn, body.children("messages") or [asked]))}


def _ollama_turn(message: Fields) -> Json:
    images = [image(f"data:image/png;base64,{data}") for data in message.array("images")]
    renamed = {
        "content": [*message.parts("content"), *images],
        "reasoning_content": message.get("thinking", message.get("reasoning_content")),
        "name": message.get("tool_name", message.get("name")),
    }
    return message.without("images") | renamed


def _tool_result(parts: list[Fields]) -> Json:
    kinds = [part.word("type") for part in parts]
    if not any(kind.endswith("image") for kind in kinds):
        return say("tool", _text_of(parts))
    shown = [p for p, kind in zip(parts, kinds, strict=True) if kind.endswith(("text", "image"))]
    return say("tool", [_anthropic_image(p.child("source")) if "source" in p else p for p in shown])


def _text_of(parts: list[Fields]) -> str:
    return "".join(part.text("text") for part in parts)
