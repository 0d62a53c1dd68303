"""Keeps what is private out of a profile, and out of the copy that others may see.

Both are built from what is known to be safe. A server's errors can quote a prompt, so a profile
has only spectune's own sentences and llama.cpp's lines about loading and memory. A shared copy
also lacks whatever the user typed, or names their other files, unless a rule here lets it in.
"""

import re
from dataclasses import asdict, replace

from tuner.core.command import Command
from tuner.core.errors import InputError
from tuner.core.measurement import Outcome
from tuner.core.profile import Profile, Trial
from tuner.core.provenance import Provenance, digest_of
from tuner.core.units import count
from tuner.export.document import Document
from tuner.export.harmless import harmless_argv, harmless_command, harmless_flags
from tuner.llama.flags import split_argv
from tuner.store.encoding import from_document, to_json, without_home

_LEFT_OUT = "the server's message is left out"
_OUR_VERDICTS = (Outcome.RACED_OUT, Outcome.SPILLED, Outcome.TIMED_OUT)
# What may precede a failure's message: spectune's own prefix, and a loading server's dots.
_PREAMBLE = re.compile(r"(?:past \d+ tokens of context: )?\.*")
_SAFE = re.compile(
    r"the server (?:exited with|was ended by|ran, but)|the connection failed|cannot run "
    r"|what answers on port |no tool call parsed|its replies (?:are empty|loop)|it breaks "
    r"|(?:llama_(?:model|init|kv|context)\w*|ggml_\w+|gguf_\w+|alloc_tensor_range|graph_reserve"
    r"|common_(?:init|speculative)\w*|(?:srv +)?load_model): "
    r"|\w+: (?:allocating [\d.]+ MiB|failed to allocate) "
    r"|(?:CUDA|ROCm) error: |\S+:\d+: GGML_ASSERT\("
)
# A request is named by its place, such as "line 7". In a folder, the place also has the file's
# name, often a chat's title, so only places of this plain form are shared.
PLAIN_PLACE = re.compile(r"(?:(?:code|chat|prose) )?line \d+(?:, (?:record|turn) \d+)*")
_REFUSAL = re.compile(r"(HTTP \d{3}): .*", re.DOTALL)
# A shared copy lists a skipped kind of drafter or setting, but not a skipped file or request.
_KIND_OR_SETTING = re.compile(r"(?:draft|ngram)-[\w-]+|(?!workload)[A-Za-z ]+", re.ASCII)


def without_quotes(profile: Profile) -> Profile:
    swaps = {
        trial.reason: reason
        for trial in profile.trials
        if trial.reason and (reason := safe_reason(trial.outcome, trial.reason)) != trial.reason
    }

    def clean(text: str) -> str:
        for quote in sorted(swaps, key=len, reverse=True):
            text = text.replace(quote, swaps[quote])
        return _cut_refusal(text)

    return replace(
        profile,
        reason=clean(profile.reason),
        trials=[
            replace(
                trial,
                reason=trial.reason and swaps.get(trial.reason, trial.reason),
                excluded=trial.excluded and clean(trial.excluded),
            )
            for trial in profile.trials
        ],
        notes=list(map(clean, profile.notes)),
        measuring_notes=list(map(clean, profile.measuring_notes)),
        cliffs=[replace(each, description=clean(each.description)) for each in profile.cliffs],
        skipped=[replace(each, why=clean(each.why)) for each in profile.skipped],
        findings=[replace(each, why=clean(each.why)) for each in profile.findings],
        trade_offs=[replace(each, why=clean(each.why)) for each in profile.trade_offs],
    )


def safe_reason(outcome: Outcome, reason: str | None) -> str:
    """Why a launch failed, without any words of the server's that might quote a prompt."""
    reason = reason or ""
    preamble = _PREAMBLE.match(reason)
    start = preamble.end() if preamble else 0
    if outcome in _OUR_VERDICTS or _SAFE.match(reason, start):
        return _cut_refusal(reason)
    # A refusal follows its request's id, such as "line 7"; a line of the log could follow anything.
    refusal = re.match(r"(?:([^:]{1,300}): )?(HTTP \d{3})\b", reason[start:])
    if not refusal or (refusal[1] and outcome is not Outcome.BAD_OUTPUT):
        return reason[:start] + _LEFT_OUT
    kept = refusal[0] if PLAIN_PLACE.fullmatch(refusal[1] or "") else refusal[2]
    return f"{reason[:start]}{kept}; {_LEFT_OUT}"


def _cut_refusal(text: str) -> str:
    """Remove the server's message that follows "HTTP 400: " or the like.

    Nothing marks where that message ends, so the rest of the text goes with it.
    """
    if not (refusal := _REFUSAL.search(text)):
        return text
    kept = text[: refusal.end(1)]
    brackets = ")" * (kept.count("(") - kept.count(")"))
    return f"{kept}; {_LEFT_OUT}{brackets}{'.' * text.endswith(').')}"


def for_sharing(profile: Profile) -> Profile:
    """Return a copy of the profile that is safe to share, with `~` for the home folder."""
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
    """Strip a retune's record for sharing: its reasons can quote an error in the user's files."""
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
