"""Recognises a record's format, or *shape*, by its content, and rewrites it in one form.

That is spectune's *own form*: OpenAI's `messages`, a `prompt` or the keys of an infill, with any
settings beside them.
"""

import base64
import re
from collections.abc import Callable
from typing import Any

from tuner.workload import apis, apps, logs, turns
from tuner.workload.chats import Json, call, role_of, say
from tuner.workload.events import Log
from tuner.workload.fields import Fields, Malformed, Unusable, embedded_json, tidy_key

LENGTH_KEYS = (
    *("max_tokens", "max_completion_tokens", "n_predict", "max_new_tokens"),
    *("output_tokens", "output_tokens_count"),
)
_TEXT_KEYS = ("context", "question", "input", "content", "conversation", "turn", "text")
# Texts that belong to the prompt when they stand beside one.
BEFORE_PROMPT = (
    "instruction",
    "context",
    "document",
    "documents",
    "passage",
    "passages",
    "article",
)
AFTER_PROMPT = ("input", "question")
_SYSTEM_KEYS = ("system", "system_prompt", "prefix")
# The settings that are read from a data set or a table, whose other keys are labels and answers.
_SETTINGS = (*LENGTH_KEYS, "temperature", "top_p", "top_k", "min_p", "seed", "category", "raw")
PROMPT_COLUMNS = ("prompt", "instruction", "messages", "input_prefix", *_TEXT_KEYS)
COLUMNS = (
    *(*PROMPT_COLUMNS, *_SYSTEM_KEYS, *_SETTINGS),
    *("tools", "input_suffix", "suffix", *BEFORE_PROMPT),
)

_PLACEHOLDER = "FULL BENCHMARK DATA SHOULD BE FETCHED"
_CONTROL_TOKEN = re.compile(r"<[|\uff5c][^\s<>]+[|\uff5c]>|<start_of_turn>|(<s>)? ?\[INST\]")


class NoPrompt(Exception):
    """A record is of no known shape, or is one of spectune's own with nothing in it."""


def to_own_form(value: Any) -> Json:
    if isinstance(value, Log):
        return logs.own_form(value)
    if isinstance(value, str | list):
        value = {"messages" if turns.is_chat(value) else "prompt": value}
    record = Fields(value)
    for matches, rewrite in _SHAPES:
        if matches(record):
            return rewrite(record)
    if record.only("chat_messages", "mapping"):
        raise Unusable("it has no prompt")
    if "input_length" in record:
        raise Malformed("it is a trace of lengths, and drafters cannot be tuned without text")
    raise NoPrompt


def is_templated(prompt: str) -> bool:
    """Whether a prompt starts with a control token, and so must not get the chat template again."""
    return bool(_CONTROL_TOKEN.match(prompt))


def reader_of(url: str) -> Callable[[Fields], Json] | None:
    """How a body sent to `url` is read; None if that endpoint generates no text."""
    path = url.partition("?")[0].rstrip("/")
    return next((read for ending, read in _ENDPOINTS.items() if path.endswith(ending)), None)


def _envelope(record: Fields) -> Json:
    body = record.child("body" if "body" in record else "params")
    if "url" not in record:
        return to_own_form(dict(body)) | record.only("category")
    if not (read := reader_of(record.text("url"))):
        raise Unusable("its endpoint generates no text")
    origin = body.only("model") | {"is_recorded": "custom_id" not in record}
    return read(body) | record.only("category") | origin


def _llama_swap(capture: Fields) -> Json:
    try:
        text = base64.b64decode(capture.text("req_body")).decode()
    except ValueError as error:
        raise Malformed("`req_body` is not text in base64") from error
    body = embedded_json(text or "{}", "req_body")
    return _envelope(Fields({"url": capture.get("req_path"), "body": body}))


def _chat(body: Fields) -> Json:
    messages = body.children("messages")
    if not messages and "prompt" not in body:
        raise NoPrompt
    if body.get("images"):
        raise Unusable("its images are not among its content parts")
    # Data sets often repeat the first question under `prompt`.
    if "prompt" in body and all(body["prompt"] != each.get("content") for each in messages):
        raise Malformed("it has both `prompt` and `messages`, and should have one")
    tools = body.array("tools") or body.array("functions")
    rest = body.without("prompt", "functions", "function_call", *_SYSTEM_KEYS)
    return rest | _system(body) | {"tools": tools}


def _anthropic(body: Fields) -> Json:
    """Read an Anthropic body, and any system prompt under another key too.

    Agents' logs mix Anthropic's tools with the system prompt and the turns of OpenAI's form.
    """
    chat = apis.anthropic(body)
    return chat | _system(Fields(body | {"system": chat["system"]}))


def _completion(body: Fields) -> Json:
    if body.get("suffix"):
        return _infill(body)
    prompt = body.get("prompt")
    if isinstance(prompt, list):
        if len(prompt) != 1 or not isinstance(prompt[0], str):
            raise Unusable("its prompt is a list, of tokens or of several prompts")
        prompt = prompt[0]
    return body.without("suffix") | {"prompt": prompt, "raw": True}


def _is_infill(record: Fields) -> bool:
    has_start = "prompt" in record or "prefix" in record
    return bool(record.only("input_prefix", "input_suffix")) or ("suffix" in record and has_start)


def _infill(record: Fields) -> Json:
    if "suffix" in record:
        start = record.text("prefix" if "prefix" in record else "prompt")
        sides = {"input_prefix": start, "input_suffix": record.text("suffix")}
        return record.only(*_SETTINGS, "stop") | sides
    if record.get("n_predict") == 0:
        raise Unusable("it asks for no reply, and only fills the cache")
    return record.without("messages") | {"input_prefix": record.text("input_prefix")}


def _sharegpt(record: Fields) -> Json:
    if record.get("images") or record.get("image"):
        raise Unusable("its images are not among its content parts")
    messages: list[Json] = []
    for turn in record.children("conversations" if "conversations" in record else "conversation"):
        if "role" in turn:
            messages.append(turn)
        elif role_of(turn, "from") == "function_call":
            asked = embedded_json(turn.text("value"), "value")
            calls = [
                call(None, each.text("name"), each.get("arguments", {}))
                for each in map(Fields, asked if isinstance(asked, list) else [asked])
            ]
            messages.append(say("assistant", "") | {"tool_calls": calls})
        else:
            said = turn.only("value", "content", "text").values()
            messages.append(say(role_of(turn, "from"), next(iter(said), None)))
    return record.only(*_SETTINGS, "tools") | _system(record) | {"messages": messages}


def _mt_bench(record: Fields) -> Json:
    turns = record.array("turns" if "turns" in record else "prompt")
    if not all(isinstance(turn, str) for turn in turns):
        raise Malformed("`turns` should be a list of the user's messages, as text")
    if turns and turns[0].startswith(_PLACEHOLDER):
        raise Unusable("it is a placeholder for text that was never fetched")
    first = {"prompt": turns[0] if turns else "", "has_later_turns": len(turns) > 1}
    return record.only(*_SETTINGS) | _system(record) | first


def _humaneval(record: Fields) -> Json:
    return {"raw": True} | record.only(*_SETTINGS, "prompt")


def _alpaca(record: Fields) -> Json:
    texts = (record.text(key) for key in ("instruction", "input", "context"))
    prompt = _joined(record, "\n".join(text for text in texts if text.strip()))
    settings = record.only(*_SETTINGS) | _system(record)
    if not (history := record.array("history")):
        return settings | {"prompt": prompt}
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        raise Malformed("`history` should be a list of [question, answer] pairs")
    earlier = [each for q, a in history for each in (say("user", q), say("assistant", a))]
    return settings | {"messages": [*earlier, say("user", prompt)]}


def _prompt(record: Fields) -> Json:
    rest = record.without("prompt", *_SYSTEM_KEYS) | _system(record)
    if isinstance(record["prompt"], list):
        return _chat(Fields(rest | {"messages": record["prompt"]}))
    if not (prompt := record.text("prompt")).strip():
        raise NoPrompt
    if is_templated(prompt):
        return {"raw": True} | rest | {"prompt": prompt}
    return rest | {"prompt": _joined(record, prompt)}


def _joined(record: Fields, main: str) -> str:
    """Join the prompt `main` with the record's other parts of the question, such as `context`.

    A text that `main` already holds is not added again.
    """

    def missing(keys: tuple[str, ...]) -> list[str]:
        lists = (each if isinstance(each, list) else [each] for each in record.only(*keys).values())
        texts = (text for each in lists for text in each if isinstance(text, str))
        return [text for text in texts if text.strip() not in main]

    return "\n\n".join([*missing(BEFORE_PROMPT), main, *missing(AFTER_PROMPT)])


def _is_logged(record: Fields) -> bool:
    """Whether the record's `messages` are in some agent's own format, which no server takes."""
    if not turns.is_chat(messages := record.get("messages")):
        return False
    for message in map(turns.loosely, messages or ()):
        content = message.get("content")
        parts = map(turns.loosely, content if isinstance(content, list) else ())
        has_calls = any(tidy_key(str(p.get("type"))) in ("tool_call", "tool") for p in parts)
        if turns.is_message(message) and (has_calls or "role" not in message or "parts" in message):
            return True
    return False


def _logged(record: Fields) -> Json:
    return record.only(*_SETTINGS) | logs.own_form(logs.find_chat(record) or Log())


def _text_column(record: Fields) -> Json:
    if "role" in record:
        raise Malformed("it is a single message; put a chat's messages in a `messages` list")
    keys = list(record.only(*_TEXT_KEYS))
    if len([key for key in keys if key != "context"]) > 1:
        raise Malformed(f"`{keys[-2]}` or `{keys[-1]}` could be its prompt; name one `prompt`")
    prompt = _joined(record, record.text(keys[-1]))
    return record.only(*_SETTINGS) | _system(record) | {"prompt": prompt}


def _system(record: Fields) -> Json:
    return {"system": "\n\n".join(filter(None, map(record.text, _SYSTEM_KEYS)))}


def _has(*keys: str) -> Callable[[Fields], bool]:
    return lambda record: all(key in record for key in keys)


def _is_envelope(record: Fields) -> bool:
    is_batch = "custom_id" in record or "url" in record
    return is_batch and isinstance(record.get("body", record.get("params")), dict)


def _is_sharegpt(record: Fields) -> bool:
    return "conversations" in record or isinstance(record.get("conversation"), list)


def _is_mt_bench(record: Fields) -> bool:
    """Whether the record is MT-Bench's. Copies on Hugging Face keep its `turns` under `prompt`."""
    first = record["prompt"][:1] if isinstance(record.get("prompt"), list) else []
    return "turns" in record or ("prompt_id" in record and any(isinstance(t, str) for t in first))


# The first that matches is used, so a shape comes before those whose keys it shares.
_SHAPES: list[tuple[Callable[[Fields], bool], Callable[[Fields], Json]]] = [
    (_is_envelope, _envelope),  # OpenAI and Anthropic batches, and `spectune record`
    (_has("req_path"), _llama_swap),
    (_has("conv", "messages"), apps.llama_web_ui),
    (apps.is_open_webui, apps.open_webui),
    (apps.is_lm_studio, apps.lm_studio),
    (_is_infill, _infill),
    (_is_logged, _logged),
    (apis.is_ollama, apis.ollama),
    (apis.is_anthropic, _anthropic),
    (_has("messages"), _chat),
    (_is_sharegpt, _sharegpt),
    (_is_mt_bench, _mt_bench),
    (_has("prompt", "entry_point"), _humaneval),
    (_has("prompt"), _prompt),  # vLLM's too
    (_has("instruction"), _alpaca),
    (apis.is_responses, apis.responses),
    (lambda record: logs.find_chat(record) is not None, _logged),  # traces, and chat exports
    (lambda record: bool(record.only(*_TEXT_KEYS)), _text_column),  # GuideLLM
]
_ENDPOINTS: dict[str, Callable[[Fields], Json]] = {
    "/chat/completions": _chat,
    "/api/chat": apis.ollama,
    "/api/generate": lambda body: (
        _infill(Fields(apis.ollama(body))) if body.get("suffix") else apis.ollama(body)
    ),
    "/completions": _completion,
    "/completion": _completion,
    "/infill": _infill,
    "/messages": _anthropic,
    "/responses": apis.responses,
}
