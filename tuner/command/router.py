"""Reads one model's flags as llama-server's router would, from its preset and `--models-dir`."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tuner.command.translating import TRANSLATABLE
from tuner.command.typed import TypedCommand
from tuner.core.errors import InputError
from tuner.core.files import read_text
from tuner.llama.build import Build
from tuner.llama.options import (
    Option,
    having,
    last_value,
    make_option,
    parse_options,
    switch_name,
    without,
)

Sections = dict[str, dict[str, str]]

_SHARED = "*"
_SECTION = re.compile(r"\[([^]\n]+)]\s*(?:[#;].*)?")
_SETTING = re.compile(r"([A-Za-z_][\w.-]*)\s*=([^#;]*).*")  # `#` and `;` end a value anywhere
_MODEL_KEYS = ("model", "m", "LLAMA_ARG_MODEL", "hf", "hfr", "hf-repo", "LLAMA_ARG_HF_REPO")
_FOR_THE_ROUTER = ("version", "load-on-startup", "stop-timeout")
_OFF = ("0", "off", "false", "disabled")
ROUTER = (
    *("--models-preset", "--models-dir", "--models-max", "--models-autoload"),
    "--models-memory-margin",
)
HUB_MODEL = ("-hf", "--hf-file")
_HEADS = ("mtp-", "dspark-", "dflash-")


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


@dataclass(frozen=True)
class _Listed:
    """A model that the router finds in `--models-dir`."""

    name: str
    files: list[str]  # of several, the router takes whichever the system lists last
    projector: str | None


def without_router(
    build: Build,
    command: TypedCommand,
    from_variables: list[Option],
    flags: list[Option],
    model: str | None,
    notes: list[str],
) -> tuple[list[Option], list[str]]:
    """The model's flags, and its name in the router if there is one.

    The router's own flags outrank the preset's, those the folder's, and those the variables'.
    """
    typed = [*from_variables, *flags]
    text, file = command.preset, last_value(typed, ["--models-preset"])
    folder = last_value(typed, ["--models-dir"])
    has_model = having(typed, ["-m", *HUB_MODEL]) or not command.is_given
    if has_model or not (text or file or folder):
        return without(typed, ROUTER), []

    layers, names = [from_variables], []
    listed = _find(folder, model, is_all=not (text or file)) if folder else None
    if listed:
        found = {"-m": listed.files[-1], "--mmproj": listed.projector}
        layers.append([make_option(build, flag, path) for flag, path in found.items() if path])
        names = [listed.name]
    if text or file:
        text = read_text(Path(file), "preset") if file else text or ""
        where = file or "the preset"
        title, words = preset_words(
            text, where, build, model, command.locate, is_listed=bool(listed)
        )
        place = f"in [{title}] of {where}"
        layers.append(parse_options(words, build, place, TRANSLATABLE, locate=command.locate))
        names = names if title == "*" else [title]
        notes.append(f"Tuning [{title}] of {where} by itself, without the router.")
    elif listed:
        with_projector = ", with its projector," if listed.projector else ""
        notes.append(f"Tuning {listed.name} of {folder}{with_projector} without the router.")

    options: list[Option] = []
    for layer in (*layers, flags):
        options = without(options, {name for each in layer for name in each.flag.names}) + layer
    return without(options, ROUTER), names


def _find(folder: str, model: str | None, *, is_all: bool) -> _Listed | None:
    """The folder's entry for `model`. `is_all` says that the router has no preset with others."""
    try:
        listed = [each for path in sorted(Path(folder).iterdir()) if (each := _read(path))]
    except OSError as error:
        raise InputError(
            f"Cannot read --models-dir {folder}: {error.strerror}. Check the path."
        ) from error
    if model is None and is_all and listed:
        if len(listed) > 1:
            raise no_model_chosen([each.name for each in listed], None, folder)
        return listed[0]
    for each in listed:
        for path in each.files:
            if is_same_model(path, model, os.fspath):
                return replace(each, files=[path])
    return None


def _read(path: Path) -> _Listed | None:
    """A file is a model. So is a folder, with the projector that it holds."""
    files = sorted(path.glob("*.gguf")) if path.is_dir() else [path] * (path.suffix == ".gguf")
    projectors = [str(file) for file in files if "mmproj" in file.name]
    models = [str(f) for f in files if "mmproj" not in f.name and not f.name.startswith(_HEADS)]
    if not models:
        return None
    first_shards = [each for each in models if "-00001-of-" in each]
    name = path.name if path.is_dir() else path.stem
    return _Listed(name, first_shards or models, projectors[-1] if projectors else None)
