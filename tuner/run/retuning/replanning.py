"""Plans a saved profile again for the build that is there now, and says what has changed."""

import os
from dataclasses import replace

from tuner.core.command import LIBRARY_PATHS, POSIX, Command
from tuner.core.config import Scenario
from tuner.core.errors import InputError
from tuner.core.profile import Profile
from tuner.core.provenance import Settings
from tuner.core.settings import SETTINGS, Cost
from tuner.core.wishes import StrPath, Wishes, path_text
from tuner.export.shell import shell_command
from tuner.export.targets import vet
from tuner.llama.container import image_index
from tuner.llama.drafters import read_settings, settings_of
from tuner.llama.locating import find_server
from tuner.llama.options import Option, having
from tuner.llama.template import Template
from tuner.run.fingerprint import differences, take_fingerprint
from tuner.run.plan import Plan, make_plan
from tuner.store.copies import find_copy, load_workload_copy
from tuner.store.profiles import left_open
from tuner.workload.loading import Workload


def replan(profile: Profile, command: Command, given: Wishes) -> Plan:
    """Plans a run of `command` with the profile's saved settings.

    `given` supplies the server, the budget, `--before` and `--after`, and may rule out other
    quants.
    """
    vet(profile)
    vet(replace(profile, recommended=command))
    settings, scenario = profile.provenance.settings, profile.scenario
    notes: list[str] = []
    server = given.server or server_of(profile.recommended)
    command = _with_libraries_of(server, command)
    wishes = replace(
        given,
        saved=command,
        server=server,
        workload=settings.workload,
        space=_space(profile.name, settings, notes),
        name=profile.name,
        concurrency=scenario.concurrency,
        seed=scenario.seed,
        vram_reserve=settings.reserve_bytes,
        max_vram=settings.max_vram_bytes,
        models_dirs=[folder for folder in settings.models_dirs if os.path.isdir(folder)],
        max_kld=settings.max_kld,
        keep_quant=settings.keep_quant or given.keep_quant,
        reply_tokens=settings.reply_tokens,
        depth=scenario.depth_tokens,
        goal=profile.goal,
    )
    plan = _plan(command, scenario.pinned, wishes, _workload_copy(profile, settings, notes))
    # In a scheduled retune, nobody is there to accept a loss of quality.
    plan = with_the_same_quality(plan, profile) if given.is_unattended else plan
    # Keep unsetting the stale variables that the saved command unsets. A scheduled retune does not
    # see them, but the shell in which the command will run may still have them.
    environment = plan.template.environment
    environment = replace(environment, unset=environment.unset | set(command.unset))
    template = replace(plan.template, environment=environment, shell=command.shell)
    return replace(plan, template=template, notes=(*plan.notes, *notes))


def server_of(command: Command) -> str:
    return command.argv[command.server_index]


def with_the_same_quality(plan: Plan, profile: Profile) -> Plan:
    """The plan with no other quant or KV type to try.

    A quant that has appeared since the last tune is left unrecorded, so that the next retune still
    sees it as new.
    """
    known = {quant.path for quant in profile.quants} | {plan.template.baseline.model}
    runtime = {n: v for n, v in plan.space.runtime.items() if SETTINGS[n].cost is not Cost.QUALITY}
    return replace(
        plan,
        space=replace(plan.space, quants=(), runtime=runtime),
        quants=tuple(quant for quant in plan.quants if quant.path in known),
    )


def _with_libraries_of(server: StrPath, command: Command) -> Command:
    """Puts the new build's folders before the old build's in the command's library search paths.

    Otherwise the new server would load the old build's libraries.
    """
    if not command.env.keys() & LIBRARY_PATHS:
        return command
    old, new = map(os.path.dirname, (server_of(command), find_server(os.fspath(server), None)))

    def moved(folder: str) -> list[str]:
        """The old folder is kept, after the new one, since it may hold other libraries too."""
        step = os.path.relpath(folder or ".", old)
        is_the_builds = step in (".", "../lib", "../lib64")
        return [os.path.normpath(os.path.join(new, step)), folder] if is_the_builds else [folder]

    paths = {
        name: ":".join(dict.fromkeys(each for folder in value.split(":") for each in moved(folder)))
        for name, value in command.env.items()
        if name in LIBRARY_PATHS and old != new
    }
    return replace(command, env=command.env | paths)


def _plan(
    command: Command, pinned: tuple[str, ...], wishes: Wishes, workload: Workload | None
) -> Plan:
    """Plans a saved command for the current build, with the same flags pinned as before.

    The command is translated whole before the pinned flags are split off, since a pinned flag may
    set a parameter of a drafter that is not pinned.
    """
    text = shell_command(replace(command, shell=POSIX))
    whole = make_plan(replace(wishes, from_command=text), workload)
    if not (pins := _pins(whole.template, pinned)):
        return whole
    free = replace(
        whole.template, options=tuple(o for o in whole.template.options if o not in pins)
    )
    text = shell_command(replace(free.command(free.baseline, Scenario()), shell=POSIX))
    words = [word for option in pins for word in option.words]
    plan = make_plan(replace(wishes, from_command=text, pinned=words), whole.workload)
    typed = tuple(option for option in whole.template.typed if option not in pins)
    notes = tuple(dict.fromkeys([*whole.notes, *plan.notes]))
    return replace(plan, template=replace(plan.template, typed=typed), notes=notes)


def _pins(template: Template, words: tuple[str, ...]) -> list[Option]:
    """The options that the saved pinned flags (those after `--`) have become in this build."""
    names = {word.replace("_", "-") for word in words}
    as_typed = having(template.typed, names)
    for drafter in template.baseline.drafters:
        flags = settings_of(template.build, drafter.type)
        for setting in read_settings(as_typed, drafter.type):
            names.update(flags.get(setting, ()))
    return having(template.options, names)


def _workload_copy(profile: Profile, settings: Settings, notes: list[str]) -> Workload | None:
    """The saved copy of the workload, or None if the original is to be read again."""
    source = settings.workload or ""
    if not os.path.isabs(source):  # built in
        return load_workload_copy(profile.name, settings.workload_copy)
    was_piped = source.startswith(("/dev/stdin", "/dev/fd/", "/proc/"))
    if not was_piped and (os.path.isfile(source) or os.path.isdir(source)):
        return None
    if copy := load_workload_copy(profile.name, settings.workload_copy):
        notes.append(f"The workload {source} is gone, so the copy of its sample is used.")
        return copy
    raise InputError(
        f"The workload {source} is gone, and this machine has no copy of it. "
        "Put it back, or tune again."
    )


def _space(name: str, settings: Settings, notes: list[str]) -> str | None:
    is_gone = settings.space and not os.path.isfile(settings.space)
    if is_gone and (copy := find_copy(name, settings.space_copy)):
        notes.append(f"The search space {settings.space} is gone; its copy is used from now on.")
        return str(copy)
    return settings.space


def what_changed(
    profile: Profile, server: StrPath | None = None, *, is_unattended: bool = False
) -> list[str]:
    """A sentence for each change since the profile was tuned, or an empty list.

    It loads no model, and raises only if `server` cannot be found.
    """
    changes, was = [], server_of(profile.recommended)
    chosen = path_text(server)
    if chosen and not image_index(profile.recommended.argv):
        chosen = find_server(chosen, None)
    if chosen and chosen != was:
        changes.append(f"The server is now {chosen}, not {was}.")
    try:
        # Plan from the baseline, as the recorded fingerprint did. The recommended command may use
        # another model file, which has other files beside it.
        given = Wishes(server=server, is_unattended=is_unattended)
        current = take_fingerprint(replan(profile, profile.baseline, given))
    except InputError as error:
        return [*changes, f"The run cannot be repeated as it was. {error}"]
    return changes + differences(profile.provenance.fingerprint, current)


def what_to_retune(
    profile: Profile, server: StrPath | None, *, force: bool
) -> tuple[Profile, list[str]]:
    """Returns the revision to retune, and what has changed since it was tuned.

    If nothing has changed, that may be a later, unconfirmed tune that `profile` took precedence
    over, so that the retune can continue it.
    """
    changes, last = what_changed(profile, server), left_open(profile)
    if last and last != profile and not (force or changes or what_changed(last, server)):
        return last, []
    return profile, changes
