"""Turns a Config into argv, by applying it to a template: the user's own command, parsed.

Trials and the recommended command both come from here, so they cannot differ.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tuner.core.command import Changes, Command, Route, users_quoting
from tuner.core.config import Config, Scenario
from tuner.core.settings import PLACEMENT, RUNTIME, Setting, Spelling, values_set
from tuner.llama.build import Build
from tuner.llama.container import Container, image_index
from tuner.llama.drafters import DRAFTER_FLAGS, knows_dialect, read_drafters, spell_drafters
from tuner.llama.engine import Program
from tuner.llama.environment import Environment
from tuner.llama.flags import flags_of, spell, value_in
from tuner.llama.options import (
    SERVING,
    Option,
    having,
    is_on,
    last_value,
    make_option,
    name_in,
    without,
)

PER_SLOT = "--kv-unified-per-slot"  # without -c, it sizes the context as so much for each slot
# These flags together place the weights. The user's are all kept, or all replaced.
_PLACEMENT_FLAGS = (
    *flags_of(*(s for s in PLACEMENT if s.name != "devices")),
    "-ot",
    "-cmoe",
    "-ncffn",
)
# ik_llama.cpp's `graph` splits each layer between GPUs, but `-ngl` still counts whole ones.
_PLACEABLE_SPLITS = (None, "none", "layer", "graph")


@dataclass(frozen=True)
class Template:
    """The user's parsed command. `pinned` holds the flags after `--`, which no config changes."""

    build: Build
    typed: tuple[Option, ...]  # as the user gave them; none without `--from`
    options: tuple[Option, ...]  # the same, with the model, made to run on this build
    pinned: tuple[Option, ...]
    environment: Environment
    requires: tuple[str, ...]
    wrapper: tuple[str, ...] = ()
    shell: str = field(default_factory=users_quoting)
    route: Route = field(default_factory=Route)
    container: Container | None = None

    @property
    def given(self) -> tuple[Option, ...]:
        return (*self.options, *self.pinned)

    @property
    def baseline(self) -> Config:
        """The config of the command as the user gave it.

        If the build spells drafters in an unknown way, they stay among the flags that no config
        touches.
        """
        drafters = read_drafters(self.given) if knows_dialect(self.build) else ()
        return Config(last_value(self.given, ["-m"]) or "", drafters)

    @property
    def has_projector(self) -> bool:
        return bool(having(self.given, ["-mm", "--mmproj"]))

    @property
    def sets_context(self) -> bool:
        return bool(having(self.given, ["-c", PER_SLOT]))

    @property
    def sets_chat_template(self) -> bool:
        return bool(having(self.given, ("--chat-template", "--chat-template-file")))

    @property
    def forbids_thinking(self) -> bool:
        budget, mode = (last_value(self.given, [f]) for f in ("--reasoning-budget", "--reasoning"))
        return budget == "0" or mode == "off"

    @property
    def why_placement_is_fixed(self) -> str | None:
        if pins := having(self.pinned, _PLACEMENT_FLAGS):
            return f"{pins[0].spelling} after `--` pins it"
        if (mode := last_value(self.given, ["-sm"])) not in _PLACEABLE_SPLITS:
            return f"split mode {mode} does not place whole layers"
        return None

    def value_of(self, setting: Setting) -> Any:
        """The setting's value in the user's command, or else llama.cpp's default."""
        value = value_in(setting, (option.words for option in self.given))
        is_automatic = setting.default is None and value == "-1"  # as in `-t -1`
        return setting.default if value is None or is_automatic else value

    def spelling_of(self, setting: Setting) -> Spelling | None:
        """The newest spelling of the setting that this build accepts, or None."""
        for spelling in setting.spellings:
            if all(name_in(self.build, words[0]) for words in spell(spelling, True)):
                return spelling
        return None

    def options_for(self, setting: Setting, value: Any) -> list[Option]:
        """Raises InputError if the build cannot set it."""
        spelling = self.spelling_of(setting) or setting.spellings[0]
        return [make_option(self.build, *words) for words in spell(spelling, value)]

    @property
    def program(self) -> Program:
        own = self.build.program
        return replace(own, words=[*self.wrapper, *own.words], container=self.container)

    def trial_flags(self, config: Config, scenario: Scenario) -> list[str]:
        """The flags for a trial: all but those in SERVING, with host paths even for a container."""
        return _words(without(self._spell(config, scenario), SERVING))

    def trial_argv(self, config: Config, scenario: Scenario) -> list[str]:
        return [*self.wrapper, *self.build.argv, *self.trial_flags(config, scenario)]

    def command(self, config: Config, scenario: Scenario) -> Command:
        flags, box = _words(self._spell(config, scenario)), self.container
        argv = [*self.wrapper, *self.build.argv, *flags]
        if box:
            argv = box.argv([*self.build.argv[1:], *flags], self.requires)
        return Command(
            argv=argv,
            env=dict(box.engine_variables if box else self.environment.assigned),
            unset=sorted(self.environment.unset),
            requires=list(self.requires),
            config=config,
            server_index=image_index(argv) or len(self.wrapper),
            shell=self.shell,
            route=self.route,
            has_inherited=True,
        )

    def changes(self, config: Config, scenario: Scenario) -> Changes:
        had = (*self.typed, *self.pinned) if self.typed else self._spell(self.baseline, scenario)
        before = [option.words for option in had]
        after = [option.words for option in self._spell(config, scenario)]
        if self.container:
            inside = self.container.with_files_of([word for each in after for word in each]).inside
            before, after = ([list(map(inside, each)) for each in side] for side in (before, after))
        return Changes.between(before, after)

    def _spell(self, config: Config, scenario: Scenario) -> list[Option]:
        if config.context_tokens:
            scenario = replace(scenario, context_tokens=config.context_tokens)
        options = [*self.options, *self._context_and_slots(scenario)]
        pinned = {name for option in self.pinned for name in option.flag.names}
        for replaced, replacement in self._differences(config):
            options = without(options, replaced) + without(replacement, pinned)
        return [*options, *self.pinned]

    def _context_and_slots(self, scenario: Scenario) -> Iterator[Option]:
        """Adds `-c` and `-np` where the command omits them, so that no config can change them."""
        if scenario.context_tokens and not self.sets_context:
            yield make_option(self.build, "-c", scenario.context_tokens * scenario.contexts)
        if scenario.slots and not having(self.given, ["-np"]):
            yield make_option(self.build, "-np", scenario.slots)
            needs_sharing = scenario.shared_context and scenario.slots > 1
            # Without -np the server shares its context, whatever the command says.
            if needs_sharing and not is_on(self.given, ["-kvu"]):
                yield make_option(self.build, "-kvu")

    def _differences(self, config: Config) -> Iterator[tuple[Collection[str], list[Option]]]:
        """For each difference from the baseline, yields flags to drop and options to add."""
        baseline = self.baseline
        if config.model != baseline.model:
            yield ["-m"], [make_option(self.build, "-m", config.model)]
        devices = last_value(self.given, ["-dev"])
        if (placement := config.placement) is not None:
            placed = values_set(PLACEMENT, placement)
            options = [option for each in placed for option in self.options_for(*each)]
            yield [*_PLACEMENT_FLAGS, *(option.spelling for option in options)], options
            devices = ",".join(placement.devices) if placement.devices else devices
        for setting, value in values_set(RUNTIME, config.runtime):
            yield flags_of(setting), self.options_for(setting, value)
        if config.drafters != baseline.drafters:
            spelled = spell_drafters(self.build, config.drafters)
            yield DRAFTER_FLAGS | ({"-ngld"} if having(spelled, ["-ngld"]) else set()), spelled
        is_moved = config.drafters != baseline.drafters or (placement and placement.devices)
        if devices and is_moved and config.has_a_draft_file and not having(self.given, ["-devd"]):
            # A draft model does not always follow `-dev`, so its devices are named too.
            yield [], [make_option(self.build, "-devd", devices)]


def _words(options: Sequence[Option]) -> list[str]:
    return [word for option in options for word in option.words]
