"""Gathers the tokens on which n-gram drafters are replayed."""

from collections.abc import Sequence
from dataclasses import replace

from tuner.core.config import Config
from tuner.core.measurement import Limits
from tuner.core.trace import Trace, Transcript
from tuner.search.launching import search_deadline
from tuner.search.replay import Replay, can_replay
from tuner.search.run import Run
from tuner.search.scoring import TIE
from tuner.search.space import Space

_HANG_SECONDS, _HANG_SLACK = 30, 10
_MOST_REQUESTS = 24
_LAUNCHES_TO_FOLLOW = 2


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

    def is_promising(transcripts: Sequence[Transcript]) -> bool:
        """Whether a fair share of tokens can be drafted at all."""
        replays = list(map(Replay, transcripts))
        least = (TIE - 1) * sum(replay.tokens for replay in replays)
        return any(sum(r.steps(point).accepted for r in replays) > least for point in points)

    half = max(min(len(run.requests) // 2, _MOST_REQUESTS), run.searched)
    requests = [request for request in run.requests[:half] if request.id not in run.refused]
    quick = replace(plain, drafters=(kinds[0].starting_points(None)[0],))
    limits = Limits(deadline, _HANG_SECONDS + _HANG_SLACK * run.slowest_seconds, run.cutter.shorten)
    trace = run.tracer.trace(quick, requests, run.replies, limits, is_promising)
    traced = {transcript.request for transcript in trace.transcripts}
    run.seen = max((n for n, r in enumerate(run.requests, 1) if r.id in traced), default=0)
    return trace
