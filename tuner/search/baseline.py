"""Measures the baseline, which fixes the requests of every trial and the length of the run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tuner.core.config import Config
from tuner.core.errors import MeasurementError
from tuner.core.events import Estimated
from tuner.core.measurement import Ability, Flaw, Measurement, Outcome, Sample
from tuner.core.profile import Step, Trial
from tuner.core.protocols import Limits
from tuner.core.timing import by_request
from tuner.core.units import duration
from tuner.search.entries import Yardstick
from tuner.search.lineup import seconds_to_keep
from tuner.search.runner import Runner

# Nothing is known of the machine's speed yet.
FIRST_REQUEST_SECONDS = 1800
# One wave ranks configs so poorly that a second is worth this many times the baseline's share.
_SHARES_FOR_TWO_WAVES = 2
_FLAW_WORDS = {
    Flaw.EMPTY: "are empty, so they time only prefill. Check the prompts and the chat template.",
    Flaw.LOOPS: "end in a loop, which flatters drafters. Check the sampling settings.",
    Flaw.ENDS_IN_THINKING: "end inside the thinking, so no answer is timed. Raise --reply-tokens.",
}


def measure_baseline(run: Runner) -> None:
    """A baseline that fails gets a second launch: one fault must not condemn a user's command."""
    trial = measure_reference(run, Step.BASELINE, run.baseline, fills=True)
    if trial.outcome not in (Outcome.OK, Outcome.RACED_OUT, Outcome.OUT_OF_MEMORY):
        trial = measure_reference(run, Step.BASELINE, run.baseline, fills=True)
    if trial.outcome is Outcome.RACED_OUT:
        raise MeasurementError(
            f"The budget of {duration(run.budget.total_seconds)} ran out before the baseline "
            "finished one request. Give a longer --budget, or leave it out."
        )
    if not run.history.baseline_works:
        run.note(f"The baseline will not do ({trial.fault}). Looking for a config that does.")


def measure_reference(run: Runner, step: Step, config: Config, *, fills: bool) -> Trial:
    """Time as many requests as the budget allows each trial; if that works, size the run by it."""
    width = run.brief.concurrency
    waves = min(max(len(run.brief.requests) // width // 2, 1), run.budget.most_waves_per_trial)
    offered, started = run.brief.requests[: waves * width], run.bench.now()
    overheads: list[float] = []  # the least, or a retake would count the take before it

    def has_time(samples: Sequence[Sample]) -> bool:
        if not samples:
            return True
        spent = sum(sample.seconds for sample in samples) / width
        overheads.append(run.bench.now() - started - spent)
        if cut := run.history.cut.needed_for(samples, run.budget.wave_seconds(min(overheads))):
            run.add(cut)
        spent -= run.history.cut.seconds_over(samples) / width
        done = len(samples) / width
        shares = _SHARES_FOR_TWO_WAVES if done <= 1 else 1
        return spent + spent / done <= shares * run.budget.baseline_seconds

    limits = Limits(run.budget.deadline, FIRST_REQUEST_SECONDS)
    depth = run.brief.depth_goal(after_samples=1) if fills else None
    measurement = run.launch(step, config, offered, limits, has_time, depth)
    if step is Step.BASELINE:
        if measurement.outcome is Outcome.DID_NOT_DRAFT:
            run.note(f"The baseline asks for a drafter that is not at work: {measurement.reason}.")
        measurement = as_the_user_has_it(measurement)
    reference = by_request(measurement.samples)
    trial = run.record(step, measurement, reference)
    too_large = run.history.headroom.why_too_large(trial.gpus, is_baseline=config == run.baseline)
    if trial.outcome is not Outcome.OK or too_large:  # a refused quant still serves to time by
        return trial
    searched = len(measurement.samples) + len(measurement.refusals)
    run.add(Yardstick(measurement, reference, searched))
    run.leave_out(measurement.refusals)
    _warn_of_poor_replies(run, measurement)
    _size_the_run(run, trial)
    return trial


def as_the_user_has_it(measurement: Measurement) -> Measurement:
    """A baseline that answers is a working baseline, even with an idle drafter or cut short."""
    if measurement.samples and measurement.outcome in (Outcome.DID_NOT_DRAFT, Outcome.RACED_OUT):
        return replace(measurement, outcome=Outcome.OK)
    return measurement


def _warn_of_poor_replies(run: Runner, measurement: Measurement) -> None:
    replies = len(measurement.samples)
    for flaw, number in Counter(s.flaw for s in measurement.samples if s.flaw).items():
        run.note(f"{number} of {replies} replies {_FLAW_WORDS[flaw]}")
    if measurement.abilities.get(Ability.IMAGES) is False:
        run.note("The baseline failed on a test image, so drafters are not checked on images.")
    if (cut := run.history.cut).tokens:
        run.note(
            f"To fit the budget, replies are cut to {cut.tokens} tokens and counted at "
            f"their natural length of about {cut.natural_tokens}. A gain that comes late in "
            "a reply is missed; a longer --budget times them whole."
        )


def _size_the_run(run: Runner, first: Trial) -> None:
    history, budget, now = run.history, run.budget, run.bench.now()
    pace, filling = history.usual_pace, first.depth.seconds if first.depth else 0
    checking = seconds_to_keep(history, first.config, pace) + filling
    total = budget.estimate(now, pace.seconds(history.yardstick.searched), checking)
    estimate = Estimated(total, max(budget.started + total - now, 0), len(history.reference))
    run.add(estimate)
    run.on_event(estimate)
