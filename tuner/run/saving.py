"""Saves a run's profile, with all that a retune will need."""

import os
from contextlib import suppress
from pathlib import Path

from tuner.core.errors import InputError
from tuner.core.events import Noted, OnEvent, Saved
from tuner.core.files import read_text
from tuner.core.profile import Profile
from tuner.core.provenance import Fingerprint, Provenance, Settings, digest_of
from tuner.core.wishes import StrPath, path_text
from tuner.run.plan import Plan
from tuner.store.copies import drop_copies, save_copies, workload_text
from tuner.store.exports import exports_of
from tuner.store.profiles import load_profile, save_profile


def provenance_of(plan: Plan, fingerprint: Fingerprint) -> Provenance:
    wishes, space = plan.wishes, _space_text(plan.wishes.space)
    is_built_in = plan.workload.is_built_in
    settings = Settings(
        workload=path_text(wishes.workload) if is_built_in else _absolute(wishes.workload),
        workload_copy=digest_of(workload_text(plan.workload)),
        space=_absolute(wishes.space) if space else path_text(wishes.space),
        space_copy=space and digest_of(space),
        reserve_bytes=plan.reserve_bytes,
        max_vram_bytes=plan.max_vram_bytes,
        models_dirs=list(filter(None, map(_absolute, wishes.models_dirs))),
        max_kld=wishes.max_kld,
        keep_quant=wishes.keep_quant,
        has_default_context=plan.context_is_ours,
        reply_tokens=wishes.reply_tokens,
    )
    machine = "; ".join([*fingerprint.gpus, fingerprint.host])
    return Provenance(fingerprint.build.label, machine, fingerprint, settings)


def keep(profile: Profile, plan: Plan, on_event: OnEvent) -> Profile:
    """Saves the profile and returns it. A folder that cannot be written costs only a note."""
    settings = profile.provenance.settings
    try:
        path = save_profile(profile)
    except OSError as error:
        on_event(Noted(f"The profile cannot be saved ({error}). Set SPECTUNE_HOME elsewhere."))
        return profile
    try:
        save_copies(
            profile.name,
            [workload_text(plan.workload), *filter(None, [_space_text(plan.wishes.space)])],
        )
    except OSError as error:
        on_event(Noted(f"No copy of the workload is kept ({error}): a retune will need its file."))
    if load_profile(profile.name) != load_profile(path):
        text = f"Other commands go on using the earlier answer of {profile.name}."
        on_event(Noted(f"{text} To use this one instead, give them {path}."))
        on_event(Saved(path, str(path)))
        return profile
    drop_copies(profile.name, but=[settings.workload_copy, settings.space_copy])
    if profile.provenance.retune is None:  # a retune refreshes exported files itself
        for exported, recipe in exports_of(profile.name):
            if exported.exists() and recipe.command != profile.recommended:
                on_event(Noted(f"{exported} is from an earlier tune. Export again to update it."))
    on_event(Saved(path, profile.name))
    return profile


def _absolute(path: StrPath | None) -> str | None:
    return None if path is None else os.path.abspath(os.path.expanduser(path))


def _space_text(space: StrPath | None) -> str | None:
    """The text of the user's search space file. None for a built-in space or an unreadable file."""
    if (path := _absolute(space)) and os.path.isfile(path):
        with suppress(InputError):
            return read_text(Path(path), "search space")
    return None
