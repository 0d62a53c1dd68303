"""Reads the chats that apps export. Of a chat with branches, the one on screen is taken."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from tuner.workload.chats import Json, image, role_of, say
from tuner.workload.fields import Fields, Malformed

_Node = TypeVar("_Node", bound=Json)
# Open WebUI shows these in an answer, and removes them before it sends the chat.
_ONLY_SHOWN = re.compile(
    r'<details type="(?:reasoning|code_interpreter)".*?(?:</details>\s*|\Z)', re.S
)
_LM_STUDIO_SYSTEM = "llm.prediction.systemPrompt"
_OPEN_WEBUI_SETTINGS = ("system", "temperature", "top_p", "top_k", "min_p", "seed", "max_tokens")


def llama_web_ui(export: Fields) -> Json:
    nodes = {str(node.get("id")): node for node in export.children("messages")}
    branch = branch_to(nodes, export.child("conv").get("curr_node"), "parent")
    messages = [
        say(role_of(node), _with_attachments(node))
        | {"reasoning_content": node.get("reasoning_content") or node.get("thinking") or None}
        | node.only("tool_calls", "tool_call_id")
        for node in branch
        if node.get("type") != "root"
    ]
    return {"messages": messages}


def _with_attachments(node: Fields) -> list[Json]:
    parts = [*node.parts("content")]
    attached: list[Json] = []
    for extra in node.children("extra"):
        if "base64_url" in extra or "base64url" in extra:
            attached.append(image(extra.text("base64_url") or extra.text("base64url")))
        elif extra.text("content"):
            text = f"{extra.text('name')}:\n{extra.text('content')}"
            attached.append({"type": "text", "text": text})
    return [*parts, *attached]


def is_open_webui(export: Fields) -> bool:
    return isinstance(export.get("chat"), dict) or isinstance(export.get("history"), dict)


def open_webui(export: Fields) -> Json:
    chat = export.child("chat") if "chat" in export else export
    history = chat.child("history")
    if not isinstance(listed := history.get("messages", {}), dict):
        raise Malformed("`history.messages` should be a JSON object")
    nodes = {key: Fields(node, "a message") for key, node in listed.items()}
    branch = branch_to(nodes, history.get("current_id"), "parent_id") or chat.children("messages")
    messages = []
    for node in branch:
        files = [file for file in node.children("files") if file.get("type") == "image"]
        images = [image(file.text("url")) for file in files]
        parts = node.parts("content")
        if role_of(node) == "assistant":
            parts = [Fields(p | {"text": _ONLY_SHOWN.sub("", p.text("text"))}) for p in parts]
        messages.append(say(role_of(node), [*parts, *images]))
    return chat.child("params").only(*_OPEN_WEBUI_SETTINGS) | {"messages": messages}


def is_lm_studio(export: Fields) -> bool:
    first = export["messages"][:1] if isinstance(export.get("messages"), list) else []
    return "per_chat_prediction_config" in export or any(
        isinstance(each, dict) and "versions" in each for each in first
    )


def lm_studio(export: Fields) -> Json:
    messages = []
    for each in export.children("messages"):
        versions, chosen = each.children("versions"), each.get("currently_selected", 0)
        if not isinstance(chosen, int) or not 0 <= chosen < len(versions):
            raise Malformed("`currentlySelected` names no version of its message")
        version = versions[chosen]
        steps = [step for step in version.children("steps") if step.get("type") == "contentBlock"]
        text = "".join(p.text("text") for s in steps or [version] for p in s.parts("content"))
        messages.append(say(role_of(version), text))
    settings = export.child("per_chat_prediction_config").children("fields")
    system = [each.text("value") for each in settings if each.get("key") == _LM_STUDIO_SYSTEM]
    return {"system": "".join(system), "messages": messages}


def branch_to(nodes: Mapping[str, _Node], last: Any, parent: str) -> list[_Node]:
    """Follow `parent` links to list a chat's messages from the first to the one with id `last`.

    If no id is given, the list ends with the latest message.
    """
    key = str(last or next(reversed(list(nodes)), ""))
    if nodes and key not in nodes:
        raise Malformed("its current message is not among its messages")
    branch: list[_Node] = []
    while key in nodes:
        if len(branch) == len(nodes):
            raise Malformed("its messages are each other's parents")
        branch.append(nodes[key])
        key = str(nodes[key].get(parent))
    return branch[::-1]
