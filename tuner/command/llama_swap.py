"""Reads a model's command from a llama-swap configuration, or from a pasted part of one."""

import re
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tuner.command.entries import choose_entry, origin_of
from tuner.command.shell.dialects import detect_shell
from tuner.command.shell.scope import Scope, refuse_binary
from tuner.command.shell.script import follow
from tuner.command.typed import TypedCommand
from tuner.command.yaml_values import as_json, load, mapping
from tuner.core.command import LLAMA_SWAP, Route
from tuner.core.errors import InputError

_CMD_KEY = re.compile(r"""(?:^ *|[{,] *)["']?cmd["']?:(?:\s|$)""", re.MULTILINE)
_MACRO = re.compile(r"\$\{([\w-]+)}")
_COMMENT = re.compile(r"^[ \t]*#.*\n?", re.MULTILINE)
_QUOTED = r""""[^"]*"|'[^']*'"""
_FLAG_AFTER_A_HASH = re.compile(r"[ \t]#(.*[ \t])?--?[a-z].*")
_MOST_CHARACTERS = 200_000
_MACRO_DEPTH = 16


@dataclass(frozen=True)
class Model:
    """One entry under `models`."""

    name: str
    settings: dict[str, Any]
    macros: dict[str, Any]

    @property
    def cmd(self) -> str:
        return self.expand(_COMMENT.sub("", self.settings["cmd"]))

    @property
    def aliases(self) -> list[str]:
        listed = self.settings.get("aliases")
        return [str(a) for a in listed if isinstance(a, str)] if isinstance(listed, list) else []

    def expand(self, text: str) -> str:
        """Return `text` with the macros that the file defines written out, nested ones too."""
        for _ in range(_MACRO_DEPTH):
            text = self.expand_once(text)
        return text

    def expand_once(self, text: str) -> str:
        values = {n: v for n in _MACRO.findall(text) if isinstance(v := self.macros.get(n), str)}
        if len(text) + sum(len(values.get(n, "")) for n in _MACRO.findall(text)) > _MOST_CHARACTERS:
            raise InputError("The macros in --from grow without end. Give the `cmd` written out.")
        return _MACRO.sub(lambda macro: _COMMENT.sub("", values.get(macro[1], macro[0])), text)


def is_llama_swap(text: str) -> bool:
    return bool(_CMD_KEY.search(text))


def read_models(text: str) -> dict[str, Model]:
    top = mapping(load(textwrap.dedent(text)))
    models = {}
    for name, each in ({"": top} if "cmd" in top else mapping(top.get("models", top))).items():
        if isinstance((settings := mapping(each)).get("cmd"), str):
            macros = mapping(top.get("macros")) | mapping(settings.get("macros"))
            models[name] = Model(name, settings, macros | ({"MODEL_ID": name} if name else {}))
    if not models:
        raise InputError("--from has no model with a `cmd`. Give the llama-server command.")
    return models


def read_llama_swap(text: str, wanted: str | None, file: Path | None) -> TypedCommand:
    models = read_models(text)
    wanted = next((m.name for m in models.values() if wanted in m.aliases), wanted)
    texts = {name: model.expand_once(model.settings["cmd"]) for name, model in models.items()}
    name = choose_entry(texts, lambda n: _command(models[n], file), wanted, "the llama-swap file")
    route = replace(_route(models[name]), origin=origin_of(LLAMA_SWAP, name, file, text))
    return replace(_command(models[name], file), route=route)


def _command(model: Model, file: Path | None) -> TypedCommand:
    cmd, lines = model.cmd, model.settings.get("env")
    texts = [line for line in lines if isinstance(line, str)] if isinstance(lines, list) else []
    refuse_binary(cmd + "".join(texts))
    if hidden := _FLAG_AFTER_A_HASH.search(re.sub(_QUOTED, "''", cmd)):
        raise InputError(
            f"The `cmd` of {model.name or 'the model'} has `{hidden[0].strip()[:60]}` inside a "
            "line, and llama-swap drops only whole comment lines. Give the comment a line of its "
            "own, under `cmd: |`."
        )
    scope = Scope(detect_shell(cmd), file, is_llama_swap=True)
    for pair in filter(None, (re.fullmatch(r"([A-Za-z_]\w*)=(.*)", t, re.ASCII) for t in texts)):
        scope.assign(pair[1], scope.with_macros(model.expand(pair[2])), export=True)
    return follow(cmd, scope, joins_lines=True)


def _route(model: Model) -> Route:
    def expand(text: str) -> str:
        """Expand a value. One that is a single macro keeps that macro's type, such as a number."""
        whole, macros = _MACRO.fullmatch(text), model.macros
        text = macros[whole[1]] if whole and isinstance(macros.get(whole[1]), str) else text
        return model.expand(text) if _MACRO.search(text) else text

    given = as_json(mapping(model.settings.get("filters")), expand)
    by_name = {str(k): v for k, v in mapping(given.get("setParamsByID")).items() if mapping(v)}
    filters = {
        "stripParams": str(given.get("stripParams") or given.get("strip_params") or ""),
        "setParams": mapping(given.get("setParams")),
        "setParamsByID": by_name,
    }
    names = dict.fromkeys([model.name, *model.aliases, *by_name])
    return Route(list(filter(None, names)), {key: value for key, value in filters.items() if value})
