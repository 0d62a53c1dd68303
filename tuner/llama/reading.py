"""Reads the user's command and pinned flags into a Template for the build at hand."""

import os
from collections.abc import Sequence
from dataclasses import replace

from tuner.core.config import Scenario
from tuner.core.errors import InputError
from tuner.llama.build import Build
from tuner.llama.drafters import (
    DRAFTER_FLAGS,
    read_drafters,
    respell_min_hits,
    spell_drafters,
    supports,
)
from tuner.llama.environment import SECRET_FLAGS, read_environment
from tuner.llama.options import (
    CONTEXT,
    MODEL,
    SHARED_CONTEXT,
    SLOTS,
    Option,
    having,
    last_value,
    make_option,
    parse_options,
    without,
)
from tuner.llama.shell import TypedCommand
from tuner.llama.template import Template

_ONE_OFF = (
    "--help",
    "--version",
    "--license",
    "--list-devices",
    "--cache-list",
    "--completion-bash",
)
_REMOTE_MODEL = ("-hf", "-hff", "-mu", "-dr", "--models-preset", "--models-dir")


def read_template(
    build: Build, command: TypedCommand, pinned_words: Sequence[str], model: str | None
) -> tuple[Template, list[str]]:
    """The template, and notes on anything in the command that had to change."""
    environment, from_variables, notes = read_environment(build, command.variables)
    typed = [*from_variables, *parse_options(command.words, build, "in --from", DRAFTER_FLAGS)]
    pinned = parse_options(pinned_words, build, "after `--`")
    if remote := having([*typed, *pinned], _REMOTE_MODEL):
        raise InputError(
            f"spectune tunes a local model file, which {remote[0].spelling} does not name. "
            "Replace it with `-m FILE.gguf`."
        )
    if one_off := having([*typed, *pinned], _ONE_OFF):
        raise InputError(f"With {one_off[0].spelling}, llama-server does not serve. Remove it.")
    requires = [
        name
        for flag, name in SECRET_FLAGS.items()
        if having([*typed, *pinned], [flag]) or name in command.variables
    ]
    typed, pinned = without(typed, SECRET_FLAGS), without(pinned, SECRET_FLAGS)
    if SECRET_FLAGS["--api-key"] in requires:
        notes.append("The API key is not stored: the answer reads it from LLAMA_API_KEY.")

    options = _with_model(build, typed, pinned, model)
    options = _translate(build, _without_overridden(options, pinned), pinned, notes)
    if model is not None:
        options = _replace_model(options, model, notes)
    template = Template(
        build, tuple(typed), tuple(options), tuple(pinned), environment, tuple(requires)
    )
    return template, notes


def stated_scenario(template: Template, default_slots: int | None) -> Scenario:
    """Context and slots, as far as the command itself settles them."""
    context = _positive(template.given, CONTEXT)
    slots = _positive(template.given, SLOTS) if having(template.given, SLOTS) else default_slots
    switches = having(template.given, SHARED_CONTEXT)
    shared = slots is None or (bool(switches) and "no-" not in switches[-1].spelling)
    per_request = context // slots if context and slots and not shared else context
    pinned = tuple(word for option in template.pinned for word in option.words)
    return Scenario(per_request, slots, shared, pinned=pinned)


def without_context(template: Template) -> Template:
    """For `--ctx`, which takes the place of the command's own context."""
    if having(template.pinned, CONTEXT):
        raise InputError("Both --ctx and a flag after `--` set the context. Drop one of them.")
    return replace(template, options=tuple(without(template.options, CONTEXT)))


def _with_model(
    build: Build, typed: list[Option], pinned: list[Option], model: str | None
) -> list[Option]:
    if having(pinned, MODEL):
        raise InputError("The model cannot be pinned after `--`. Give it first: spectune MODEL.")
    if having(typed, MODEL):
        return typed
    if model is None:
        raise InputError("--from names no model. Add `-m FILE.gguf` to it, or give MODEL first.")
    return [make_option(build, "-m", model).with_absolute_paths(), *typed]


def _replace_model(options: list[Option], model: str, notes: list[str]) -> list[Option]:
    path = os.path.abspath(os.path.expanduser(model))
    if (typed := last_value(options, MODEL)) != path:
        notes.append(f"Using {path} in place of the command's model, {typed}.")
    return [replace(o, values=(path,)) if o.is_one_of(MODEL) else o for o in options]


def _without_overridden(typed: list[Option], pinned: list[Option]) -> list[Option]:
    """Drop what a later flag overrides, and an automatic slot count, which is written out."""
    pinned_drafting = {name for o in having(pinned, DRAFTER_FLAGS) for name in o.flag.names}
    options = without(typed, pinned_drafting)
    for names in (MODEL, CONTEXT, SLOTS):
        winners = having([*options, *pinned], names)[-1:]
        if names == SLOTS and _positive(winners, SLOTS) is None:
            winners = []
        options = [o for o in options if not o.is_one_of(names) or any(o is w for w in winners)]
    return options


def _translate(
    build: Build, options: list[Option], pinned: list[Option], notes: list[str]
) -> list[Option]:
    """Respell the drafter if the command was written for another build."""
    foreign = [option for option in options if not build.accepts(option.flag.names[0])]
    if not foreign:
        return options
    names = ", ".join(option.spelling for option in foreign)
    drafters = read_drafters(options)
    if not all(supports(build, drafter.type) for drafter in drafters):
        raise InputError(
            f"This llama-server does not accept {names} from --from, and has nothing in its "
            "place. Remove that from the command, or use another build."
        )
    kept = {"-ngld", *(name for option in pinned for name in option.flag.names)}
    spelled = spell_drafters(build, drafters) + respell_min_hits(build, options, drafters)
    respelled = having(options, ["-hfd"]) + without(spelled, kept)
    words = " ".join(word for option in respelled for word in option.words)
    instead = f"the baseline drafts with `{words}`" if words else "with no drafter, it is dropped"
    notes.append(f"This llama-server does not accept {names}: {instead}.")
    return without(options, DRAFTER_FLAGS) + respelled


def _positive(options: Sequence[Option], names: Sequence[str]) -> int | None:
    text = last_value(options, names) or "0"
    try:
        return int(text) if int(text) > 0 else None
    except ValueError:
        raise InputError(f"{names[0]} takes a whole number, not {text!r}. Correct it.") from None
