"""Says what the history justifies recommending, and why.

The *leader* is the search's best config. It is called faster only if it wins the *confirmation*, a
race against the baseline.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from tuner.core.config import Config
from tuner.core.errors import MeasurementError
from tuner.core.measurement import Outcome
from tuner.core.profile import Confirmation, Speedup, Step, Trial, Verdict
from tuner.core.timing import TIE, by_request, relative_time
from tuner.core.units import count
from tuner.core.wording import describe_gain
from tuner.search.budget import total_for
from tuner.search.decide.confirmation import gain_so_far, summarise
from tuner.search.decide.depths import loss_at_depth
from tuner.search.decide.eligibility import (
    IDLE,
    Ground,
    judged_trials,
    needs_a_score,
    setbacks,
    why_refused,
)
from tuner.search.decide.ranking import challengers, contenders, leader, may_win
from tuner.search.entries import Untried
from tuner.search.history import History

_UNCHANGED = Speedup(1, 1, 1)  # the baseline against itself
_AFTERWARDS = (Step.FRONT, Step.PROBE)
_NOISY, _FEW_PROMPTS = 0.1, 5


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    config: Config
    reason: str
    speedup: Speedup | None = None
    confirmation: Confirmation | None = None
    # For an unconfirmed verdict: the words that introduce the retune command, and the least budget
    # that it needs.
    first_step: str = "To go on from here, run"
    needed_seconds: float = 0


def decide(history: History, name: str) -> Decision:
    """Returns the verdict, the config to recommend, and the reason.

    `name` is the profile's, for the retune command that would settle an unconfirmed verdict.
    """
    decision = _with_caveats(history, _from_trials(history))
    reason = decision.reason
    if decision.verdict is Verdict.UNCONFIRMED and not history.interrupted:
        minutes = math.ceil(max(decision.needed_seconds, history.expected_seconds) / 60)
        budget = f" --budget {minutes}m" * history.brief.budget.is_stated
        reason += f" {decision.first_step} `spectune retune {name}{budget}`."
    raced = (trial for trial in setbacks(history) if trial.step is Step.CONFIRM)
    if failure := next((trial for trial in raced if trial.outcome.is_failure), None):
        reason += f" One config ({failure.config.label}) looked faster, but failed when it ran "
        reason += f"again: {failure.reason}."
    return replace(decision, reason=reason)


class Lead(NamedTuple):
    config: Config
    gain: float | None  # None for the baseline itself, and where the baseline does not work
    is_confirmed: bool


def lead_in(history: History) -> Lead | None:
    """What would be recommended if the run ended now."""
    if not (trial := answer_in(history)):
        return None
    if trial.config == history.baseline or not history.baseline_works:
        return Lead(trial.config, None, False)
    if (race := summarise(history)) and race.finalist == trial.config:
        return Lead(trial.config, race.speedup.estimate, race.is_win)
    time = history.relative_time(trial.samples)
    return Lead(trial.config, 1 / time if time else None, False)


def answer_in(history: History) -> Trial | None:
    """The first trial of the config that would be recommended now."""
    config = _from_trials(history).config if leader(history) else None
    return next((trial for trial in contenders(history) if trial.config == config), None)


def _with_caveats(history: History, decision: Decision) -> Decision:
    too_large = [t for t in challengers(history, Ground.MEMORY) if t.step is not Step.BASELINE]
    if too_large and decision.verdict in (Verdict.KEEP, Verdict.UNCONFIRMED):
        why = (
            f"A faster config ({too_large[0].config.label}) is ruled out: {too_large[0].excluded}."
        )
        decision = replace(decision, reason=f"{decision.reason} {why}")
    if decision.config != history.baseline:
        return _with_warnings(history, decision)
    launched = {trial.config for trial in history.launches if not _was_cut(trial)}
    untried = [each.config for each in history.every(Untried) if each.config not in launched]
    if decision.verdict is not Verdict.KEEP or not untried:
        return decision
    reason = f"{decision.reason} There was no time to try {untried[0].label}, which may be faster."
    return _unsearched(history, reason, decision.confirmation)


def _unsearched(history: History, reason: str, race: Confirmation | None = None) -> Decision:
    seconds = 2 * history.expected_seconds
    return Decision(
        Verdict.UNCONFIRMED, history.baseline, reason, None, race, needed_seconds=seconds
    )


def _with_warnings(history: History, decision: Decision) -> Decision:
    reason, depth = decision.reason, history.depth_of(decision.config)
    if loss := loss_at_depth(history, decision.config):
        reason += f" Warning: {loss}"
    if history.brief.context_tokens and not (depth and depth.is_full):
        part = f" (only to {depth.tokens} tokens)" if depth else ""
        reason += f" Warning: it was not tested with a full context{part}, and may fail there."
    return replace(decision, reason=reason)


def _from_trials(history: History) -> Decision:
    best, trials, space = leader(history), judged_trials(history), history.brief.space
    rival = history.brief.baseline_name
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
            "Start the Baseline command above by hand to see all of llama-server's output, or run "
            "`spectune doctor`."
        )
    if history.interrupted:
        reason = (
            "The run was interrupted; this is the best config measured so far. "
            "Run the same command again to go on with it."
        )
        return Decision(Verdict.UNCONFIRMED, _best_so_far(history, best), reason)
    if not may_win(history, history.baseline):
        reason = f"This command works, and {rival} did not: {trials[0].fault}."
        return Decision(Verdict.FIXED, best.config, reason)
    if (confirmation := summarise(history)) and may_win(history, confirmation.finalist):
        return _from_confirmation(history, confirmation)
    if best.step is not Step.BASELINE:
        return _unraced(history, best)

    # Each config's last trial is kept, so that a failed full-context test counts against it.
    tried = {
        t.config: t
        for t in trials
        if t.config != history.baseline and not _was_cut(t) and t.step not in _AFTERWARDS
    }
    if tried:
        reason = f"spectune tried {count(len(tried), 'other config')}, and found no gain."
        if failed := [t for t in tried.values() if t.outcome.is_failure]:
            reason += f" {len(failed)} failed (the first: {failed[0].reason})."
        if idle := sum(trial.excluded == IDLE for trial in tried.values()):
            reason += f" {idle} drafted too little to make a difference."
        if any(why_refused(history, c) and not needs_a_score(history, c) for c in tried):
            reason = reason.replace("no gain", "no gain within --max-kld")
    elif history.every(Untried):
        return _unsearched(history, "The budget left no time to try another config.")
    elif space.has_alternatives or (space.allows_no_drafter and history.baseline.drafters):
        reason = "No other config is predicted to be faster, so none was raced."
    else:
        reason = "There was no other config to try."
    return Decision(Verdict.KEEP, history.baseline, reason, _UNCHANGED)


def _from_confirmation(history: History, confirmation: Confirmation) -> Decision:
    speedup = confirmation.speedup
    figures = describe_gain(speedup, history.brief.baseline_name, history.brief.goal)
    if confirmation.is_win:
        reason = f"{figures}."
        if confirmation.prompts and confirmation.prompts < _FEW_PROMPTS:
            few = f"{count(confirmation.prompts, 'prompt')}, with each chat counted as one"
            reason += f" That is from only {few}, so others may gain less."
        losing = 1 / max(TIE, 1 + confirmation.launch_noise)
        theirs, ours = confirmation.baseline_speed, confirmation.finalist_speed
        if (longer := ours.seconds_per_request / theirs.seconds_per_request) * losing > 1:
            reason += f" Warning: whole requests take {longer:.2f} times as long as before."
        for gain in confirmation.categories:
            if gain.speedup < losing:
                reason += (
                    f" Warning: it is slower on {gain.category} ({gain.speedup:.2f} times the "
                    f"speed, on {count(gain.requests, 'request')})."
                )
        return Decision(Verdict.FASTER, confirmation.finalist, reason, speedup, confirmation)
    if confirmation.is_likely:
        reason = (
            f"The best new config was {figures} on {count(confirmation.requests, 'request')}. A "
            "gain is likely, but it could still be chance."
        )
        step = _what_would_settle(history, confirmation)
        return Decision(
            Verdict.UNCONFIRMED, confirmation.finalist, reason, None, confirmation, step
        )
    reason = (
        f"The best other config ({confirmation.finalist.label}) was {figures}, which does not "
        "show a gain."
    )
    if confirmation.launch_noise > _NOISY:
        reason += f" {_too_noisy(confirmation)}, and tune again."
    return Decision(Verdict.KEEP, history.baseline, reason, _UNCHANGED, confirmation)


def _what_would_settle(history: History, confirmation: Confirmation) -> str:
    if confirmation.launch_noise > _NOISY:
        return f"{_too_noisy(confirmation)}, and run"
    gain = gain_so_far(history, confirmation.finalist)
    has_more = confirmation.requests + history.brief.concurrency <= len(
        history.racing_pool(confirmation.finalist)
    )
    if has_more or (gain and gain.launch_error > gain.prompt_error):
        return "To time more requests and settle it, run"
    return "To settle it, add more prompts to the workload, and run"


def _too_noisy(confirmation: Confirmation) -> str:
    return (
        "The machine is too noisy to decide on: identical launches varied by "
        f"{confirmation.launch_noise:.0%}. Close other programs"
    )


def _was_cut(trial: Trial) -> bool:
    return trial.outcome is Outcome.RACED_OUT and not trial.samples


def _best_so_far(history: History, best: Trial) -> Config:
    """Returns the leader's config, or the baseline if the leader measured slower.

    That is judged on the finished pairs of its race, or with none on its own trial.
    """
    pairs = history.pairs_of(best.config)
    times = [
        relative_time(pair.finalist.samples, by_request(pair.baseline.samples), history.brief.goal)
        for pair in pairs
    ]
    if not times and history.baseline_works:
        times = [history.relative_time(best.samples)]
    return history.baseline if math.prod(filter(None, times)) > 1 else best.config


def _unraced(history: History, best: Trial) -> Decision:
    reason = (
        f"The time ran out before the best config could race {history.brief.baseline_name}, so "
        "the figures are from one launch each."
    )
    for trial in history.launches_of(history.baseline):
        if trial.step is Step.CONFIRM and trial.outcome.is_failure:
            reason = (
                f"The final race could not finish, since the baseline failed in it: {trial.reason}."
            )
    pair = history.paces[history.baseline] + history.paces[best.config]
    needed = total_for(history.brief.least_confirmation_seconds(pair))
    config = _best_so_far(history, best)
    return Decision(Verdict.UNCONFIRMED, config, reason, None, None, "To confirm it, run", needed)
