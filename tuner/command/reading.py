"""Reads the user's command and pinned flags into a Template for the build at hand."""

from collections.abc import Sequence
from dataclasses import replace

from tuner.command.router import without_router
from tuner.command.sources import Hub, with_local_drafts, with_local_files
from tuner.command.translating import TRANSLATABLE, translate
from tuner.command.typed import TypedCommand
from tuner.command.variables import has_secret, read_environment
from tuner.core.config import Scenario
from tuner.core.errors import InputError
from tuner.llama.build import Build
from tuner.llama.drafters import DRAFTER_FLAGS, knows_dialect
from tuner.llama.environment import API_KEY, SECRET_FLAGS
from tuner.llama.options import (
    CONTEXT,
    MODEL,
    SHARED_CONTEXT,
    SLOTS,
    Option,
    having,
    is_on,
    last_value,
    parse_options,
    without,
)
from tuner.llama.template import Template

_ONE_OFF = (
    "--help",
    "--version",
    "--license",
    "--list-devices",
    "--cache-list",
    "--completion-bash",
)


def read_template(
    build: Build,
    command: TypedCommand,
    pinned_words: Sequence[str],
    model: str | None,
    hub: Hub | None = None,
) -> tuple[Template, list[str]]:
    """The template, and notes on anything in the command that had to change."""
    is_fork, locate, notes = not knows_dialect(build), command.locate, list(command.notes)
    flags = parse_options(
        command.words, build, "in --from", TRANSLATABLE, locate=locate, is_fork=is_fork
    )
    pinned = parse_options(pinned_words, build, "after `--`", is_fork=is_fork)
    environment, from_variables = read_environment(build, command, notes)
    typed, names = without_router(build, command, from_variables, flags, model, notes)
    if one_off := having([*typed, *pinned], _ONE_OFF):
        raise InputError(f"With {one_off[0].spelling}, llama-server does not serve. Remove it.")
    if is_fork and (unlisted := [o.spelling for o in flags + pinned if not o.flag.description]):
        notes.append(f"Kept as typed, though --help does not list it: {', '.join(unlisted)}.")
    requires = _required_secrets([*typed, *pinned], command)
    typed, pinned = without(typed, SECRET_FLAGS), without(pinned, SECRET_FLAGS)
    if API_KEY in requires:
        notes.append(f"The API key is not stored: the answer reads it from {API_KEY}.")

    options = with_local_files(build, typed, pinned, model, hub, notes)
    pinned = with_local_drafts(build, pinned, [*typed, *pinned], hub)
    options = translate(build, _without_overridden(options, pinned), pinned, notes)
    template = Template(
        build,
        tuple(typed) if command.is_given else (),
        tuple(options),
        tuple(pinned),
        environment,
        requires,
        command.wrapper,
        command.shell,
        replace(command.route, names=[*command.route.names, *names]),
    )
    return template, notes


def stated_scenario(template: Template, default_slots: int | None) -> Scenario:
    """Context and slots, as far as the command itself settles them."""
    context = _positive(template.given, CONTEXT)
    slots = _positive(template.given, SLOTS) if having(template.given, SLOTS) else default_slots
    shared = slots is None or is_on(template.given, SHARED_CONTEXT)
    per_request = context // slots if context and slots and not shared else context
    pinned = tuple(word for option in template.pinned for word in option.words)
    return Scenario(per_request, slots, shared, pinned=pinned)


def without_context(template: Template) -> Template:
    """For `--ctx`, which takes the place of the command's own context."""
    if having(template.pinned, CONTEXT):
        raise InputError("Both --ctx and a flag after `--` set the context. Drop one of them.")
    return replace(template, options=tuple(without(template.options, CONTEXT)))


def _required_secrets(options: list[Option], command: TypedCommand) -> tuple[str, ...]:
    """The hub's token is not one once every model is a local file."""
    needs_hub = having(options, ["--hf-repo-v"])
    return tuple(
        name
        for flag, name in SECRET_FLAGS.items()
        if (having(options, [flag]) or has_secret(command, name)) and (name == API_KEY or needs_hub)
    )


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


def _positive(options: Sequence[Option], names: Sequence[str]) -> int | None:
    text = last_value(options, names) or "0"
    try:
        return int(text) if int(text) > 0 else None
    except ValueError:
        raise InputError(f"{names[0]} takes a whole number, not {text!r}. Correct it.") from None
