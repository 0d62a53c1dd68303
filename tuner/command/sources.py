"""Settles which local files a command loads, from MODEL, `-m`, or a name on Hugging Face."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from tuner.command.router import HUB_MODEL, ROUTER
from tuner.core.errors import InputError, SpectuneError
from tuner.core.events import Say
from tuner.core.wishes import path_text
from tuner.fetch.hub import is_hub_name, resolve_model
from tuner.llama.build import Build
from tuner.llama.options import Option, absolute, having, last_value, make_option, without

_PROJECTOR = ("-mm", "--mmproj-url")
_ELSEWHERE = ("--model-url", "--docker-repo")


@dataclass(frozen=True)
class Hub:
    """How to reach Hugging Face. Downloads are reported to `say`; if it is None, there are none."""

    say: Say | None = None
    env: Mapping[str, str] = field(default_factory=dict)


def with_local_files(
    build: Build,
    typed: list[Option],
    pinned: Sequence[Option],
    model: str | None,
    hub: Hub,
    notes: list[str],
) -> list[Option]:
    """Return the options with the model, and any `-hfd` draft model, given as local files."""
    if having(pinned, ["-m", *HUB_MODEL, *ROUTER, *_ELSEWHERE]):
        raise InputError("The model cannot be given after `--`. Give it first: spectune MODEL.")
    given, options = [*typed, *pinned], without(typed, [*HUB_MODEL, *_ELSEWHERE])
    own, name = last_value(typed, ["-m"]), last_value(typed, ["-hf"])
    is_local = own is not None and (os.path.exists(own) or not name)
    if (remote := having(typed, _ELSEWHERE)) and not model and not (own and os.path.exists(own)):
        raise InputError(
            f"spectune tunes a local file, which {remote[0].spelling} does not name. "
            "Give the downloaded file first: spectune MODEL --from ..."
        )
    path, projector = own, None
    if model and is_hub_name(model):
        path, projector = _fetch(hub, model, None, given, with_projector=not is_local)
    elif model:
        path = absolute(model)
        if name and not is_local:
            with suppress(SpectuneError):  # its projector, if `-hf` has already fetched one
                _, projector = _fetch(hub, name, None, given, offline=True)
    elif name and not is_local:
        file = last_value(typed, ["--hf-file"]) or (own and os.path.basename(own))
        path, projector = _fetch(hub, name, file, given)
        notes.append(f"`-hf {name}` is {path}{' and its projector' if projector else ''}.")
    if path is None:
        raise InputError("--from names no model. Add `-m FILE.gguf` to it, or give MODEL first.")
    if model and (replaced := own or name) not in (None, path, model):
        notes.append(f"Using {path} in place of the command's model, {replaced}.")

    options = [replace(o, values=(path,)) if o.is_one_of(["-m"]) else o for o in options]
    added = [] if own else [make_option(build, "-m", path)]
    added += [make_option(build, "--mmproj", projector)] if projector else []
    return with_local_drafts(build, [*added, *options], given, hub)


def with_local_drafts(
    build: Build, options: list[Option], given: Sequence[Option], hub: Hub
) -> list[Option]:
    def local(option: Option) -> Option:
        if not (option.is_one_of(["-hfd"]) and option.values):
            return option
        path, _ = _fetch(hub, option.values[0], None, given, with_projector=False)
        return make_option(build, "-md", path)

    return list(map(local, options))


def _fetch(
    hub: Hub,
    name: str,
    file: str | None,
    given: Sequence[Option],
    *,
    with_projector: bool = True,
    offline: bool = False,
) -> tuple[str, str | None]:
    switches = having(given, ["--no-mmproj"])
    is_declined = bool(switches) and switches[-1].spelling.startswith("--no")
    found = resolve_model(
        name,
        file,
        say=None if offline or having(given, ["--offline"]) else hub.say,
        with_projector=with_projector and not is_declined and not having(given, _PROJECTOR),
        env=hub.env,
    )
    return str(found.path), path_text(found.projector)
