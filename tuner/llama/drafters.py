"""Writes drafters as a build's flags, and reads them back from the flags of any build.

A drafter is a source of draft tokens for speculative decoding: an n-gram lookup, a draft model, or
a head such as MTP.
"""

from collections.abc import Sequence
from typing import Any

from tuner.core.config import Drafter
from tuner.core.errors import InputError
from tuner.core.settings import DFLASH, DRAFT_MODEL, DRAFTERS, MTP, SETTINGS
from tuner.llama.build import Build
from tuner.llama.options import Option, having, last_value, make_option
from tuner.llama.stages import is_a_stage, keys_of, read_stage, spell_stage

# CHOOSING has the flags that choose a drafter. DRAFTER_FLAGS adds those that tune one.
CHOOSING = frozenset({"--spec-type", "--spec-default", "-md", "-hfd"})
DRAFTER_FLAGS = CHOOSING | {
    "--spec-ngram-min-hits",
    *(f"--spec-{kind}-min-hits" for kind in DRAFTERS),
    *(n for each in DRAFTERS.values() for names in each.values() for n in " ".join(names).split()),
}


def knows_dialect(build: Build) -> bool:
    """Whether spectune knows how this build spells its drafter flags.

    A fork may give `--spec-type` values of its own, or drop the flags for draft lengths.
    """
    is_typed = bool(build.drafter_types) or not build.accepts("--spec-type")
    return is_typed and "n_max" in settings_of(build, DRAFT_MODEL)


def supports(build: Build, kind: str) -> bool:
    return build.accepts("-md") if kind == DRAFT_MODEL else kind in build.drafter_types


def known_fault(build: Build, kind: str) -> str | None:
    """Describes a bug of this drafter type in this build, which a trial could miss by luck.

    Build 8646 has the `ngram-map` bug, and 9222 does not.
    """
    if kind.startswith("ngram-map") and not can_stack(build):
        return "builds of this age abort with it when a prompt is a little shorter than the last"
    return None


def fades(kind: str) -> bool:
    """Whether this type gains on a server's first few requests, and little after those.

    `ngram-cache` even becomes slower than no drafter: it indexes only the tokens beyond the longest
    context so far, and so goes on drafting from old text.
    """
    return kind.startswith("ngram-map") or kind == "ngram-cache"


def can_stack(build: Build) -> bool:
    """Whether the build can run several drafters at once.

    Older builds take one type, and give every drafter the same length flag.
    """
    return DRAFT_MODEL in build.drafter_types


def can_load(build: Build, *, has_head: bool, is_stripped: bool) -> bool:
    """Whether the build can load a file that has an MTP head, or has had it stripped.

    Builds from before DFlash insist on the tensors of an MTP head that a file announces.
    """
    return supports(build, DFLASH) if is_stripped else not has_head or supports(build, MTP)


def settings_of(build: Build, kind: str) -> dict[str, tuple[str, ...]]:
    """The flags of each setting that this build lets a drafter of this type change."""
    if build.has_stages:
        return keys_of(kind)
    return {
        setting: usable[0]
        for setting, spellings in _spellings(kind).items()
        if (usable := [names for names in spellings if all(map(build.accepts, names))])
    }


def spell_drafters(build: Build, drafters: Sequence[Drafter]) -> list[Option]:
    options = []
    # Older builds do not list the draft model as a type: there, `-md` alone turns it on.
    kinds = [d.type for d in drafters if d.type != DRAFT_MODEL or d.type in build.drafter_types]
    if build.has_stages:  # an n-gram drafter must come first
        in_order = sorted(drafters, key=lambda drafter: not drafter.is_ngram)
        options += [make_option(build, "--spec-type", spell_stage(each)) for each in in_order]
    elif kinds:
        options.append(make_option(build, "--spec-type", ",".join(kinds)))
    for drafter in drafters:
        if drafter.model:
            options.append(make_option(build, "-md", drafter.model))
        if drafter.gpu_layers is not None:
            options.append(make_option(build, "-ngld", drafter.gpu_layers))
        for setting, names in settings_of(build, drafter.type).items():
            if (value := getattr(drafter, setting)) is not None and not build.has_stages:
                options += [make_option(build, name, f"{value:g}") for name in names]
    return options


def respell_min_hits(
    build: Build, options: Sequence[Option], drafters: Sequence[Drafter]
) -> list[Option]:
    """Rewrites an n-gram drafter's `min-hits` flag in this build's spelling.

    The setting is never searched, but a baseline written for another build must keep it.
    """
    respelled = []
    for drafter in drafters:
        names = (f"--spec-{drafter.type}-min-hits", "--spec-ngram-min-hits")
        if hits := last_value(options, names):
            respelled += [make_option(build, name, hits) for name in names if build.accepts(name)]
    return respelled


def read_drafters(options: Sequence[Option]) -> tuple[Drafter, ...]:
    """The drafters that these options ask for, whichever build they were written for."""
    typed = [option.values[0] for option in having(options, ["--spec-type"])]
    listed = ",".join(read_stage(value)[0] if is_a_stage(value) else value for value in typed)
    kinds = [kind for kind in listed.split(",") if kind not in ("", "none")]
    if having(options, ["--spec-default"]):
        kinds.append("ngram-mod")
    if having(options, ["-md", "-hfd"]) and all(kind.startswith("ngram-") for kind in kinds):
        kinds.append(DRAFT_MODEL)
    model = last_value(options, ["-md"])
    layers = last_value(options, ["-ngld"]) or ""
    placed: dict[str, Any] = {
        "model": model,
        "gpu_layers": int(layers) if model and layers.isdecimal() else None,
    }
    return tuple(
        Drafter(
            kind, **read_settings(options, kind), **({} if kind.startswith("ngram-") else placed)
        )
        for kind in dict.fromkeys(kinds)
    )


def read_settings(options: Sequence[Option], kind: str) -> dict[str, Any]:
    settings = {}
    for setting, spellings in _spellings(kind).items():
        for names in spellings:
            typed = {name: last_value(options, [name]) for name in names}
            values = [_number(setting, name, text) for name, text in typed.items() if text]
            if values:
                settings[setting] = min(values)
                break
    for staged, texts in (read_stage(o.values[0]) for o in having(options, ["--spec-type"])):
        for setting, keys in keys_of(kind).items() if staged == kind else ():
            if values := [_number(setting, key, texts[key]) for key in keys if key in texts]:
                settings[setting] = min(values)
    return settings


def _spellings(kind: str) -> dict[str, list[tuple[str, ...]]]:
    """The flag spellings of each setting of this drafter type.

    An unknown type whose name starts with `draft-` gets those of a draft model.
    """
    row = DRAFTERS.get(kind, DRAFTERS[DRAFT_MODEL] if kind.startswith("draft-") else {})
    return {name: [tuple(each.split()) for each in spellings] for name, spellings in row.items()}


def _number(setting: str, name: str, text: str) -> float:
    try:
        return float(text) if SETTINGS[setting].kind is float else int(text)
    except ValueError:
        raise InputError(f"{name} takes a number, not {text!r}. Correct that flag.") from None
