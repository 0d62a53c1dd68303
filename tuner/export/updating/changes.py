"""Works out which flags of an entry must change for it to launch the *answer*, a tuned command.

An entry is a llama-swap model, a Compose service or a section of a router's preset.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath

from tuner.core.command import Command
from tuner.core.errors import InputError
from tuner.llama.environment import SECRET_FLAGS
from tuner.llama.flags import ADDRESS, Group, adds_up, split_argv

Flags = dict[str, list[Group]]  # keyed by flag name; in a change, an empty list removes the flag

# These flags are never changed: the answer omits them, or took them from whatever started the
# server.
_THE_USERS_OWN = (*ADDRESS, *SECRET_FLAGS, "-hft", "--alias")
# Maps a flag for a local file to the Hugging Face flags that it replaced, or that came with it.
_SOURCES = {
    "--model": ("--hf-repo", "-hff", "--hf-file", "--mmproj"),
    "--model-draft": ("--hf-repo-draft",),
}


@dataclass(frozen=True)
class Update:
    """A change from `before`, the command that an entry is known to launch, to `after`."""

    before: Command
    after: Command

    @property
    def old(self) -> Flags:
        return by_name(split_argv(self.before)[1])

    @property
    def new(self) -> Flags:
        return by_name(split_argv(self.after)[1])

    def changes(self, written: Iterable[Group]) -> Flags:
        """Return the flags to set or remove in an entry.

        `written` is the entry's present flags, with its macros and variables expanded.
        """
        held, old, new = by_name(written), self.old, self.new
        kept = set(_THE_USERS_OWN)
        for flag, others in _SOURCES.items():
            if flag not in held and flag in old and _same(old[flag], new.get(flag, [])):
                kept |= {flag, *others}
        changes = {}
        for name in (each for each in held | new if each not in kept):
            wanted = new.get(name, [])
            is_unknown = any("${" in value for g in held.get(name, []) for value in g.values)
            if not _same(old.get(name, []) if is_unknown else held.get(name, []), wanted):
                changes[name] = wanted
        return changes

    def refuse_variables(self, written: Iterable[Group]) -> None:
        """Raise InputError if the answer drops a setting that the entry makes by a variable.

        A flag outranks an `LLAMA_ARG_*` variable, but cannot unset it.
        """
        new, held = self.new, by_name(written)
        for name, groups in self.old.items():
            is_left = name not in new or (adds_up(name) and not _same(groups, new[name]))
            if is_left and name not in held and name not in _THE_USERS_OWN:
                raise InputError(
                    f"The answer drops `{' '.join(groups[-1].words)}`, which the entry sets "
                    "by a variable. Write that as a flag in its command, and add --force."
                )


def by_name(groups: Iterable[Group]) -> Flags:
    """Map each flag's name to its occurrences that count: the last, or all if they add up."""
    flags: Flags = {}
    for group in groups:
        flags[group.name] = [*flags.get(group.name, []) * adds_up(group.name), group]
    return flags


def _same(written: Sequence[Group], wanted: Sequence[Group]) -> bool:
    """Whether a flag as it is written already means what is wanted.

    This allows for the answer having absolute paths, and `on` after a bare `-fa`.
    """
    have, want = (
        [v for g in side for each in g.values for v in each.split(",")]
        for side in (written, wanted)
    )
    if not (written and wanted) or len(have) != len(want):
        return not (written or wanted) or (bool(written) and not have and want == ["on"])
    return all(map(_same_word, have, want))


def _same_word(written: str, wanted: str) -> bool:
    if written == wanted or not PureWindowsPath(wanted).root:
        return written == wanted
    tail = PureWindowsPath(re.sub(r"\A(~|\.\.?)([/\\]\.\.)*[/\\]", "", written)).parts
    return PureWindowsPath(wanted).parts[-len(tail) :] == tail
