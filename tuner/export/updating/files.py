"""Updates one entry of the user's own file, once it is sure that nobody has changed the entry.

An entry is a llama-swap model, a Compose service or a section of a router's preset. A `Recipe`
records how it was exported, so that a retune can update it again. The file is backed up first.
"""

import difflib
import errno
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from tuner.command.llama_swap import read_models
from tuner.command.yaml_values import load, mapping
from tuner.core.command import COMPOSE, LLAMA_SWAP, PRESET, Command
from tuner.core.errors import InputError
from tuner.core.files import read_text
from tuner.core.profile import Profile
from tuner.core.provenance import digest_of
from tuner.export.files import free_backup_name
from tuner.export.llama_swap import limits_to_raise
from tuner.export.shell import shell_words
from tuner.export.targets import vet
from tuner.export.updating.changes import Update, by_name
from tuner.export.updating.presets import preset_entries
from tuner.export.updating.yaml_files import compose_entries, llama_swap_entries
from tuner.llama.container import Container, is_lent
from tuner.llama.flags import Group
from tuner.store.exports import Recipe, Written, recall, remember, updates_of
from tuner.store.home import replace_file


class Entry(Protocol):
    @property
    def settings(self) -> object: ...

    @property
    def flags(self) -> list[Group]: ...

    def edited(self) -> str:
        """Return the text of the whole file, with this entry updated."""


_SECRET = re.compile(r"""((?:key|token|secret|password|-hft)["']?[ =:,]+["']?)[^\s"'$]+""", re.I)
_Read = Callable[[str, Path, Update], Mapping[str, Entry]]
_READERS: dict[str, _Read] = {
    LLAMA_SWAP: llama_swap_entries,
    PRESET: preset_entries,
    COMPOSE: compose_entries,
}


@dataclass(frozen=True)
class Updated:
    difference: str  # empty if the entry needed no change
    notes: list[str]


def update_entry(path: Path, profile: Profile, recipe: Recipe, *, force: bool = False) -> Updated:
    """Write the profile's recommended flags into its entry of the file at `path`.

    `recipe.entry` is set only when a retune is refreshing an earlier update.
    """
    if recipe.target not in _READERS:
        raise InputError(
            f"--update is for {', '.join(_READERS)}. Leave it out for {recipe.target}."
        )
    vet(profile)
    real, after = Path(os.path.realpath(os.path.expanduser(path))), profile.recommended
    plain = read_text(real, "file to update")
    try:
        text = real.read_bytes().decode()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8. Save it as that, and add --force.") from None
    read, first = _READERS[recipe.target], recipe.first_command or profile.baseline
    name = recipe.entry or _name_of(read(text, real, Update(first, first)), profile, real)
    earlier = recall(str(real), name)
    held = (
        earlier
        and earlier.recipe
        and _is_as_left(read, text, real, earlier)
        and earlier.recipe.command
    )
    update = Update(held or first, after)
    if name not in (entries := read(text, real, update)):
        raise InputError(f"{path} no longer has the entry {name}. Export to another file.")
    if recipe.entry and not held:
        raise InputError(f"Its entry {name} has been edited since. Export it again with --force.")
    if not (force or recipe.entry):
        _refuse_if_changed(
            read(text, real, Update(first, first))[name],
            name,
            real,
            plain,
            first,
            is_ours=bool(held),
        )
    notes = _beyond_flags(update, recipe.target)
    if recipe.target == LLAMA_SWAP:
        notes += _limits_too_low(profile, text, name)
    new = entries[name].edited()
    try:
        if real.read_bytes() != text.encode():
            raise InputError(f"{path} changed while it was being updated. Try again.")
        if new != text:
            backup = _rewrite(real, text.encode(), new.encode(errors="backslashreplace"))
            notes.append(f"What {path} held is kept in {backup}.")
        states = [*_states_leading_to(real, plain), digest_of(read_text(real, "file"))]
        left = _digest(read(new, real, Update(after, after))[name])
        remember(Written(str(real), left, replace(recipe, entry=name, command=after), states))
    except OSError as error:
        raise InputError(
            f"Cannot update {path}: {error.strerror}. Check its permissions."
        ) from error
    lines = difflib.unified_diff(
        text.splitlines(), new.splitlines(), str(path), str(path), n=0, lineterm=""
    )
    return Updated("".join(_SECRET.sub(r"\1***", line) + "\n" for line in lines), notes)


def _rewrite(path: Path, old: bytes, new: bytes) -> Path:
    """Overwrite the file in place, and return the path of its backup.

    It is not replaced by a new file, so that its owner and any container's mount of it are kept.
    """
    with path.open("r+b", buffering=0) as file:
        replace_file(backup := free_backup_name(path), old, 0o600)

        def put(data: bytes) -> None:
            file.seek(0)
            if file.write(data) != len(data):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            file.truncate()
            os.fsync(file.fileno())

        try:
            put(new)
        except OSError:
            put(old)
            raise
    return backup


def _limits_too_low(profile: Profile, text: str, name: str) -> list[str]:
    settings = mapping(load(text)) | read_models(text)[name].settings
    return [
        f"Set `{key}: {needed}` in the file. The answer needs more than llama-swap allows it now."
        for key, needed in limits_to_raise(profile).items()
        if not (given := str(settings.get(key))).isdecimal() or int(given) < needed
    ]


def _digest(entry: Entry) -> str:
    """Hash an entry's settings, and its expanded flags too, since a macro it uses may change."""
    return digest_of([repr(entry.settings), [group.words for group in entry.flags]])


def _is_as_left(read: _Read, text: str, path: Path, record: Written) -> bool:
    assert record.recipe
    command = record.recipe.command
    entry = command and read(text, path, Update(command, command)).get(record.recipe.entry or "")
    return bool(entry and _digest(entry) == record.digest)


def _name_of(entries: Mapping[str, Entry], profile: Profile, path: Path) -> str:
    route, model = profile.recommended.route, os.path.basename(profile.baseline.config.model)
    if route.origin and route.origin.path == str(path):
        return route.origin.name
    named = [name for name in (*route.names, profile.name) if name in entries]
    loading = [
        name
        for name, entry in entries.items()
        if any(g.name == "--model" and "".join(g.values).endswith(model) for g in entry.flags)
    ]
    if named or len(loading) == 1:
        return [*named, *loading][0]
    raise InputError(
        f"{'Several entries' if loading else 'No entry'} in {path} "
        f"{'load' if loading else 'loads'} {model}. Tune the one to change with `spectune NAME "
        f"--from @{path}`, or leave out --update and --output, and paste in the new entry."
    )


def _refuse_if_changed(
    entry: Entry, name: str, path: Path, text: str, first: Command, *, is_ours: bool
) -> None:
    origin = first.route.origin
    advice = "Tune it again, or add --force to write the answer's flags over the entry's own."
    if origin and origin.path == str(path):
        if origin.digest not in _states_leading_to(path, text):
            raise InputError(f"{path} has changed since the tune read it. {advice}")
    elif not is_ours:
        written = by_name(entry.flags)
        if differing := [
            each for each in Update(first, first).changes(entry.flags) if each in written
        ]:
            flags = shell_words(word for each in differing for word in written[each][-1].words)
            raise InputError(
                f"{name} in {path} has `{flags}`, and the command that was tuned did not. {advice}"
            )


def _states_leading_to(path: Path, text: str) -> list[str]:
    """The digests of the file, back to the last time that anyone but spectune changed it."""
    now = digest_of(text)
    chains = (each.states for each in updates_of(str(path)) if each.states[-1:] == [now])
    return max(chains, key=len, default=[now])


def _beyond_flags(update: Update, target: str) -> list[str]:
    before, after = update.before, update.after
    old, new = (Container.in_argv(each.argv) for each in (before, after))
    if lent := [each[1] for each in (new.options if new else ()) if is_lent(each)]:
        raise InputError(
            f"The answer loads a file that the container's mounts do not hold ({lent[0]}). Move it "
            "into a mounted folder, and tune again."
        )
    server = after.argv[after.server_index]
    is_elsewhere = target != LLAMA_SWAP and server != before.argv[before.server_index]
    notes = [f"It was measured with {server}. Make sure that this is what runs."] * is_elsewhere
    if after.env and not (old or new):
        assigned = shell_words(f"{name}={value}" for name, value in after.env.items())
        notes.append(f"It was measured with {assigned}. Variables are left as they are.")
    return notes
