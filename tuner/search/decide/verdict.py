"""Says what the history justifies recommending, and why."""

import math
from dataclasses import dataclass, replace

from tuner.core.config import Config
from tuner.core.errors import MeasurementError
from tuner.core.measurement import Outcome
from tuner.core.profile import Confirmation, Speedup, Step, Trial, Verdict
from tuner.core.timing import TIE, slowdown_at_depth
from tuner.core.units import count
from tuner.search.budget import MAX_PAIRS, total_for
from tuner.search.decide.confirmation import summarise
from tuner.search.decide.eligibility import IDLE, Ground, judged_trials, needs_a_score, why_refused
from tuner.search.decide.ranking import challengers, leader
from tuner.search.entries import Untried
from tuner.search.history import History

_UNCHANGED = Speedup(1, 1, 1)  # the baseline against itself
_NOISY = 0.1
_SLOWER_AT = 1.15  # the speeds in a filled context come from a few tokens each


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    config: Config
    reason: str
    speedup: Speedup | None = None
    confirmation: Confirmation | None = None


def decide(history: History) -> Decision:
    decision = _from_trials(history)
    too_large = [t for t in challengers(history, Ground.MEMORY) if t.step is not Step.BASELINE]
    if too_large and decision.verdict in (Verdict.KEEP, Verdict.UNCONFIRMED):
        why = (
            f"A faster config ({too_large[0].config.label}) is ruled out: {too_large[0].excluded}."
        )
        decision = replace(decision, reason=f"{decision.reason} {why}")
    if decision.config != history.baseline:
        return _with_warnings(history, decision)
    launched = {(t.config.model, t.config.drafting) for t in history.launches if not _was_cut(t)}
    wanted = (each.config for each in history.every(Untried))
    untried = [config for config in wanted if (config.model, config.drafting) not in launched]
    if decision.verdict is not Verdict.KEEP or not untried:
        return decision
    reason = (
        f"{decision.reason} There was no time to try {untried[0].label}, which may be faster. "
        f"Try --budget {_longer_budget(history)}."
    )
    return Decision(Verdict.UNCONFIRMED, history.baseline, reason, None, decision.confirmation)


def loss_at_depth(history: History, config: Config) -> str | None:
    """Says so if `config` generates clearly more slowly than the baseline in a filled context."""
    ours, theirs = history.depth_of(config), history.depth_of(history.baseline)
    if not (ours and theirs and slowdown_at_depth(ours, theirs) > _SLOWER_AT):
        return None
    return (
        f"with {ours.tokens} tokens in the context, it is slower than the baseline: "
        f"{ours.tokens_per_second:.1f} tokens/s against {theirs.tokens_per_second:.1f}. "
        "If yours run that full, tune on longer prompts."
    )


def _with_warnings(history: History, decision: Decision) -> Decision:
    reason, depth = decision.reason, history.depth_of(decision.config)
    if loss := loss_at_depth(history, decision.config):
        reason += f" Warning: {loss}"
    if history.brief.context_tokens and not (depth and depth.is_full):
        reason += " Warning: it was not proved with a full context, and may fail there."
    return replace(decision, reason=reason)


def _from_trials(history: History) -> Decision:
    best, trials, space = leader(history), judged_trials(history), history.brief.space
    if best is None:
        if history.interrupted:
            raise KeyboardInterrupt
        failed = [trial for trial in trials if trial.fault]
        lossy = (t.config for t in trials if t.outcome is Outcome.OK and t.config.quant)
        refusals = [f"{c.quant} works, but {w}.\n" for c in lossy if (w := why_refused(history, c))]
        raise MeasurementError(
            f"Nothing could be measured that works: {len(failed)} of "
            f"{count(len(trials), 'launch')} failed or were ruled out. "
            f"The first error was: {trials[0].fault}\n"
            f"{''.join(refusals[:1])}"
            "Fix that, and check that the baseline from --dry-run starts by hand."
        )
    raced = history.launches_of(history.finalist) if history.finalist else ()
    if failure := next((trial for trial in raced if trial.outcome.is_failure), None):
        reason = f"The finalist ({failure.config.label}) failed when run again: {failure.reason}."
        return Decision(Verdict.KEEP, history.baseline, reason, _UNCHANGED)
    if history.interrupted:
        reason = (
            "The run was interrupted; this is the best config measured so far. "
            "Run the same command again to go on with it."
        )
        return Decision(Verdict.UNCONFIRMED, _best_so_far(history, best), reason)
    if confirmation := summarise(history):
        return _from_confirmation(history, confirmation)
    if not history.baseline_works:
        reason = f"The baseline will not do ({trials[0].fault}); this config does."
        return Decision(Verdict.FIXED, best.config, reason)
    if best.step is not Step.BASELINE:
        reason = _why_unconfirmed(history, best)
        return Decision(Verdict.UNCONFIRMED, _best_so_far(history, best), reason)

    # The last trial of each config, so that a failed proof speaks for it.
    tried = {t.config: t for t in trials if t.config != history.baseline and not _was_cut(t)}
    if tried:
        reason = f"The search tried {count(len(tried), 'other config')}, and found no gain."
        if failed := [t for t in tried.values() if t.outcome.is_failure]:
            reason += f" {len(failed)} failed (the first: {failed[0].reason})."
        if idle := sum(trial.excluded == IDLE for trial in tried.values()):
            reason += f" {idle} drafted too little to make a difference."
        if any(why_refused(history, c) and not needs_a_score(history, c) for c in tried):
            reason = reason.replace("no gain", "no gain within --max-kld")
    elif space.has_alternatives or (space.choices and history.baseline.drafters):
        reason = "The budget left no time to try another config. Give a longer --budget."
        return Decision(Verdict.UNCONFIRMED, history.baseline, reason)
    else:
        reason = "There was no other config to try."
    return Decision(Verdict.KEEP, history.baseline, reason, _UNCHANGED)


def _from_confirmation(history: History, confirmation: Confirmation) -> Decision:
    speedup = confirmation.speedup
    figures = (
        f"{speedup.estimate:.2f} times as fast as the baseline "
        f"(90% interval {speedup.low:.2f} to {speedup.high:.2f})"
    )
    if confirmation.is_win:
        reason = f"{figures}."
        losing = 1 / max(TIE, 1 + confirmation.launch_noise)
        for gain in confirmation.categories:
            if gain.speedup < losing:
                reason += (
                    f" Warning: it is slower on {gain.category} ({gain.speedup:.2f} times the "
                    f"baseline's speed, on {count(gain.requests, 'request')})."
                )
        return Decision(Verdict.FASTER, confirmation.finalist, reason, speedup, confirmation)
    if confirmation.is_likely:
        reason = (
            f"The finalist ({confirmation.finalist.label}) was {figures}, so a gain is likely but "
            f"not shown. {_what_would_settle(history, confirmation)}"
        )
        return Decision(Verdict.UNCONFIRMED, confirmation.finalist, reason, None, confirmation)
    reason = (
        f"The finalist ({confirmation.finalist.label}) looked better in the search, but on fresh "
        f"requests it was {figures}, which does not show a gain."
    )
    if confirmation.launch_noise > _NOISY:
        reason += f" {_too_noisy(confirmation)}"
    return Decision(Verdict.KEEP, history.baseline, reason, _UNCHANGED, confirmation)


def _what_would_settle(history: History, confirmation: Confirmation) -> str:
    if confirmation.launch_noise > _NOISY:
        return _too_noisy(confirmation)
    raced = f"It was raced on {count(confirmation.requests, 'request')}"
    if confirmation.requests >= len(history.held_out):
        return f"{raced}, and the workload has no more to spare. Add prompts, and tune again."
    budget = history.brief.budget
    most = history.brief.concurrency * (1 + MAX_PAIRS * budget.most_fresh_waves_per_pair)
    if confirmation.requests >= most and budget.is_stated:
        return f"{raced}, whose gains differ widely. Tune each kind of prompt by itself."
    return f"{raced}. To race more of them, try --budget {_longer_budget(history)}."


def _too_noisy(confirmation: Confirmation) -> str:
    return (
        "The machine is too noisy to decide on: like launches varied by "
        f"{confirmation.launch_noise:.0%}. Close other programs, and tune again."
    )


def _longer_budget(history: History, least_seconds: float = 0) -> str:
    return f"{math.ceil(max(least_seconds, 2 * history.expected_seconds) / 60)}m"


def _was_cut(trial: Trial) -> bool:
    return trial.outcome is Outcome.RACED_OUT and not trial.samples


def _best_so_far(history: History, best: Trial) -> Config:
    """The leader, unless the pairs that did finish speak against it."""
    saved = sum(
        sum(sample.seconds for sample in pair.baseline.samples)
        - sum(sample.seconds for sample in pair.finalist.samples)
        for pair in history.pairs_of(best.config)
    )
    return history.baseline if saved < 0 else best.config


def _why_unconfirmed(history: History, best: Trial) -> str:
    for trial in history.launches_of(history.baseline):
        if trial.step is Step.CONFIRM and trial.outcome.is_failure:
            return f"The baseline failed during the confirmation ({trial.reason})."
    pair = history.paces[history.baseline] + history.paces[best.config]
    needed = history.brief.least_confirmation_seconds(pair)
    return (
        "There was no time to confirm it, so this is only the best config measured so far. "
        f"Try --budget {_longer_budget(history, total_for(needed) * 1.2)}."
    )
