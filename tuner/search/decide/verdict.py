"""Says what a run's measurements justify recommending."""

import math
from dataclasses import dataclass, replace

from tuner.core.config import Config
from tuner.core.errors import MeasurementError
from tuner.core.measurement import Outcome
from tuner.core.profile import Confirmation, Speedup, Step, Trial, Verdict
from tuner.core.timing import TIE
from tuner.core.units import count
from tuner.search.baseline import fault_of
from tuner.search.budget import MAX_PAIRS, total_for
from tuner.search.decide.ranking import leader
from tuner.search.proof import depth_of, loss_at_depth
from tuner.search.race import summarise
from tuner.search.run import IDLE, Run
from tuner.search.study.quality import why_refused

_UNCHANGED = Speedup(1, 1, 1)  # the baseline against itself
_NOISY = 0.1


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    config: Config
    reason: str
    speedup: Speedup | None = None
    confirmation: Confirmation | None = None


def decide(run: Run, *, has_alternatives: bool = True) -> Decision:
    decision = _from_trials(run, has_alternatives=has_alternatives)
    if decision.config != run.baseline:
        return _with_warnings(run, decision)
    launched = {(t.config.model, t.config.drafting) for t in run.trials if not _was_cut(t)}
    untried = [config for config in run.untried if (config.model, config.drafting) not in launched]
    if decision.verdict is not Verdict.KEEP or not untried:
        return decision
    reason = (
        f"{decision.reason} There was no time to try {untried[0].label}, which may be faster. "
        f"Try --budget {_longer_budget(run)}."
    )
    return Decision(Verdict.UNCONFIRMED, run.baseline, reason, None, decision.confirmation)


def _with_warnings(run: Run, decision: Decision) -> Decision:
    reason, depth = decision.reason, depth_of(run, decision.config)
    if loss := loss_at_depth(run, decision.config):
        reason += f" Warning: {loss}"
    if run.context_tokens and not (depth and depth.is_full):
        reason += " Warning: it was not proved with a full context, and may fail there."
    return replace(decision, reason=reason)


def _from_trials(run: Run, *, has_alternatives: bool) -> Decision:
    best = leader(run)
    if best is None:
        if run.interrupted:
            raise KeyboardInterrupt
        failed = [trial for trial in run.trials if fault_of(trial)]
        lossy = (t.config for t in run.trials if t.outcome is Outcome.OK and t.config.quant)
        refusals = [f"{c.quant} works, but {why}.\n" for c in lossy if (why := why_refused(run, c))]
        raise MeasurementError(
            f"Nothing could be measured that works: {len(failed)} of "
            f"{count(len(run.trials), 'launch')} failed or were ruled out. "
            f"The first error was: {fault_of(run.trials[0])}\n"
            f"{''.join(refusals[:1])}"
            "Fix that, and check that the baseline from --dry-run starts by hand."
        )
    if failure := _finalist_failure(run):
        reason = f"The finalist ({failure.config.label}) failed when run again: {failure.reason}."
        return Decision(Verdict.KEEP, run.baseline, reason, _UNCHANGED)
    if run.interrupted:
        reason = (
            "The run was interrupted; this is the best config measured so far. "
            "Run the same command again to go on with it."
        )
        return Decision(Verdict.UNCONFIRMED, _best_so_far(run, best), reason)
    if confirmation := summarise(run):
        return _from_confirmation(run, confirmation)
    if not run.baseline_works:
        reason = f"The baseline will not do ({fault_of(run.trials[0])}); this config does."
        return Decision(Verdict.FIXED, best.config, reason)
    if best.step is not Step.BASELINE:
        return Decision(Verdict.UNCONFIRMED, _best_so_far(run, best), _why_unconfirmed(run, best))

    # The last trial of each config, so that a failed proof speaks for it.
    tried = {t.config: t for t in run.trials if t.config != run.baseline and not _was_cut(t)}
    if tried:
        reason = f"The search tried {count(len(tried), 'other config')}, and found no gain."
        if failed := [t for t in tried.values() if t.outcome.is_failure]:
            reason += f" {len(failed)} failed (the first: {failed[0].reason})."
        if idle := sum(trial.excluded == IDLE for trial in tried.values()):
            reason += f" {idle} drafted too little to make a difference."
        if any(c.lossy_parts in run.qualities and not run.is_faithful(c) for c in tried):
            reason = reason.replace("no gain", "no gain within --max-kld")
    elif has_alternatives:
        reason = "The budget left no time to try another config. Give a longer --budget."
        return Decision(Verdict.UNCONFIRMED, run.baseline, reason)
    else:
        reason = "There was no other config to try."
    return Decision(Verdict.KEEP, run.baseline, reason, _UNCHANGED)


def _from_confirmation(run: Run, confirmation: Confirmation) -> Decision:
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
            f"not shown. {_what_would_settle(run, confirmation)}"
        )
        return Decision(Verdict.UNCONFIRMED, confirmation.finalist, reason, None, confirmation)
    reason = (
        f"The finalist ({confirmation.finalist.label}) looked better in the search, but on fresh "
        f"requests it was {figures}, which does not show a gain."
    )
    if confirmation.launch_noise > _NOISY:
        reason += f" {_too_noisy(confirmation)}"
    return Decision(Verdict.KEEP, run.baseline, reason, _UNCHANGED, confirmation)


def _what_would_settle(run: Run, confirmation: Confirmation) -> str:
    if confirmation.launch_noise > _NOISY:
        return _too_noisy(confirmation)
    raced = f"It was raced on {count(confirmation.requests, 'request')}"
    if confirmation.requests >= len(run.held_out):
        return f"{raced}, and the workload has no more to spare. Add prompts, and tune again."
    most = run.concurrency * (1 + MAX_PAIRS * run.budget.most_fresh_waves_per_pair)
    if confirmation.requests >= most and run.budget.is_stated:
        return f"{raced}, whose gains differ widely. Tune each kind of prompt by itself."
    return f"{raced}. To race more of them, try --budget {_longer_budget(run)}."


def _too_noisy(confirmation: Confirmation) -> str:
    return (
        "The machine is too noisy to decide on: like launches varied by "
        f"{confirmation.launch_noise:.0%}. Close other programs, and tune again."
    )


def _longer_budget(run: Run, least_seconds: float = 0) -> str:
    return f"{math.ceil(max(least_seconds, 2 * run.budget.expected_seconds) / 60)}m"


def _finalist_failure(run: Run) -> Trial | None:
    for trial in run.trials:
        is_finalist = trial.step is Step.CONFIRM and trial.config != run.baseline
        if is_finalist and trial.outcome.is_failure:
            return trial
    return None


def _was_cut(trial: Trial) -> bool:
    return trial.outcome is Outcome.RACED_OUT and not trial.samples


def _best_so_far(run: Run, best: Trial) -> Config:
    """The leader, unless the pairs that did finish speak against it."""
    saved = sum(
        sum(sample.seconds for sample in pair.baseline.samples)
        - sum(sample.seconds for sample in pair.finalist.samples)
        for pair in run.pairs
    )
    return run.baseline if saved < 0 else best.config


def _why_unconfirmed(run: Run, best: Trial) -> str:
    for trial in run.trials:
        if trial.step is Step.CONFIRM and trial.outcome.is_failure:
            return f"The baseline failed during the confirmation ({trial.reason})."
    needed = run.least_confirmation_seconds(run.paces[run.baseline] + run.paces[best.config])
    return (
        "There was no time to confirm it, so this is only the best config measured so far. "
        f"Try --budget {_longer_budget(run, total_for(needed) * 1.2)}."
    )
