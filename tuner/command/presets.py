"""Reads one model's flags from a router preset, the INI file of `--models-preset`."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from tuner.core.errors import InputError
from tuner.llama.build import Build
from tuner.llama.options import switch_name

Sections = dict[str, dict[str, str]]

_SHARED = "*"
_SECTION = re.compile(r"\[([^]\n]+)]\s*(?:[#;].*)?")
_SETTING = re.compile(r"([A-Za-z_][\w.-]*)\s*=([^#;]*).*")  # `#` and `;` end a value anywhere
_MODEL_KEYS = ("model", "m", "LLAMA_ARG_MODEL", "hf", "hfr", "hf-repo", "LLAMA_ARG_HF_REPO")
_FOR_THE_ROUTER = ("version", "load-on-startup", "stop-timeout")
_OFF = ("0", "off", "false", "disabled")


def is_preset(text: str) -> bool:
    lines = [line for _, line in _lines(text) if not re.match(r"version\s*=", line)]
    return bool(
        lines and _SECTION.fullmatch(lines[0]) and not re.match(r"\[\[? |.*\(\)]", lines[0])
    )


def preset_words(
    text: str,
    name: str,
    build: Build,
    model: str | None,
    locate: Callable[[str], str],
    *,
    is_listed: bool,
) -> tuple[str, list[str]]:
    """The section that serves `model`, and the flags that it and `[*]` stand for.

    A model that `is_listed` in `--models-dir` is served with no section too.
    """
    sections = _read_sections(text, name)
    shared = sections.pop(_SHARED, {})
    matching = [
        title for title, settings in sections.items() if _serves(title, settings, model, locate)
    ]
    if not sections or (is_listed and not matching):
        return _SHARED, _words(shared, build)
    if model is None and len(sections) == 1:
        matching = list(sections)
    title = choose_model(list(sections), matching, model, name)
    own = sections[title]
    overridden = {_flag_names(key, build) for key in own}
    inherited = {k: v for k, v in shared.items() if _flag_names(k, build) not in overridden}
    return title, _words(inherited | own, build)


def choose_model(
    names: Sequence[str], matching: Sequence[str], model: str | None, where: str
) -> str:
    if len(matching) == 1:
        return matching[0]
    if matching:
        raise InputError(
            f"Several models in {where} use {model}: {', '.join(matching)}. "
            "Give --from a copy that has only the one to tune."
        )
    raise no_model_chosen(names, model, where)


def no_model_chosen(names: Sequence[str], model: str | None, where: str) -> InputError:
    problem = (
        f"No model in {where} uses {model}" if model else f"There are several models in {where}"
    )
    return InputError(
        f"{problem}. It has {', '.join(names)}. Give the file of one of them first: "
        "spectune MODEL --from ..."
    )


def is_same_model(written: str, model: str | None, locate: Callable[[str], str]) -> bool:
    if model is None:
        return False
    return written == model or os.path.realpath(locate(written)) == os.path.realpath(
        os.path.expanduser(model)
    )


def _serves(
    title: str, settings: dict[str, str], model: str | None, locate: Callable[[str], str]
) -> bool:
    if written := [settings[key] for key in _MODEL_KEYS if key in settings]:
        return any(is_same_model(value, model, locate) for value in written)
    # A section without a model adds to one that the router found by itself, and has its name.
    return model is not None and title in (model, Path(model).stem, Path(model).parent.name)


def _lines(text: str) -> list[tuple[int, str]]:
    stripped = enumerate(map(str.strip, text.split("\n")), 1)
    return [(number, line) for number, line in stripped if line and line[0] not in "#;"]


def _read_sections(text: str, name: str) -> Sections:
    sections: Sections = {}
    title = "default"
    for number, line in _lines(text):
        if section := _SECTION.fullmatch(line):
            title = section[1].strip()
            sections[title] = {}
        elif "\0" in line or not (setting := _SETTING.fullmatch(line)):
            raise InputError(
                f"Line {number} of {name} is neither `[name]` nor `key = value`. Correct it."
            )
        elif setting[1] in _MODEL_KEYS and setting[2].lstrip().startswith(('"', "'")):
            raise InputError(
                f"Line {number} of {name} has quotes, which llama-server takes for part of the "
                "path. Remove them."
            )
        elif setting[1] not in _FOR_THE_ROUTER:
            sections.setdefault(title, {})[setting[1]] = setting[2].strip()
    return sections


def _spelling(key: str, build: Build) -> str:
    """A key is a flag without its dashes, or that flag's variable."""
    if f"-{key}" in build.flags:
        return f"-{key}"
    flag = build.variables.get(key) if key.isupper() else None
    return flag.names[0] if flag else f"--{key}"


def _flag_names(key: str, build: Build) -> tuple[str, ...]:
    name = _spelling(key, build)
    return build.flags[name].names if name in build.flags else (name,)


def _words(settings: dict[str, str], build: Build) -> list[str]:
    words: list[str] = []
    for key, value in settings.items():
        name = _spelling(key, build)
        flag = build.flags.get(name)
        if flag and not flag.arity:
            words += filter(None, [switch_name(flag, name, is_on=value.lower() not in _OFF)])
        else:
            words += [name] if flag is None and value == "true" else [name, value]
    return words
