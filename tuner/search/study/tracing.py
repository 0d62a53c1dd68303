"""Gathers the tokens on which n-gram drafters are replayed."""

from dataclasses import replace

from tuner.core.config import Config, Drafter
from tuner.core.measurement import Trace, Transcript
from tuner.core.protocols import Limits
from tuner.predict.replay import Replay, can_replay
from tuner.search.run import Run
from tuner.search.space.choices import Space
from tuner.search.study.launching import search_deadline

_HANG_SECONDS, _HANG_SLACK = 30, 10
_MOST_REQUESTS = 24
_LAUNCHES_TO_FOLLOW = 2
_EAGER, _COPIED_SHARE = Drafter("ngram-mod", lookup=4, n_max=16, n_min=1), 0.15


def trace_requests(run: Run, space: Space, plain: Config) -> Trace:
    """Six prompts rank n-gram settings poorly, so this has more answered than trials can time."""
    kinds = [k for k in space.kinds if k.is_ngram and can_replay(k.starting_points(None)[0])]
    points = [drafter for kind in kinds for drafter in kind.grid()]
    pace, now = run.paces.get(plain, run.reference_pace), run.bench.now()
    deadline = min(
        now + pace.overhead_seconds + run.budget.trace_seconds,
        search_deadline(run) - _LAUNCHES_TO_FOLLOW * pace.seconds(run.searched),
    )
    if run.tracer is None or len(points) < 2 or now + pace.seconds(1) > deadline:
        return Trace()

    half = max(min(len(run.requests) // 2, _MOST_REQUESTS), run.searched)
    requests = [request for request in run.requests[:half] if request.id not in run.refused]
    quick = replace(plain, drafters=(kinds[0].starting_points(None)[0],))
    limits = Limits(deadline, _HANG_SECONDS + _HANG_SLACK * run.slowest_seconds, run.cutter.shorten)
    trace = run.tracer.trace(quick, requests, run.replies, limits, _copies_text)
    traced = {transcript.request for transcript in trace.transcripts}
    run.seen = max([run.seen, *(n for n, r in enumerate(run.requests, 1) if r.id in traced)])
    return trace


def _copies_text(transcript: Transcript) -> bool:
    replay = Replay(transcript)
    return replay.steps(_EAGER).accepted > _COPIED_SHARE * replay.tokens
