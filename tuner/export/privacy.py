"""Takes the server's own words out of a profile, since its errors can quote a prompt or a reply.

Only what is known to be safe stays: spectune's own sentences, and the lines that llama.cpp logs
about loading and memory.
"""

import re
from dataclasses import replace

from tuner.core.measurement import Outcome
from tuner.core.profile import Profile, Trial

_LEFT_OUT = "the server's message is left out"
_OUR_VERDICTS = (Outcome.RACED_OUT, Outcome.SPILLED, Outcome.TIMED_OUT)
# Ours, and then the dots that a loading server prints before its next line.
_PREAMBLE = re.compile(r"(?:past \d+ tokens of context: )?\.*")
_SAFE = re.compile(
    r"the server (?:exited with|was ended by|ran, but)|the connection failed|cannot run "
    r"|what answers on port |no tool call parsed|its replies (?:are empty|loop)|it breaks "
    r"|(?:llama_(?:model|init|kv|context)\w*|ggml_\w+|gguf_\w+|alloc_tensor_range|graph_reserve"
    r"|common_(?:init|speculative)\w*|(?:srv +)?load_model): "
    r"|\w+: (?:allocating [\d.]+ MiB|failed to allocate) "
    r"|(?:CUDA|ROCm) error: |\S+:\d+: GGML_ASSERT\("
)
# A request is named by its place. In a folder, that has its file's name, often a chat's title.
PLAIN_PLACE = re.compile(r"(?:(?:code|chat|prose) )?line \d+(?:, (?:record|turn) \d+)*")
_REFUSAL = re.compile(r"(HTTP \d{3}): .*", re.DOTALL)


def without_quotes(profile: Profile) -> Profile:
    swaps = {
        trial.reason: reason
        for trial in profile.trials
        if trial.reason and (reason := _safe_reason(trial)) != trial.reason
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


def _safe_reason(trial: Trial) -> str:
    reason = trial.reason or ""
    preamble = _PREAMBLE.match(reason)
    start = preamble.end() if preamble else 0
    if trial.outcome in _OUR_VERDICTS or _SAFE.match(reason, start):
        return _cut_refusal(reason)
    # A refusal follows its request's id, such as "line 7"; a line of the log could follow anything.
    refusal = re.match(r"(?:([^:]{1,300}): )?(HTTP \d{3})\b", reason[start:])
    if not refusal or (refusal[1] and trial.outcome is not Outcome.BAD_OUTPUT):
        return reason[:start] + _LEFT_OUT
    kept = refusal[0] if PLAIN_PLACE.fullmatch(refusal[1] or "") else refusal[2]
    return f"{reason[:start]}{kept}; {_LEFT_OUT}"


def _cut_refusal(text: str) -> str:
    """Nothing marks where the server's message ends, so the rest of the text goes with it."""
    if not (refusal := _REFUSAL.search(text)):
        return text
    kept = text[: refusal.end(1)]
    brackets = ")" * (kept.count("(") - kept.count(")"))
    return f"{kept}; {_LEFT_OUT}{brackets}{'.' * text.endswith(').')}"
