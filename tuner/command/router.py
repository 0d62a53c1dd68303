"""The flags with which llama-server's router would start one of its models."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from tuner.command.presets import is_same_model, no_model_chosen, preset_words
from tuner.command.translating import TRANSLATABLE
from tuner.command.typed import TypedCommand
from tuner.core.errors import InputError
from tuner.core.files import read_text
from tuner.llama.build import Build
from tuner.llama.options import Option, having, last_value, make_option, parse_options, without

ROUTER = (
    *("--models-preset", "--models-dir", "--models-max", "--models-autoload"),
    "--models-memory-margin",
)
HUB_MODEL = ("-hf", "--hf-file")
_HEADS = ("mtp-", "dspark-", "dflash-")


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
