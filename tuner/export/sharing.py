"""A profile as others may see it: in a report, or as JSON that is passed on.

It is built from what is known to be harmless. Everything that the user typed, or that names their
other files, stays out unless a rule here lets it in.
"""

import re
from dataclasses import asdict, replace

from tuner.core.command import Command
from tuner.core.errors import InputError
from tuner.core.profile import Profile, Trial
from tuner.core.provenance import Provenance, digest_of
from tuner.core.units import count
from tuner.export.document import Document
from tuner.export.harmless import harmless_argv, harmless_command, harmless_flags
from tuner.export.privacy import PLAIN_PLACE, without_quotes
from tuner.llama.grouping import split_argv
from tuner.store.encoding import from_document, to_json, without_home

# What was skipped is shown for a kind of drafter or a setting, and not for a file or a request.
_KIND_OR_SETTING = re.compile(r"(?:draft|ngram)-[\w-]+|(?!workload)[A-Za-z ]+", re.ASCII)


def for_sharing(profile: Profile) -> Profile:
    """Its paths have `~` for the home folder."""
    profile = without_quotes(profile)
    like, changes = profile.recommended, profile.changes
    pinned = split_argv(replace(like, argv=["", *profile.scenario.pinned], server_index=0))[1]
    pins = harmless_flags([list(group.words) for group in pinned])
    shared = replace(
        profile,
        recommended=harmless_command(profile.recommended),
        baseline=harmless_command(profile.baseline),
        changes=replace(
            changes, removed=harmless_flags(changes.removed), added=harmless_flags(changes.added)
        ),
        pareto=[replace(each, argv=harmless_argv(like, each.argv)) for each in profile.pareto],
        trade_offs=[replace(t, argv=harmless_argv(like, t.argv)) for t in profile.trade_offs],
        trials=[_trial(trial, like) for trial in profile.trials],
        scenario=replace(profile.scenario, pinned=tuple(word for pin in pins for word in pin)),
        skipped=[each for each in profile.skipped if _KIND_OR_SETTING.fullmatch(each.what)],
        notes=[note for note in profile.notes if note in profile.measuring_notes],
        provenance=_provenance(profile.provenance),
    )
    return from_document(without_home(asdict(shared)))


def describe_left_out(command: Command) -> str:
    if not command.left_out:
        return ""
    return (
        f"The command has {count(command.left_out, 'more setting')}, left out here as possibly "
        "private. Its owner can see all of it with spectune show."
    )


def _provenance(provenance: Provenance) -> Provenance:
    """The reasons for a retune can quote an error in the user's files."""
    retune = provenance.retune
    retune = retune and replace(retune, changes=[], original=harmless_command(retune.original))
    return replace(provenance, retune=retune)


def _trial(trial: Trial, like: Command) -> Trial:
    samples = [
        each
        if PLAIN_PLACE.fullmatch(each.request)
        else replace(each, request=f"request {digest_of(each.request)[:6]}")
        for each in trial.samples
    ]
    return replace(trial, argv=harmless_argv(like, trial.argv), samples=samples, log=None)


def shared_json(profile: Profile) -> Document:
    """The `json` export, which `show`, `export` and `retune` read on any machine."""
    shared = for_sharing(profile)
    try:
        text = to_json(shared, home_is_tilde=True)
    except ValueError as error:
        raise InputError(
            f"The profile {profile.name} holds a figure that is not a finite number, which JSON "
            "cannot hold. Correct the file, or tune again."
        ) from error
    return Document(f"{text}\n", list(filter(None, [describe_left_out(shared.recommended)])))
