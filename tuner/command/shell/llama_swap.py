"""The commands of a llama-swap configuration, or of a piece of one."""

import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from tuner.command.shell.scope import Scope
from tuner.command.shell.yaml_values import as_json, load, mapping
from tuner.core.command import Route
from tuner.core.errors import InputError

_CMD_KEY = re.compile(r"^ *cmd:(?:\s|$)", re.MULTILINE)
_MACRO = re.compile(r"\$\{([\w-]+)}")
_MOST_CHARACTERS = 1_000_000
_MACRO_DEPTH = 16


@dataclass(frozen=True)
class Entry:
    cmd: str
    env: dict[str, str]
    read_route: Callable[[], Route]


def is_llama_swap(text: str) -> bool:
    return bool(_CMD_KEY.search(text))


def read_entries(text: str) -> dict[str, Entry]:
    """By model name, with the macros that the text defines written out."""
    top = mapping(load(textwrap.dedent(text)))
    models = {"": top} if "cmd" in top else mapping(top.get("models", top))
    entries, room = {}, _MOST_CHARACTERS
    for name, model in ((name, mapping(each)) for name, each in models.items()):
        if isinstance(cmd := model.get("cmd"), str):
            macros = mapping(top.get("macros")) | mapping(model.get("macros"))
            macros |= {"MODEL_ID": name} if name else {}
            cmd, env = _expand(cmd, macros, room), _variables(model.get("env"), macros)
            entries[name] = Entry(cmd, env, partial(_route, name, model, macros))
            room -= len(cmd)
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


def _route(name: str, model: dict[str, Any], macros: dict[str, Any]) -> Route:
    def expand(text: str) -> str:
        """A value that is one macro has that macro's type."""
        whole = _MACRO.fullmatch(text)
        text = macros[whole[1]] if whole and isinstance(macros.get(whole[1]), str) else text
        return _expand(text, macros, 10_000) if _MACRO.search(text) else text

    given = as_json(mapping(model.get("filters")), expand)
    by_name = {str(k): v for k, v in mapping(given.get("setParamsByID")).items() if mapping(v)}
    filters = {
        "stripParams": str(given.get("stripParams") or given.get("strip_params") or ""),
        "setParams": mapping(given.get("setParams")),
        "setParamsByID": by_name,
    }
    listed = model.get("aliases")
    aliases = [each for each in listed if isinstance(each, str)] if isinstance(listed, list) else []
    names = dict.fromkeys(map(str, [name, *aliases, *by_name]))
    return Route(list(filter(None, names)), {key: value for key, value in filters.items() if value})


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
    return str(text)
