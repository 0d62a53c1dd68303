"""One record in each shape that users bring, with the body that it should be sent as."""

import base64
import json
from pathlib import Path

from tests.rigs.files import write_workload
from tuner.workload.loading import load_workload

PIXEL = "data:image/png;base64,AAAA"
SCHEMA = {"type": "object", "properties": {"Pier": {"type": "string"}}}
FUNCTION = {"name": "tide", "description": "The next high tide.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
ARGUMENTS = '{"Pier":"north"}'
CALL = {"type": "function", "function": {"name": "tide", "arguments": ARGUMENTS}}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def load(source, *, seed=0, limit=1000, **options):
    return load_workload(source, seed=seed, limit=limit, **options)


def load_records(records, **options):
    return load(write_workload(Path("w.jsonl"), records), **options)


SYSTEM, ASK = say("system", "Be brief."), say("user", "When is high tide?")
ANSWER, FOLLOW_UP = say("assistant", "At noon."), say("user", "And low tide?")
CHAT = [SYSTEM, ASK, ANSWER, FOLLOW_UP]
AGENT = [
    SYSTEM,
    ASK,
    say("assistant", "", tool_calls=[{"id": "call00001", **CALL}]),
    say("tool", "12:04", tool_call_id="call00001"),
]
ANTHROPIC = {
    "model": "any",
    "max_tokens": 9,
    "system": [text("Be "), text("brief.") | {"cache_control": {"type": "ephemeral"}}],
    "stop_sequences": ["END"],
    "tools": [{"name": "tide", "description": "The next high tide.", "input_schema": SCHEMA}],
    "messages": [
        say("user", [text("When is high tide?")]),
        say(
            "assistant",
            [{"type": "tool_use", "id": "call00001", "name": "tide", "input": {"Pier": "north"}}],
        ),
        say(
            "user",
            [{"type": "tool_result", "tool_use_id": "call00001", "content": [text("12:04")]}],
        ),
    ],
}
RESPONSES = {
    "instructions": "Be brief.",
    "max_output_tokens": 9,
    "tools": [{"type": "function", **FUNCTION}],
    "input": [
        say("user", [text("When is high tide?", "input_text")]),
        {"type": "function_call", "call_id": "call00001", "name": "tide", "arguments": ARGUMENTS},
        {"type": "function_call_output", "call_id": "call00001", "output": "12:04"},
    ],
}
INFILL = {"input_prefix": "def area(", "input_suffix": "):", "prompt": ""}
OTHER_FILES = [{"filename": "a.py", "text": "PI = 3"}]
WEB_UI = [
    {"id": "r", "type": "root", "role": "system", "content": "", "parent": None},
    {"id": "a", "parent": "r", **SYSTEM},
    {"id": "b", "parent": "a", **ASK},
    {"id": "c", "parent": "b", **ANSWER, "toolCalls": ""},
    {"id": "d", "parent": "c", **FOLLOW_UP},
    {"id": "e", "parent": "d", **say("assistant", "At six.")},
    {"id": "f", "parent": "c", **say("user", "A branch that was left.")},
]
OPEN_WEBUI = {
    "params": {"system": "Be brief.", "temperature": 0.5},
    "history": {
        "currentId": "Id-3",
        "messages": {
            "Id-3": {"parentId": "Id-2", **FOLLOW_UP},
            "Id-1": {"parentId": None, **ASK},
            "Id-2": {"parentId": "Id-1", **ANSWER},
            "Id-4": {"parentId": "Id-1", **say("assistant", "A branch that was left.")},
        },
    },
}
LM_STUDIO = {
    "perChatPredictionConfig": {
        "fields": [{"key": "llm.prediction.systemPrompt", "value": "Be brief."}]
    },
    "messages": [
        {"versions": [say("user", [text("x")]), ASK], "currentlySelected": 1},
        {
            "versions": [
                {
                    "type": "multiStep",
                    "role": "assistant",
                    "steps": [
                        {"type": "contentBlock", "content": [text("At noon.")]},
                        {"type": "debugInfoBlock"},
                    ],
                }
            ]
        },
        {"versions": [FOLLOW_UP], "currentlySelected": 0},
    ],
}

# name -> the record, and its body
SHAPES = {
    "batch": (
        {
            "custom_id": "1",
            "method": "POST",
            "url": "/v1/chat/completions",
            "body": {"model": "any", "messages": CHAT, "max_completion_tokens": 9},
        },
        {"messages": CHAT, "max_tokens": 9},
    ),
    "batch of completions": (
        {"url": "/v1/completions", "body": {"prompt": "Once upon"}},
        {"prompt": "Once upon"},
    ),
    "fine-tune": (
        {"messages": [*AGENT, ANSWER], "tools": TOOLS},
        {"messages": AGENT, "tools": TOOLS},
    ),
    "legacy functions": (
        {
            "functions": [FUNCTION],
            "messages": [
                ASK,
                {"role": "assistant", "content": None, "function_call": CALL["function"]},
                say("function", "12:04"),
            ],
        },
        {
            "messages": [ASK, say("assistant", "", tool_calls=[CALL]), say("tool", "12:04")],
            "tools": TOOLS,
        },
    ),
    "parts with values": (
        {"messages": [say("user", [{"type": "text", "value": "When is high tide?"}])]},
        {"messages": [ASK]},
    ),
    "bare messages": (CHAT, {"messages": CHAT}),
    "anthropic": (ANTHROPIC, {"messages": AGENT, "tools": TOOLS, "stop": ["END"], "max_tokens": 9}),
    "responses": (RESPONSES, {"messages": AGENT, "tools": TOOLS, "max_tokens": 9}),
    "responses with text": (
        {"instructions": "Be brief.", "input": "When is high tide?"},
        {"messages": [SYSTEM, ASK]},
    ),
    "sharegpt": (
        {
            "id": "x",
            "system": "Be brief.",
            "tools": json.dumps([FUNCTION]),
            "conversations": [
                {"from": "human", "value": "When is high tide?"},
                {"from": "function_call", "value": json.dumps(CALL["function"])},
                {"from": "observation", "value": "12:04"},
                {"from": "gpt", "value": "At noon."},
            ],
        },
        {
            "messages": [*AGENT[:2], say("assistant", "", tool_calls=[CALL]), say("tool", "12:04")],
            "tools": TOOLS,
        },
    ),
    "alpaca": (
        {"instruction": "Translate.", "input": "marée", "output": "tide"},
        {"messages": [say("user", "Translate.\nmarée")]},
    ),
    "alpaca with history": (
        {
            "instruction": "And low tide?",
            "input": "",
            "system": "Be brief.",
            "history": [["When is high tide?", "At noon."]],
        },
        {"messages": CHAT},
    ),
    "humaneval": (
        {"task_id": "T/0", "prompt": "def area(r):\n", "entry_point": "area", "test": "assert 1"},
        {"prompt": "def area(r):\n"},
    ),
    "humaneval infilling": (
        {"task_id": "T/0", "prompt": "def area(", "suffix": "):", "entry_point": "area"},
        INFILL,
    ),
    "mt-bench": (
        {"question_id": 1, "turns": ["When is high tide?", "Why?"], "reference": [["noon"]]},
        {"messages": [ASK]},
    ),
    "infill": (
        INFILL | {"input_extra": OTHER_FILES, "n_predict": 9, "response_fields": ["content"]},
        INFILL | {"input_extra": OTHER_FILES, "max_tokens": 9},
    ),
    "continue": ({"prefix": "def area(", "suffix": "):", "prompt": "x", "completion": "r"}, INFILL),
    "vllm": (
        {"prompt": "When is high tide?", "output_tokens": 9},
        {"messages": [ASK], "max_tokens": 9},
    ),
    "guidellm": (
        {"question": "When is high tide?", "prefix": "Be brief.", "output_tokens_count": 9},
        {"messages": [SYSTEM, ASK], "max_tokens": 9},
    ),
    "logged prompt": ({"prompt": "<|im_start|>user\nHi"}, {"prompt": "<|im_start|>user\nHi"}),
    "llama.cpp web UI": ({"conv": {"currNode": "e"}, "messages": WEB_UI}, {"messages": CHAT}),
    "open webui": ({"id": "x", "chat": OPEN_WEBUI}, {"messages": CHAT, "temperature": 0.5}),
    "legacy open webui": (OPEN_WEBUI, {"messages": CHAT, "temperature": 0.5}),
    "lm studio": (LM_STUDIO, {"messages": CHAT}),
    "llama-swap": (
        {
            "req_path": "/v1/chat/completions",
            "req_body": base64.b64encode(json.dumps({"messages": CHAT}).encode()).decode(),
        },
        {"messages": CHAT},
    ),
}
