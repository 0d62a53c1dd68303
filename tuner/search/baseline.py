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
from tuner.search.run import Run

# Nothing is known of the machine's speed yet.
_FIRST_REQUEST_SECONDS = 1800
# One wave ranks configs so poorly that a second is worth this many times the baseline's share.
_SHARES_FOR_TWO_WAVES = 2
_FLAW_WORDS = {
    Flaw.EMPTY: "are empty, so they time only prefill. Check the prompts and the chat template.",
    Flaw.LOOPS: "end in a loop, which flatters drafters. Check the sampling settings.",
    Flaw.ENDS_IN_THINKING: "end inside the thinking, so no answer is timed. Raise max_tokens.",
}


def measure_baseline(run: Run) -> None:
    """A baseline that fails gets a second launch: one fault must not condemn a user's command."""
    trial = measure_reference(run, Step.BASELINE, run.baseline, fills=True)
    if trial.outcome not in (Outcome.OK, Outcome.RACED_OUT, Outcome.OUT_OF_MEMORY):
        trial = measure_reference(run, Step.BASELINE, run.baseline, fills=True)
    if trial.outcome is Outcome.RACED_OUT:
        raise MeasurementError(
            f"The budget of {duration(run.budget.total_seconds)} ran out before the baseline "
            "finished one request. Give a longer --budget, or leave it out."
        )
    if run.baseline_works:
        run.headroom.allow_for_baseline(trial.gpus)
    else:
        run.note(f"The baseline will not do ({fault_of(trial)}). Looking for a config that does.")


def fault_of(trial: Trial) -> str | None:
    return trial.excluded if trial.outcome is Outcome.OK else trial.reason


def measure_reference(run: Run, step: Step, config: Config, *, fills: bool) -> Trial:
    """Time as many requests as the budget allows each trial; if that works, size the run by it."""
    width = run.concurrency
    waves = min(max(len(run.requests) // width // 2, 1), run.budget.most_waves_per_trial)
    offered, started = run.requests[: waves * width], run.bench.now()
    overheads: list[float] = []  # the least, or a retake would count the take before it

    def has_time(samples: Sequence[Sample]) -> bool:
        if not samples:
            return True
        spent = sum(sample.seconds for sample in samples) / width
        overheads.append(run.bench.now() - started - spent)
        run.cutter.fit(samples, run.budget.wave_seconds(min(overheads)))
        spent -= run.cutter.seconds_over(samples) / width
        done = len(samples) / width
        shares = _SHARES_FOR_TWO_WAVES if done <= 1 else 1
        return spent + spent / done <= shares * run.budget.baseline_seconds

    limits = Limits(run.budget.deadline, _FIRST_REQUEST_SECONDS)
    depth = run.depth_goal(after_samples=1) if fills else None
    measurement = run.launch(step, config, offered, limits, has_time, depth)
    if step is Step.BASELINE:
        if measurement.outcome is Outcome.DID_NOT_DRAFT:
            run.note(f"The baseline asks for a drafter that is not at work: {measurement.reason}.")
        measurement = as_the_user_has_it(measurement)
    if measurement.outcome is not Outcome.OK or run.why_excluded(measurement):
        return run.record(step, measurement, by_request(measurement.samples))
    run.reference = by_request(measurement.samples)
    run.searched = len(measurement.samples) + len(measurement.refusals)
    run.replies, run.abilities = measurement.replies, measurement.abilities
    run.slowest_seconds = max(
        measurement.priming_seconds, *(s.seconds for s in measurement.samples)
    )
    trial = run.record(step, measurement, run.reference)
    run.leave_out(measurement.refusals)
    _warn_of_poor_replies(run, measurement)
    _size_the_run(run, trial)
    return trial


def as_the_user_has_it(measurement: Measurement) -> Measurement:
    """A baseline that answers is a working baseline, even with an idle drafter or cut short."""
    if measurement.samples and measurement.outcome in (Outcome.DID_NOT_DRAFT, Outcome.RACED_OUT):
        return replace(measurement, outcome=Outcome.OK)
    return measurement


def _warn_of_poor_replies(run: Run, measurement: Measurement) -> None:
    replies = len(measurement.samples)
    for flaw, number in Counter(s.flaw for s in measurement.samples if s.flaw).items():
        run.note(f"{number} of {replies} replies {_FLAW_WORDS[flaw]}")
    if measurement.abilities.get(Ability.IMAGES) is False:
        run.note("The baseline failed on a test image, so drafters are not checked on images.")
    if run.cutter.tokens:
        run.note(
            f"To fit the budget, replies are cut to {run.cutter.tokens} tokens and counted at "
            f"their natural length of about {run.cutter.natural_tokens}. A gain that comes late in "
            "a reply is missed; a longer --budget times them whole."
        )


def _size_the_run(run: Run, first: Trial) -> None:
    budget, pace, now = run.budget, run.reference_pace, run.bench.now()
    checking = run.full_confirmation_seconds(pace + pace) + (
        first.depth.seconds if first.depth else 0
    )
    budget.size(now, pace.seconds(run.searched), checking)
    remaining = max(budget.started + budget.expected_seconds - now, 0)
    run.on_event(Estimated(budget.expected_seconds, remaining, len(run.reference)))
