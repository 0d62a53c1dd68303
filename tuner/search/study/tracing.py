"""Makes the forecast from one untimed launch, and fits it to each trial after that."""

from dataclasses import replace

from tuner.core.config import Config, Drafter
from tuner.core.measurement import Trace, Transcript
from tuner.core.profile import Step, Trial
from tuner.core.protocols import Limits
from tuner.core.timing import seconds_per_token
from tuner.predict.forecast import Forecast
from tuner.predict.machine import BatchTimes
from tuner.predict.replay import Replay, can_replay
from tuner.search.budget import most_traced
from tuner.search.decide.eligibility import RETAKEN
from tuner.search.entries import Seen
from tuner.search.runner import Runner
from tuner.search.study.launching import search_deadline

_HANG_SECONDS, _HANG_SLACK = 30, 10
_LAUNCHES_TO_FOLLOW = 2
_EAGER, _COPIED_SHARE = Drafter("ngram-mod", lookup=4, n_max=16, n_min=1), 0.15


def begin_forecast(run: Runner, plain: Trial) -> None:
    """`plain` is a trial without a drafter."""
    trace, limits = (
        _trace(run, plain.config),
        {r.id: r.max_tokens for r in run.brief.requests},
    )
    replays = [
        Replay(each, limits[each.request], run.history.cut.natural_tokens, before)
        for before, each in zip([None, *trace.transcripts], trace.transcripts, strict=False)
        if len(each.reply) > 1
    ]
    prefill = plain.speed.prefill_tokens_per_second if plain.speed else None
    batches = BatchTimes.fit(trace.batch_seconds, seconds_per_token(plain.samples) or 1, prefill)
    shape = run.machine.shapes.get(plain.config.model)
    state = sum(block.state_bytes for block in shape.blocks) if shape else 0
    run.add(Forecast(plain, run.reference, replays, batches, state))
    refit_forecast(run)


def refit_forecast(run: Runner) -> None:
    if forecast := run.history.forecast:
        run.add(forecast.fitted_to(drafted_trials(run)))


def drafted_trials(run: Runner) -> list[Trial]:
    """Those that differ from the forecast's plain trial only in their drafters and placement."""
    forecast = run.history.forecast
    return [
        trial
        for trial in run.trials
        if trial.step in (Step.BASELINE, Step.SEARCH) and trial.samples and trial.config.drafters
        if not trial.outcome.is_failure and trial.excluded != RETAKEN
        if forecast and trial.config.bare == forecast.plain.config.bare
    ]


def _trace(run: Runner, plain: Config) -> Trace:
    """Six prompts rank n-gram settings poorly, so this has more answered than trials can time."""
    kinds = [k for k in run.space.kinds if k.is_ngram and can_replay(k.starting_points(None)[0])]
    points = [drafter for kind in kinds for drafter in kind.grid()]
    pace, now = run.history.paces.get(plain, run.history.usual_pace), run.bench.now()
    deadline = min(
        now + pace.overhead_seconds + run.budget.trace_seconds,
        search_deadline(run) - _LAUNCHES_TO_FOLLOW * pace.seconds(run.history.yardstick.searched),
    )
    if run.tracer is None or len(points) < 2 or now + pace.seconds(1) > deadline:
        return Trace()

    half = max(most_traced(run.brief.requests), run.history.yardstick.searched)
    first = run.history.yardstick.measurement
    requests = [
        request for request in run.brief.requests[:half] if request.id not in first.refusals
    ]
    quick = replace(plain, drafters=(kinds[0].starting_points(None)[0],))
    limits = Limits(
        deadline, _HANG_SECONDS + _HANG_SLACK * run.history.slowest_seconds, run.history.cut.shorten
    )
    trace = run.tracer.trace(quick, requests, first.replies, limits, _copies_text)
    traced = {transcript.request for transcript in trace.transcripts}
    run.add(
        Seen(max((n for n, r in enumerate(run.brief.requests, 1) if r.id in traced), default=0))
    )
    return trace


def _copies_text(transcript: Transcript) -> bool:
    replay = Replay(transcript)
    return replay.steps(_EAGER).accepted > _COPIED_SHARE * replay.tokens
