"""Respells a command that was written for an older or a newer build."""

from dataclasses import replace

from tuner.core.errors import InputError
from tuner.core.settings import DRAFT_MODEL
from tuner.llama.build import Build
from tuner.llama.drafters import (
    DRAFTER_FLAGS,
    knows_dialect,
    read_drafters,
    respell_min_hits,
    spell_drafters,
    supports,
)
from tuner.llama.options import Option, having, last_value, make_option, without
from tuner.llama.stages import takes_as_a_stage

# Later builds size a draft model's context themselves, and do not translate its tokens.
_RETIRED = ("-cd", "--ctx-size-draft", "--spec-replace")
_LOAD_SWITCHES = ("--mmap", "--no-mmap", "--mlock")
_LOAD_MODE = ("--load-mode", "-lm")
_LOAD_MODES = {
    "none": ["--no-mmap"],
    "mmap": [],
    "mlock": ["--no-mmap", "--mlock"],
    "mmap+mlock": ["--mlock"],
    "auto": [],
}
TRANSLATABLE = frozenset({*DRAFTER_FLAGS, *_RETIRED, *_LOAD_SWITCHES, *_LOAD_MODE, "-fa"})


def translate(
    build: Build, options: list[Option], pinned: list[Option], notes: list[str]
) -> list[Option]:
    if not knows_dialect(build):
        return options
    # This fork's --help omits some flags, so only its drafter flags are translated.
    if build.has_stages:
        return _translate_drafters(build, options, pinned, notes)
    if retired := _foreign(build, having(options, _RETIRED)):
        notes.append(f"This llama-server has no use for {_shown(retired)}, so it is left out.")
        options = [option for option in options if option not in retired]
    if bare := [o for o in having(options, ["-fa"]) if o.flag.arity and not o.values]:
        notes.append(f"This llama-server needs a value for {_shown(bare[:1])}: it is given `on`.")
        options = [replace(o, values=("on",)) if o in bare else o for o in options]
    return _translate_drafters(build, _translate_loading(build, options, notes), pinned, notes)


def _translate_loading(build: Build, options: list[Option], notes: list[str]) -> list[Option]:
    loading = having(options, [*_LOAD_SWITCHES, *_LOAD_MODE])
    if not (foreign := _foreign(build, loading)):
        return options
    mode = last_value(loading, _LOAD_MODE)
    if mode in _LOAD_MODES:
        respelled = [make_option(build, name) for name in _LOAD_MODES[mode]]
    elif mode is None and build.accepts("--load-mode"):
        switches = {option.spelling.replace("_", "-") for option in loading} - {"--mmap"}
        mode = next((mode for mode, names in _LOAD_MODES.items() if set(names) == switches), "auto")
        respelled = [make_option(build, "--load-mode", mode)]
    else:
        raise _no_equivalent(foreign)
    instead = f"it becomes {_shown(respelled)}" if respelled else "the same thing is its default"
    notes.append(f"This llama-server does not accept {_shown(foreign)}: {instead}.")
    return without(options, [*_LOAD_SWITCHES, *_LOAD_MODE]) + respelled


def _translate_drafters(
    build: Build, options: list[Option], pinned: list[Option], notes: list[str]
) -> list[Option]:
    drafting = having(options, DRAFTER_FLAGS)
    if bare := [o for o in drafting if not o.values and not o.is_one_of(["--spec-default"])]:
        raise InputError(f"{bare[0].spelling} in --from has no value. Add one, or remove it.")
    drafters, foreign = read_drafters(options), _foreign(build, drafting)
    types = having(options, ["--spec-type"])
    takes_one_type = DRAFT_MODEL not in build.drafter_types
    listed = [kind for option in types for kind in option.values[0].split(",")]
    is_unread = bool({*listed} - {"none", *build.drafter_types} or (takes_one_type and listed[1:]))
    if build.has_stages:
        is_unread = not all(takes_as_a_stage(option.values[0]) for option in types)
    if is_unread:
        foreign = list(dict.fromkeys([*types, *foreign]))
    if not foreign:
        return options
    is_too_many = takes_one_type and sum(drafter.is_ngram for drafter in drafters) > 1
    if is_too_many or not all(supports(build, drafter.type) for drafter in drafters):
        raise _no_equivalent(foreign)
    kept = {"-ngld", *(name for option in pinned for name in option.flag.names)}
    spelled = spell_drafters(build, drafters) + respell_min_hits(build, options, drafters)
    respelled = without(spelled, kept)
    instead = f"the baseline drafts with {_shown(respelled)}"
    notes.append(
        f"This llama-server does not accept {_shown(foreign)}: "
        f"{instead if respelled else 'with no drafter, it is dropped'}."
    )
    return without(options, DRAFTER_FLAGS) + respelled


def _foreign(build: Build, options: list[Option]) -> list[Option]:
    return [option for option in options if not build.accepts(option.flag.names[0])]


def _shown(options: list[Option]) -> str:
    return f"`{' '.join(word for option in options for word in option.words)}`"


def _no_equivalent(foreign: list[Option]) -> InputError:
    return InputError(
        f"This llama-server does not accept {_shown(foreign)} from --from, and has nothing in its "
        "place. Remove that from the command, or use another build."
    )
