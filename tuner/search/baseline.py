"""Measures the baseline, which is the command that the run starts from.

That launch fixes the requests that every later trial sends, and the length of the run. Requests go
out in *waves* of as many as are served at once.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from tuner.core.config import Config
from tuner.core.errors import MeasurementError
from tuner.core.events import Estimated
from tuner.core.measurement import Ability, DepthGoal, Flaw, Measurement, Outcome, Sample
from tuner.core.profile import Step, Trial
from tuner.core.protocols import Limits
from tuner.core.timing import by_request, seconds_per_token
from tuner.core.units import duration
from tuner.search.cutting import cutter, tokens_to_time
from tuner.search.entries import Yardstick
from tuner.search.lineup import seconds_to_keep
from tuner.search.runner import Runner

# The timeout for a reply while nothing is known of the machine's speed.
FIRST_REQUEST_SECONDS = 1800
# One wave of requests ranks configs so poorly that the baseline may spend this share of the budget
# to time two.
_SHARE_FOR_TWO_WAVES = 0.25
# Replies are cut only if they are this many times the length that they would be cut to, since only
# a whole reply can be used to simulate n-gram drafters.
_WORTH_CUTTING = 2
_FLAW_WORDS = {
    Flaw.EMPTY: "are empty, so they time only prefill. Check the prompts and the chat template.",
    Flaw.LOOPS: "end in a loop, which flatters drafters. Check the sampling settings.",
    Flaw.ENDS_IN_THINKING: "end inside the thinking, so no answer is timed. Raise --reply-tokens.",
}


def measure_baseline(run: Runner) -> None:
    """Measures the baseline, and tries again after a failure other than a lack of memory.

    One fault must not condemn the user's command.
    """
    trial = measure_reference(run, Step.BASELINE, run.baseline)
    if trial.outcome not in (Outcome.OK, Outcome.RACED_OUT, Outcome.OUT_OF_MEMORY):
        trial = measure_reference(run, Step.BASELINE, run.baseline)
    if trial.outcome is Outcome.RACED_OUT:
        raise MeasurementError(
            f"The budget of {duration(run.budget.total_seconds)} ran out before the baseline "
            "finished one request. Give a longer --budget, or leave it out."
        )
    if not run.history.baseline_works:
        run.note(f"The baseline cannot be used: {trial.fault}. Looking for a config that works.")


def measure_reference(run: Runner, step: Step, config: Config) -> Trial:
    """Launches `config` on as many requests as the budget allows each trial.

    If it works, later trials are timed against it, and the run's length is estimated from it. The
    first replies are left whole, to show how long replies are.
    """
    width, budget = run.brief.concurrency, run.budget
    waves = min(max(len(run.brief.requests) // width // 2, 1), budget.most_waves_per_trial)
    offered = run.brief.requests[: waves * width]
    tokens: int | None = None
    began = 0.0

    def has_time(samples: Sequence[Sample]) -> bool:
        """Whether another wave fits in a trial's time.

        That is judged by the clock from the first request on, which counts the untimed turns of a
        chat too.
        """
        nonlocal tokens, began
        if not samples:
            return True
        done, rate = math.ceil(len(samples) / width), seconds_per_token(samples)
        if done == 1:
            began = run.bench.now() - max(sample.seconds for sample in samples)
            enough = tokens_to_time(config, rate) if rate else math.inf
            is_long = max(sample.generated_tokens for sample in samples) > _WORTH_CUTTING * enough
            tokens = int(enough) if is_long else None
            return 2 * (run.bench.now() - began) <= _SHARE_FOR_TWO_WAVES * budget.total_seconds
        lengths = [sample.generated_tokens for sample in samples]
        cut = (fmean(lengths[:width]) - n for n in lengths[width:] if n == tokens)
        spent = run.bench.now() - began + max(sum(cut), 0) * (rate or 0) / width
        return spent + spent / done <= budget.trial_seconds

    limits = Limits(budget.deadline, FIRST_REQUEST_SECONDS, lambda r: cutter(tokens)(r))
    checks = DepthGoal(0, 1) if step is Step.BASELINE and run.brief.context_tokens else None
    measurement = run.launch(step, config, offered, limits, has_time, checks)
    if step is Step.BASELINE:
        if measurement.outcome is Outcome.DID_NOT_DRAFT:
            run.note(f"The baseline names a drafter, but it drafts nothing: {measurement.reason}.")
        measurement = as_the_user_has_it(measurement)
    reference = by_request(measurement.samples)
    trial = run.record(step, measurement, reference)
    too_large = run.history.headroom.why_too_large(trial.gpus, is_baseline=config == run.baseline)
    # A quant that is refused for its quality can still serve as the reference for times.
    if trial.outcome is not Outcome.OK or too_large:
        return trial
    searched = len(measurement.samples) + len(measurement.refusals)
    run.add(Yardstick(measurement, reference, searched))
    run.leave_out(measurement.refusals)
    _warn_of_poor_replies(run, measurement)
    _size_the_run(run, trial)
    return trial


def as_the_user_has_it(measurement: Measurement) -> Measurement:
    """Counts a baseline that answered as working, even if it drafted nothing or was cut short."""
    if measurement.samples and measurement.outcome in (Outcome.DID_NOT_DRAFT, Outcome.RACED_OUT):
        return replace(measurement, outcome=Outcome.OK)
    return measurement


def _warn_of_poor_replies(run: Runner, measurement: Measurement) -> None:
    replies = len(measurement.samples)
    for flaw, number in Counter(s.flaw for s in measurement.samples if s.flaw).items():
        run.note(f"{number} of {replies} replies {_FLAW_WORDS[flaw]}")
    if measurement.abilities.get(Ability.IMAGES) is False:
        run.note("The baseline failed on a test image, so drafters are not checked on images.")


def _size_the_run(run: Runner, first: Trial) -> None:
    history, budget, now = run.history, run.budget, run.bench.now()
    checking = seconds_to_keep(history, first.config, history.usual_pace)
    total = budget.estimate(now, first.elapsed_seconds, checking)
    estimate = Estimated(total, max(budget.started + total - now, 0), len(history.reference))
    run.add(estimate)
    run.on_event(estimate)
