"""Turns `owner/repo[:QUANT]` into files on this machine, as llama.cpp's `-hf` reads it."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tuner.core.errors import InputError
from tuner.core.events import Say
from tuner.fetch.repository import Contents, Entry, sort_entries
from tuner.fetch.stores import Environment, hub_caches, local_entries
from tuner.models.header import UnreadableModel
from tuner.models.model import read_model

_NAME = re.compile(r"(\w[\w.-]{0,95}/\w[\w.-]{0,95})(?::([\w.-]+))?", re.ASCII)
_MOST_LISTED = 30


@dataclass(frozen=True)
class HubModel:
    path: Path  # the first shard
    projector: Path | None = None  # the one that `-hf` would load unasked


def is_hub_name(text: str) -> bool:
    """Whether `text` names a model on Hugging Face, as `owner/repo[:QUANT]`.

    An existing path does not, nor does what looks like a mistyped one, which must not reach the
    network.
    """
    if not (match := _NAME.fullmatch(text)) or os.path.exists(text):
        return False
    is_pathlike = text.lower().endswith(".gguf") or os.path.isdir(text.partition("/")[0])
    return bool(match[2]) or not is_pathlike


def split_name(spec: str) -> tuple[str, str | None]:
    """The repository, and the quant if one is named."""
    if not (match := _NAME.fullmatch(spec)):
        raise InputError(
            f"{spec!r} does not name a model on Hugging Face. Write OWNER/REPO or OWNER/REPO:QUANT."
        )
    return match[1], None if match[2] == "latest" else match[2]


def resolve_model(
    spec: str,
    file: str | None = None,
    *,
    say: Say | None,
    with_projector: bool = True,
    env: Environment = os.environ,
) -> HubModel:
    """Find the local files for `owner/repo[:QUANT]`, downloading them unless `say` is None.

    `file` is the value of `-hff`, which outranks the quant.
    """
    repository, quant = split_name(spec)
    # `-hfd`, which never takes a projector, may well name a drafting head such as MTP's.
    here = local_contents(repository, env, with_heads=bool(file) or not with_projector)
    if (model := _choose(here, quant, file)) and model.path:
        projector = here.projector(model) if with_projector else None
        return HubModel(model.path, projector.path if projector else None)
    if not say:
        raise InputError(
            f"{f'{file} of {repository}' if file else spec} is not downloaded yet. Get it with "
            f"`spectune suggest {repository} --download {file or quant or 'NAME'}`."
        )

    from tuner.fetch.remote import Remote

    remote, cache = Remote(repository, env, say), hub_caches(env)[0]
    there = remote.contents()
    if not (model := _choose(there, quant, file)):
        raise not_in_repository(repository, file or quant or "model", there)
    # The projector goes first: once the model is here, the repository is not asked again.
    projector = there.projector(model) if with_projector else None
    projector_path = remote.into_cache(projector, cache) if projector else None
    return HubModel(remote.into_cache(model, cache), projector_path)


def local_contents(repository: str, env: Environment, *, with_heads: bool) -> Contents:
    """Sort the repository's files that are on this machine into models, heads and projectors.

    Unless `with_heads`, drafting heads are left out by their headers, since size tells a head from
    a model only when the model is here too.
    """
    entries = local_entries(repository, env)
    return sort_entries([entry for entry in entries if with_heads or not _is_head(entry)])


def not_in_repository(repository: str, wanted: str, contents: Contents) -> InputError:
    names = [*(entry.quant or entry.name for entry in contents.models)]
    names = list(dict.fromkeys([*names, *(entry.name for entry in contents.heads)]))
    listed = ", ".join(names[:_MOST_LISTED]) or "its files, by name"
    return InputError(f"The repository {repository} has no {wanted}. Choose from {listed}.")


def _is_head(entry: Entry) -> bool:
    with suppress(UnreadableModel):
        return bool(entry.path and read_model(entry.path).head_type)
    return False


def _choose(contents: Contents, quant: str | None, file: str | None) -> Entry | None:
    if not file:
        return contents.model(quant)
    spellings = (file, file.replace("/", "_"))  # older builds cache it under the second
    return next((entry for entry in contents.entries if entry.name in spellings), None)
