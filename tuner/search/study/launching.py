"""Launches the configs of the search, within its share of the budget.

Time is kept back for the best config's *proof*, a test with a full context, and for the
*confirmation*, in which it races the baseline.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tuner.core.config import Config
from tuner.core.measurement import DepthGoal, Outcome, Sample
from tuner.core.profile import Step, Trial
from tuner.core.protocols import Limits
from tuner.core.request import Request
from tuner.search.baseline import measure_reference
from tuner.search.budget import Pace
from tuner.search.cutting import cutter, tokens_to_time
from tuner.search.decide.cliffs import spills
from tuner.search.decide.eligibility import setbacks
from tuner.search.decide.output import what_broke
from tuner.search.decide.ranking import leader
from tuner.search.entries import Note
from tuner.search.lineup import seconds_to_keep
from tuner.search.room import room_in
from tuner.search.runner import Runner

_HANG_SECONDS, _HANG_SLACK = 10, 4
_FILLING_SECONDS = 30  # a step of the full-context test may be longer than any request
_PROBE_SECONDS, _PROBE_SLACK = 2, 2
# Until there is a finalist, assume this gain when asking whether a confirmation can fit.
_HOPED_GAIN = 2
_NEAR_BYTES = 128 << 20
_EVEN_TEXT = 0.1  # replies that copy a smaller share of their tokens draft alike throughout
_PROBE_TOKENS = 16
_QUICK_SECONDS = 4
_SLOWING = 2  # of prefill, as the context fills
_PAST_THE_EDGE = "The baseline takes more VRAM than there is"


def launch_seconds(run: Runner, config: Config, step: Step = Step.SEARCH) -> float:
    """Predicts how long a trial of the config will take, including the model's load."""
    history = run.history
    if not history.fit:
        return 0
    forecast, placed = history.fit.forecast, room_in(history).spelled_out(config)
    tokens, rate = tokens_for(run, config, step), forecast.token_seconds(placed)[0]
    whole, shorten = forecast.evidence.reply_tokens, cutter(tokens)
    requests = _requests_for(run, step, config)
    spared = sum(max(whole - shorten(request).max_tokens, 0) for request in requests)
    serving = forecast.seconds(placed)[0] * len(requests) - spared * rate
    samples = list(history.reference.values())
    timed = sum(s.seconds for s in samples) / run.brief.concurrency
    untimed = max(history.yardstick.measurement.serving_seconds - timed, 0)
    untimed += _filling_seconds(run, config)
    return float(history.usual_pace.overhead_seconds + untimed + serving / run.brief.concurrency)


def _filling_seconds(run: Runner, config: Config) -> float:
    """Predicts the time to read the filler of `--depth`.

    It is 0 if an earlier launch has saved a slot that this config can restore.
    """
    history, tokens = run.history, run.brief.filler_tokens
    is_saved = any(t.samples and t.config.slot_format == config.slot_format for t in run.trials)
    if not (tokens and history.fit) or (is_saved and not config.has_a_draft_file):
        return 0
    return history.fit.forecast.prefill_seconds(room_in(history).spelled_out(config), tokens)


def tokens_for(run: Runner, config: Config, step: Step) -> int | None:
    """Returns the length to which the config's replies are cut, or None before the first fit.

    Points of the Pareto front need only a rough speed, so they are cut as if they had no drafter.
    """
    if not (fit := run.history.fit):
        return None
    rate = fit.forecast.token_seconds(room_in(run.history).spelled_out(config))[0]
    replies = fit.forecast.evidence.replies
    if step is Step.FRONT or not run.brief.goal.counts_generation:
        return tokens_to_time(replace(config, drafters=()), rate)
    return tokens_to_time(config, rate, is_text_even=replies.copied_share < _EVEN_TEXT)


def search_deadline(run: Runner) -> float:
    """The end of the budget, less what the proof and the confirmation will need."""
    best, deadline = leader(run.history), proof_deadline(run)
    # Once a leader has failed its proof or race, finding a config that works is worth more than the
    # time to race it.
    if setbacks(run.history):
        return deadline if best and best.config != run.baseline else run.budget.deadline
    if best and best.speed and (goal := run.brief.depth_goal()):
        rate = best.speed.prefill_tokens_per_second or 1
        filling = min(_SLOWING * (run.brief.context_tokens or 0) / rate, goal.seconds)
        deadline -= run.history.paces[best.config].overhead_seconds + filling
    return deadline


def proof_deadline(run: Runner) -> float:
    """The end of the budget, less the confirmation's time if there is enough for one."""
    best, deadline = leader(run.history), run.budget.deadline
    if best is None or not run.history.baseline_works:
        return deadline
    baseline, finalist = run.history.paces[run.baseline], run.history.paces[best.config]
    hoped = Pace(baseline.overhead_seconds, baseline.request_seconds / _HOPED_GAIN)
    likely = hoped if best.step is Step.BASELINE else finalist
    if run.brief.least_confirmation_seconds(baseline + likely) > run.budget.confirmation_seconds:
        return deadline
    wanted = seconds_to_keep(run.history, best.config, finalist)
    return deadline - min(wanted, run.budget.confirmation_seconds)


def launch_trial(
    run: Runner,
    step: Step,
    config: Config,
    deadline: float,
    keep_going: Callable[[Sequence[Sample]], bool] = lambda samples: True,
) -> Trial:
    """Launches the config on the search's requests, and records the trial.

    If it may run out of VRAM only when its context is full, the context is filled too.
    """
    if not run.reference:
        return take_in(run, measure_reference(run, step, config))
    requests, slowest = _requests_for(run, step, config), run.history.slowest_seconds
    patience = _HANG_SECONDS + _HANG_SLACK * max(slowest, launch_seconds(run, config, step))
    limits = Limits(deadline, patience, cutter(tokens_for(run, config, step)))
    depth = None
    if step is not Step.FRONT and room_in(run.history).is_doubtful_when_full(config):
        # Cut short, the test would pass a config that dies a little deeper.
        depth = run.brief.depth_goal(after_samples=len(requests))
        limits = replace(
            limits, deadline=run.budget.deadline, request_seconds=_FILLING_SECONDS + patience
        )
    measurement = run.launch(step, config, requests, limits, keep_going, depth)
    if measurement.outcome is Outcome.OK:
        if broke := what_broke(config, measurement.samples, measurement.refusals, run.reference):
            measurement = replace(measurement, outcome=Outcome.BAD_OUTPUT, reason=broke)
        elif (done := len(measurement.samples)) < len(requests):
            reason = f"too slow to win after {done} of {len(requests)} requests"
            measurement = replace(measurement, outcome=Outcome.RACED_OUT, reason=reason)
    return take_in(run, run.record(step, measurement, run.reference))


def launch_probe(run: Runner, config: Config, beside: Trial) -> Trial:
    """Asks for a short reply from a config that is not expected to fit in VRAM.

    Its timeout is only a little longer than the time of `beside`, the same config at a placement
    that fits.
    """
    first = beside.samples[: run.brief.concurrency]
    requests = [request for request in _panel(run) if request.id in {s.request for s in first}]
    is_primed = run.brief.filler_tokens or any(request.earlier_turns for request in requests)
    slowest = max(bool(is_primed) * run.history.slowest_seconds, *(s.seconds for s in first))
    tokens = max(first[0].generated_tokens // 2, _PROBE_TOKENS)
    limits = Limits(run.budget.deadline, _PROBE_SECONDS + _PROBE_SLACK * slowest, cutter(tokens))
    measurement = run.launch(Step.PROBE, config, requests, limits)
    return take_in(run, run.record(Step.PROBE, measurement, run.reference))


def launch_proof(run: Runner, best: Trial, goal: DepthGoal) -> Trial:
    """Launches the full-context test.

    Requests grow buffers too, so near a VRAM limit the search's requests are sent before the
    context is filled.
    """
    patience = _FILLING_SECONDS + _HANG_SLACK * run.history.slowest_seconds
    limits = Limits(run.budget.deadline, patience, cutter(tokens_for(run, best.config, Step.PROOF)))
    grown = [replace(use, peak_bytes=use.peak_bytes + _NEAR_BYTES) for use in best.gpus]
    is_near = run.history.headroom.why_too_large(grown, is_baseline=best.config == run.baseline)
    has_time = run.bench.now() + best.elapsed_seconds < proof_deadline(run)
    # These are timed during the filling, so a drafter must not have seen them before.
    later = {stop.request.id for stop in goal.stops}
    is_wanted = is_near and has_time and not goal.ends_at_the_last_stop
    requests = [request for request in _panel(run) if is_wanted and request.id not in later]
    measurement = run.launch(Step.PROOF, best.config, requests, limits, depth=goal)
    return take_in(run, run.record(Step.PROOF, measurement, {}))


def take_in(run: Runner, trial: Trial) -> Trial:
    """Marks any spills into RAM that a launch has revealed, and returns its trial as amended."""
    for spill in list(spills(run.history)):
        spilled = run.trials[spill.trial - 1]
        if spilled.config != run.baseline or spilled.step is Step.PROOF:
            run.add(spill)
        is_told = any(note.text.startswith(_PAST_THE_EDGE) for note in run.history.every(Note))
        # A baseline that spills still works, so it stays the one to compare against.
        if spilled.config == run.baseline and not is_told:
            run.note(f"{_PAST_THE_EDGE}: it is {spill.reason}.")
    return run.trials[trial.number - 1]


def _panel(run: Runner) -> list[Request]:
    """Returns the requests of the search."""
    return [request for request in run.brief.requests if request.id in run.reference]


def _requests_for(run: Runner, step: Step, config: Config) -> list[Request]:
    """Returns the requests that a trial sends.

    A point of the Pareto front sends only the first concurrent group, and a second if it is quick.
    """
    requests, fit = _panel(run), run.history.fit
    if step is not Step.FRONT or not fit:
        return requests
    first, placed = run.reference[requests[0].id], room_in(run.history).spelled_out(config)
    tokens = cutter(tokens_for(run, config, step))(requests[0]).max_tokens
    sent = replace(
        first, generated_tokens=min(tokens, first.reply_tokens), natural_tokens=first.reply_tokens
    )
    is_quick = fit.forecast.request_seconds(placed, sent) < _QUICK_SECONDS
    is_quick &= not any(request.earlier_turns for request in requests)  # which take time too
    return requests[: (1 + is_quick) * run.brief.concurrency]
