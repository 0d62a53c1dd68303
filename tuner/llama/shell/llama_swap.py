"""The commands of a llama-swap configuration, or of a piece of one."""

import re
import textwrap
from dataclasses import dataclass
from typing import Any

from tuner.core.errors import InputError
from tuner.llama.shell.scope import Scope

_CMD_KEY = re.compile(r"^ *cmd:(?:\s|$)", re.MULTILINE)
_MACRO = re.compile(r"\$\{([\w-]+)}")
_MOST_CHARACTERS = 1_000_000
_MACRO_DEPTH = 16


@dataclass(frozen=True)
class Entry:
    cmd: str
    env: dict[str, str]


def is_llama_swap(text: str) -> bool:
    return bool(_CMD_KEY.search(text))


def read_entries(text: str) -> dict[str, Entry]:
    """By model name, with the macros that the text defines written out."""
    import yaml

    try:
        top = _mapping(yaml.load(textwrap.dedent(text), yaml.BaseLoader))
    except yaml.YAMLError as error:
        raise InputError(
            "--from looks like a llama-swap configuration, but is not YAML: "
            f"{' '.join(str(error).split())[:200]}. Correct it, or give the `cmd` alone."
        ) from error
    models = {"": top} if "cmd" in top else _mapping(top.get("models", top))
    entries, room = {}, _MOST_CHARACTERS
    for name, model in models.items():
        if isinstance(cmd := _mapping(model).get("cmd"), str):
            macros = _mapping(top.get("macros")) | _mapping(model.get("macros"))
            macros |= {"MODEL_ID": name} if name else {}
            entries[name] = Entry(_expand(cmd, macros, room), _variables(model.get("env"), macros))
            room -= len(entries[name].cmd)
    if not entries:
        raise InputError("--from has no model with a `cmd`. Give the llama-server command.")
    return entries


def expand_macros(text: str, scope: Scope) -> str:
    """Of the macros that no configuration defines, only `${env.NAME}` has a value."""
    return re.sub(
        r"\$\{(env\.)?([\w-]+)}",
        lambda m: scope.value_of(m[2], m[0]) if m[1] else scope.unknown(m[0]),
        text,
    )


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _variables(lines: object, macros: dict[str, Any]) -> dict[str, str]:
    texts = [line for line in lines if isinstance(line, str)] if isinstance(lines, list) else []
    pairs = (re.fullmatch(r"([A-Za-z_]\w*)=(.*)", text, re.ASCII) for text in texts)
    return {pair[1]: _expand(pair[2], macros, 10_000) for pair in pairs if pair}


def _expand(text: str, macros: dict[str, Any], room: int) -> str:
    values = {name: value for name, value in macros.items() if isinstance(value, str)}
    for _ in range(_MACRO_DEPTH):
        used = [name for name in _MACRO.findall(text) if name in values]
        if len(text) + sum(len(values[name]) for name in used) > room:
            raise InputError("The macros in --from grow without end. Give the `cmd` written out.")
        if not used:
            break
        text = _MACRO.sub(lambda macro: values.get(macro[1], macro[0]), text)
    return text
