"""Reads one model's flags as llama-server's router would, from its preset and `--models-dir`."""

import difflib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from tuner.command.entries import choose_model, is_same_model, no_model_chosen, origin_of
from tuner.command.translating import TRANSLATABLE
from tuner.command.typed import TypedCommand
from tuner.core.command import PRESET, Route
from tuner.core.errors import InputError
from tuner.core.files import read_text
from tuner.llama.build import Build
from tuner.llama.flags import long_name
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

SHARED = "*"
SECTION = re.compile(r"\[([^]\n]+)]\s*(?:[#;].*)?")
SETTING = re.compile(r"([A-Za-z_][\w.-]*)\s*=([^#;]*).*")  # `#` and `;` end a value anywhere
_MODEL_KEYS = ("model", "m", "LLAMA_ARG_MODEL", "hf", "hfr", "hf-repo", "LLAMA_ARG_HF_REPO")
_FOR_THE_ROUTER = ("version", "load-on-startup", "stop-timeout")
OFF = ("0", "off", "false", "disabled")
ROUTER = (
    *("--models-preset", "--models-dir", "--models-max", "--models-autoload"),
    "--models-memory-margin",
)
HUB_MODEL = ("-hf", "--hf-file")
_HEADS = ("mtp-", "dspark-", "dflash-")


def is_preset(text: str) -> bool:
    lines = [line for _, line in _lines(text) if not re.match(r"version\s*=", line)]
    return bool(lines and SECTION.fullmatch(lines[0]) and not re.match(r"\[\[? |.*\(\)]", lines[0]))


def _preset_layers(
    text: str,
    where: str,
    build: Build,
    model: str | None,
    command: TypedCommand,
    notes: list[str],
    *,
    is_listed: bool,
) -> tuple[str, list[list[Option]]]:
    """Find the preset's section that is named `model` or loads it.

    Return its title, and the flags of `[*]` followed by the section's own. `is_listed` says that
    the model is in `--models-dir`, where the router serves it even without a section.
    """
    sections, locate = read_sections(text, where), command.locate
    titles = [title for title in sections if title != SHARED]
    matching = [title for title in titles if _serves(title, sections[title], model, locate)]
    if not titles or (is_listed and not matching):
        title = SHARED
    else:
        title = choose_model(
            titles, titles if len(titles) == 1 and not model else matching, model, where
        )
    overridden = {_flag_names(key, build) for key in sections.get(title, {}) if title != SHARED}
    layers = []
    for each in dict.fromkeys([SHARED, title]):
        settings, place = dict(sections.get(each, {})), f"in [{each}] of {where}"
        for key in list(settings):
            if each == SHARED and _flag_names(key, build) in overridden:
                del settings[key]
            elif _is_for_presets_only(key, build):
                del settings[key]
                notes.append(
                    f"`{key}` {place} is no flag of this llama-server, and is passed over."
                )
        layers.append(
            parse_options(_words(settings, build), build, place, TRANSLATABLE, locate=locate)
        )
    return title, layers


def _is_for_presets_only(key: str, build: Build) -> bool:
    """Whether a key is no flag, and so is taken for a setting that only the router reads.

    Routers gain such keys from time to time, but one that is nearly a flag is taken for a typo.
    """
    flag = _spelling(key, build)
    is_flag = (
        flag in build.flags or flag in TRANSLATABLE or long_name(flag) != flag or key.isupper()
    )
    return not (is_flag or difflib.get_close_matches(flag, build.flags, 1, 0.85))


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


def read_sections(text: str, name: str) -> Sections:
    sections: Sections = {}
    title = "default"
    for number, line in _lines(text):
        if section := SECTION.fullmatch(line):
            title = section[1].strip()
            sections[title] = {}
        elif "\0" in line or not (setting := SETTING.fullmatch(line)):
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
    """The flag that a preset's key stands for: a key is a flag without dashes, or its variable."""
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
            words += filter(None, [switch_name(flag, name, is_on=value.lower() not in OFF)])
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
) -> tuple[list[Option], Route]:
    """Reduce a router's command to the flags with which it would start one model.

    Return those flags, and the command's `Route` with the name by which clients ask for the model.
    The router's own flags outrank the preset's, which outrank what `--models-dir` gives, which
    outranks the variables. A command that names its own model only loses the router's flags.
    """
    typed = [*from_variables, *flags]
    text, file = command.preset, last_value(typed, ["--models-preset"])
    folder = last_value(typed, ["--models-dir"])
    has_model = having(typed, ["-m", *HUB_MODEL]) or not command.is_given
    if has_model or not (text or file or folder):
        return without(typed, ROUTER), command.route

    layers, names, origin = [from_variables], [], command.route.origin
    listed = _find(folder, model, is_all=not (text or file)) if folder else None
    if listed:
        found = {"-m": listed.files[-1], "--mmproj": listed.projector}
        layers.append([make_option(build, flag, path) for flag, path in found.items() if path])
        names = [listed.name]
    if text or file:
        text = read_text(Path(file), "preset") if file else text or ""
        where = file or "the preset"
        title, own = _preset_layers(
            text, where, build, model, command, notes, is_listed=bool(listed)
        )
        layers += own
        names = names if title == SHARED else [title]
        origin = origin_of(PRESET, "".join(names), Path(file) if file else command.file, text)
        origin = replace(origin, router_flags=[long_name(each.spelling) for each in flags])
        notes.append(f"Tuning [{title}] of {where} by itself, without the router.")
    elif listed:
        with_projector = ", with its projector," if listed.projector else ""
        notes.append(f"Tuning {listed.name} of {folder}{with_projector} without the router.")

    options: list[Option] = []
    for layer in (*layers, flags):
        options = without(options, {name for each in layer for name in each.flag.names}) + layer
    return without(options, ROUTER), replace(
        command.route, names=[*command.route.names, *names], origin=origin
    )


def _find(folder: str, model: str | None, *, is_all: bool) -> _Listed | None:
    """Find `model` among the models of the `--models-dir` folder.

    `is_all` says that no preset adds others, so that a folder's only model need not be named.
    """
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
        if each.name == model:
            return each
        for path in each.files:
            if is_same_model(path, model, os.fspath):
                return replace(each, files=[path])
    return None


def _read(path: Path) -> _Listed | None:
    """Read one item of `--models-dir`: a GGUF file, or a folder with a model and any projector."""
    files = sorted(path.glob("*.gguf")) if path.is_dir() else [path] * (path.suffix == ".gguf")
    projectors = [str(file) for file in files if "mmproj" in file.name]
    models = [str(f) for f in files if "mmproj" not in f.name and not f.name.startswith(_HEADS)]
    if not models:
        return None
    first_shards = [each for each in models if "-00001-of-" in each]
    name = path.name if path.is_dir() else path.stem
    return _Listed(name, first_shards or models, projectors[-1] if projectors else None)
