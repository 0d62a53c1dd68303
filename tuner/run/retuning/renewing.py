"""Tunes a saved profile again, starting from its answer: the command that it recommends.

That answer is the baseline, so it gives way only to a confirmed gain, or if it no longer works.
"""

from dataclasses import replace

from tuner.core.command import Command
from tuner.core.config import Config, Learned
from tuner.core.errors import DeviceBusy, InputError
from tuner.core.events import Event, Noted, OnEvent, Saved
from tuner.core.measurement import Outcome, Sample
from tuner.core.profile import AtDepth, Profile, Step, Verdict
from tuner.core.provenance import Drift, Fingerprint, Retune
from tuner.core.settings import SETTINGS
from tuner.core.timing import by_request, speed_of
from tuner.core.units import count
from tuner.core.wishes import Wishes
from tuner.core.wording import describe_drift
from tuner.export.refreshing import refresh_exports
from tuner.llama.flags import split_argv, value_in
from tuner.predict.quality import EXACT_KV_TYPES
from tuner.run.fingerprint import take_fingerprint
from tuner.run.plan import Plan
from tuner.run.retuning.crowding import why_crowded
from tuner.run.retuning.replanning import replan, server_of, with_the_same_quality
from tuner.run.retuning.rival import Rival, against_the_first, first_template, last_race
from tuner.run.retuning.sequel import sequel_to
from tuner.run.saving import keep
from tuner.run.stages import carry_out
from tuner.store.exports import exports_of
from tuner.store.profiles import (
    first_command,
    is_namesake,
    is_unconfirmed_tune,
    list_profiles,
    load_history,
    load_profile,
)

# A slowdown since the last run is reported only if it exceeds both this share and this multiple of
# the launch noise. The two runs' launches did not alternate, so only a wide gap says anything.
_LEAST_SLOWDOWN, _NOISES = 0.1, 2.5


def renew(
    old: Profile,
    changes: list[str],
    given: Wishes,
    on_event: OnEvent,
    started: float,
    *,
    force: bool,
) -> Profile:
    """Retunes `old` and returns the new revision. If it raises, no profile or export changed."""
    if left_out := old.recommended.left_out:
        raise InputError(
            f"This is a shared copy of {old.name}, without {count(left_out, 'private setting')} of "
            "its command. Retune the profile that it was exported from, or tune your own command."
        )
    if is_namesake(old):
        raise InputError(
            f"Another profile is saved as {old.name}, and this retune would take over its name "
            'and its exports. Change "name" in the file first.'
        )
    for change in changes:
        on_event(Noted(change))
    # An unconfirmed answer has yet to beat the user's command, so that command is the baseline
    # again. A scheduled retune keeps the answer as the baseline, as it may be in use.
    is_unsettled = is_unconfirmed_tune(old) and not (old.interrupted or given.is_unattended)
    is_unsettled &= not changes or old.recommended != old.baseline
    is_hidden = is_unsettled and old in load_history(old.name) and load_profile(old.name) != old
    original = first_command(old)
    plan, has_old_answer = (
        (replan(old, original, given), False) if is_unsettled else _plan(old, given)
    )
    if has_old_answer:
        plan = replace(plan, learned=_learned(old, take_fingerprint(plan)))
    if (has_old_answer and old.recommended == old.baseline) or is_unsettled:
        is_unchanged = not (changes or force)
        plan = replace(plan, sequel=sequel_to(old, plan.workload, is_unchanged=is_unchanged))
    first = first_template(old, plan, given)
    is_from_the_original = first is plan.template or not has_old_answer

    def why_not_to_trust(new: Profile) -> str | None:
        return None if force or new.verdict is not Verdict.FIXED else why_crowded(old, new.gpus)

    def finish(new: Profile) -> Profile:
        if new.interrupted or why_not_to_trust(new):
            return new
        drift = measure_drift(old, new) if has_old_answer else None
        new = _against_the_old_answer(old, new, plan, drift) if has_old_answer else new
        new = new if is_from_the_original else against_the_first(new, first, given)
        record = Retune(changes, old.provenance.build_name, drift, original, is_from_the_original)
        new = replace(new, provenance=replace(new.provenance, retune=record))
        is_still_open = is_unsettled and not changes and new.verdict is Verdict.UNCONFIRMED
        if is_still_open or (is_hidden and new.verdict is not Verdict.FASTER):
            return keep(new, plan, on_event)  # as a tune would, which leaves exported files alone
        return _publish(old, new, plan, on_event)

    rematch = None
    if first and not is_from_the_original:
        last_gain = max(old.gain.estimate if old.gain else 1, 1)
        rematch = Rival(first, last_gain, last_race(old, plan), on_event).race
    new = carry_out(plan, on_event, started, finish, rematch)
    if new.interrupted:
        raise KeyboardInterrupt
    if crowded := why_not_to_trust(new):
        raise DeviceBusy(
            f"{crowded} The previous answer failed, perhaps only for that reason, so it is not "
            "replaced. Free the memory and retune, or give --force to tune for what is left."
        )
    return new


def _plan(old: Profile, given: Wishes) -> tuple[Plan, bool]:
    """The plan, and whether its baseline is the previous answer."""
    original = first_command(old)
    has_other_quant = old.recommended.config.model != original.config.model
    try:
        plan = replan(old, old.recommended, replace(given, keep_quant=has_other_quant))
        # Quality is judged against the baseline, so a second loss would add to the first.
        is_lossy = has_other_quant or _kv_type(old.recommended) not in (
            _kv_type(original),
            *EXACT_KV_TYPES,
        )
        return with_the_same_quality(plan, old) if is_lossy else plan, True
    except InputError as error:
        if has_other_quant and given.is_unattended:
            raise InputError(
                "The previous answer cannot run, and your first command has other weights, which "
                f"a scheduled retune never switches to. Run `spectune retune {old.name}` yourself. "
                f"{error}"
            ) from error
        try:
            plan = replan(old, original, given)
        except InputError:
            raise InputError(f"{old.name} cannot be retuned. {error}") from error
        note = f"The previous answer cannot run, so your first command is tuned afresh. {error}"
        return replace(plan, notes=(*plan.notes, note)), False


def _kv_type(command: Command) -> str:
    setting = SETTINGS["kv_type"]
    return str(
        value_in(setting, (each.words for each in split_argv(command)[1])) or setting.default
    )


def _learned(old: Profile, now: Fingerprint) -> Learned:
    """The speed estimates of the last run, or none if the workload, weights or hardware changed."""
    then = old.provenance.fingerprint
    headers = {model.path: model.header for model in then.models}
    is_replaced = any(headers.get(m.path, m.header) != m.header for m in now.models)
    return {} if is_replaced or _grounds(then) != _grounds(now) else old.learned


def _grounds(fingerprint: Fingerprint) -> object:
    return fingerprint.host, fingerprint.gpus, fingerprint.workload


def _against_the_old_answer(old: Profile, new: Profile, plan: Plan, drift: Drift | None) -> Profile:
    if new.verdict is Verdict.UNCONFIRMED and new.recommended != new.baseline:
        config = new.baseline.config
        depths = [t.depth for t in new.trials if t.step is Step.BASELINE and t.config == config]
        new = replace(
            new,
            reason=f"The previous answer stays until another is confirmed as faster. {new.reason}",
            recommended=new.baseline,
            changes=plan.template.changes(config, new.scenario),
            proof=depths[-1] if depths else None,
            quality=None,
            depths=[AtDepth(d.tokens, d.baseline, d.baseline) for d in new.depths if d.baseline],
            findings=[finding for finding in new.findings if not finding.won],
        )
    if old.quality:  # the earlier loss of quality carries over, and no more was allowed
        points = [replace(point, quality=old.quality) for point in new.pareto]
        new = replace(new, quality=old.quality, pareto=points)
    if new.recommended == new.baseline:
        new = replace(new, is_slower_at_depth=old.is_slower_at_depth)
    notes = [describe_drift(drift)] if drift and drift.is_slowdown else []
    return replace(new, notes=new.notes + notes, measuring_notes=new.measuring_notes + notes)


def _publish(old: Profile, new: Profile, plan: Plan, on_event: OnEvent) -> Profile:
    """Saves the new profile, and refreshes its exported files only if it could be saved."""

    def translate(profile: Profile, command: Command) -> Command:
        return replan(profile, command, Wishes(keep_quant=True)).overview.baseline

    events: list[Event] = []
    earlier = [each for each in load_history(old.name) if each != old]
    new = keep(new, plan, events.append)
    if any(isinstance(event, Saved) for event in events):
        events += map(Noted, refresh_exports([*earlier, old], new, translate))
        events += map(Noted, _left_behind(old, new))
    for event in events:
        on_event(event)
    return new


def _left_behind(old: Profile, new: Profile) -> list[str]:
    """Notes on other profiles whose exported commands are still written for the replaced build."""

    def build(profile: Profile) -> tuple[str, str]:
        return server_of(profile.recommended), profile.provenance.fingerprint.build.digest

    return [
        f"{each.name} has exported files too, for the earlier build: `spectune retune {each.name}`."
        for each in list_profiles()
        if build(each) == build(old) != build(new) and exports_of(each.name)
    ]


def measure_drift(old: Profile, new: Profile) -> Drift | None:
    """Compares the speed of `old`'s recommended command then with its speed as `new`'s baseline."""
    if old.workload.digest != new.workload.digest:
        return None  # a request's id may stand for another prompt now
    before, now = _launches(old, old.recommended.config), _launches(new, new.baseline.config)
    timed_now = {sample.request for samples in now for sample in samples}
    reference = by_request([s for samples in before for s in samples if s.request in timed_now])
    if not reference:
        return None
    was, has_become = (speed_of(each, reference).tokens_per_second for each in (before, now))
    noise = max((p.confirmation.launch_noise for p in (old, new) if p.confirmation), default=0)
    return Drift(was, has_become, has_become * (1 + max(_LEAST_SLOWDOWN, _NOISES * noise)) < was)


def _launches(profile: Profile, config: Config) -> list[list[Sample]]:
    return [t.samples for t in profile.trials if t.config == config and t.outcome is Outcome.OK]
