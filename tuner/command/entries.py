"""Chooses one entry of a file that has several: by its name, or by the model that it loads.

An entry is a llama-swap model, a Compose service or a section of a router's preset.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePath

from tuner.command.typed import TypedCommand
from tuner.core.command import Origin
from tuner.core.errors import InputError
from tuner.core.provenance import digest_of

_MODEL_FLAGS = ("-m", "--model", "-hf", "-hfr", "--hf-repo")
_MODEL_VARIABLES = ("LLAMA_ARG_MODEL", "LLAMA_ARG_HF_REPO")


def origin_of(kind: str, name: str, file: Path | None, text: str) -> Origin:
    return Origin(kind, name, os.path.realpath(file) if file else None, digest_of(text))


def choose_entry(
    texts: Mapping[str, str], read: Callable[[str], TypedCommand], wanted: str | None, where: str
) -> str:
    """Return the name of the entry that is called `wanted`, or that loads that model.

    An entry that cannot be read is matched by its raw text, so that the user sees that entry's own
    error rather than "no entry".
    """

    def loads_it(name: str) -> bool:
        try:
            return loads(read(name), wanted)
        except InputError:
            return bool(wanted) and PurePath(wanted or "").name in texts[name]

    matching = [
        name for name in texts if len(texts) == 1 or (wanted not in texts and loads_it(name))
    ]
    return choose_model(list(texts), matching, wanted, where)


def loads(command: TypedCommand, model: str | None) -> bool:
    pairs = zip(command.words, command.words[1:], strict=False)
    written = [value for flag, value in pairs if flag in _MODEL_FLAGS]
    written += filter(None, map(command.variables.get, _MODEL_VARIABLES))
    return any(is_same_model(each, model, command.locate) for each in written)


def choose_model(
    names: Sequence[str], matching: Sequence[str], model: str | None, where: str
) -> str:
    if model in names:
        return str(model)
    if len(matching) == 1:
        return matching[0]
    if matching:
        raise InputError(
            f"Several entries in {where} use {model}: {', '.join(matching)}. "
            f"Give the name of one first: spectune {matching[0]} --from ..."
        )
    raise no_model_chosen(names, model, where)


def no_model_chosen(names: Sequence[str], model: str | None, where: str) -> InputError:
    problem = f"No entry in {where} is named or uses {model}"
    return InputError(
        f"{problem if model else f'There are several entries in {where}'}. It has "
        f"{', '.join(names)}. Give the name of one first: spectune {names[0]} --from ..."
    )


def is_same_model(written: str, model: str | None, locate: Callable[[str], str]) -> bool:
    if model is None:
        return False
    ours, theirs = map(os.path.realpath, (os.path.expanduser(model), locate(written)))
    return written == model or ours == theirs
