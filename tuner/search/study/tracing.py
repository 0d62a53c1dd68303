"""The trace: the search's one untimed launch.

It times batches of each size, and gathers replies as tokens, on which n-gram drafters are then
simulated.
"""

from collections.abc import Sequence
from dataclasses import replace

from tuner.core.events import Working
from tuner.core.measurement import Transcript
from tuner.core.protocols import Limits
from tuner.core.request import Request
from tuner.core.timing import seconds_per_token
from tuner.predict.replay import Replay
from tuner.search.budget import most_traced
from tuner.search.cutting import cutter
from tuner.search.decide.ranking import leader
from tuner.search.entries import Seen, Traced
from tuner.search.runner import Runner
from tuner.search.study.launching import launch_seconds, search_deadline

_HANG_SECONDS, _HANG_SLACK = 30, 10
_LEAST_TOKENS = 128
# If this many replies copy under this share of their tokens, more will show nothing, once there is
# one for each category, with and without code.
_ENOUGH_REPLIES, _COPIED_SHARE = 3, 0.15
# Replies that copy differ widely in how much. Until there are this many, a tune with an automatic
# budget gives the trace up to this many times its usual time.
_FAIR_SAMPLE, _OVERTIME = 8, 2


def trace(run: Runner) -> None:
    """Makes the trace with the best config's quant, settings and placement, and records it.

    Any model drafter is left off, so that its work is not in the batch times.
    """
    history, best = run.history, leader(run.history)
    assert best
    plain, now = replace(best.config, drafters=()), run.bench.now()
    loading = history.usual_pace.overhead_seconds
    has_time = not (run.budget.is_stated or run.brief.is_retune)
    usual_end = now + loading + run.budget.trace_seconds
    deadline = min(
        now + loading + run.budget.trace_seconds * (_OVERTIME if has_time else 1),
        search_deadline(run) - launch_seconds(run, best.config),
    )
    if run.tracer is None or not run.space.kinds or now + loading > deadline:
        run.add(Traced(plain))
        return

    kinds = [kind for kind in run.space.kinds if kind.is_ngram]
    half = max(most_traced(run.brief.requests), history.yardstick.searched)
    refused = history.yardstick.measurement.refusals
    requests = [request for request in run.brief.requests[:half] if request.id not in refused]
    tokens = int(run.budget.trace_seconds * 0.7 / (seconds_per_token(best.samples) or 1))
    patience = _HANG_SECONDS + _HANG_SLACK * history.slowest_seconds

    def wants_more(transcripts: Sequence[Transcript]) -> bool:
        if run.bench.now() > usual_end:
            return len(transcripts) < _FAIR_SAMPLE and _has_copies(transcripts)
        return _has_copies(transcripts) or not _covers(transcripts, requests)

    why = "to predict from them what each drafter would gain"
    run.begin(Working("Collecting the model's replies and timing batches", why))
    found = run.tracer.trace(
        replace(plain, drafters=tuple(kind.starting_points(None)[0] for kind in kinds[:1])),
        requests,
        history.replies,
        Limits(deadline, patience, cutter(max(tokens, _LEAST_TOKENS))),
        wants_more if kinds else lambda transcripts: False,
    )
    pairs = zip(found.transcripts, [None, *found.transcripts], strict=False)
    replays = [Replay(each, before) for each, before in pairs if len(each.reply) > 1]
    traced = {transcript.request for transcript in found.transcripts}
    seen = max((n for n, r in enumerate(run.brief.requests, 1) if r.id in traced), default=0)
    run.add(Seen(seen), Traced(plain, replays, found.batches))


def _has_copies(transcripts: Sequence[Transcript]) -> bool:
    replays = map(Replay, transcripts)
    return any(each.copied_tokens() > _COPIED_SHARE * each.tokens for each in replays)


def _covers(transcripts: Sequence[Transcript], requests: Sequence[Request]) -> bool:
    sorts = {request.id: (request.category, request.has_code) for request in requests}
    met = {sorts[each.request] for each in transcripts}
    return len(transcripts) >= _ENOUGH_REPLIES and met == set(sorts.values())
