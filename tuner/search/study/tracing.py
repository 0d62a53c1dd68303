"""The trace: the search's one untimed launch.

It times batches of each size, and gathers replies as tokens, on which n-gram drafters are then
simulated. It also counts a model drafter's right guesses.
"""

from collections.abc import Sequence
from dataclasses import replace

from tuner.core.config import Config, Drafter
from tuner.core.events import Working
from tuner.core.measurement import Transcript
from tuner.core.protocols import Limits
from tuner.core.request import Request
from tuner.core.timing import seconds_per_token
from tuner.predict.machine import reads_slowly
from tuner.predict.replay import Replay
from tuner.search.budget import most_traced
from tuner.search.cutting import cutter
from tuner.search.decide.ranking import leader
from tuner.search.entries import Seen, Traced
from tuner.search.room import room_in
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
    """Makes the trace with the best config's quant, settings and placement, and records it."""
    history, best = run.history, leader(run.history)
    assert best
    config, now = replace(best.config, drafters=_drafters(run, best.config)), run.bench.now()
    loading = history.usual_pace.overhead_seconds
    has_time = not (run.budget.is_stated or run.brief.is_retune)
    usual_end = now + loading + run.budget.trace_seconds
    deadline = min(
        now + loading + run.budget.trace_seconds * (_OVERTIME if has_time else 1),
        search_deadline(run) - launch_seconds(run, best.config),
    )
    if run.tracer is None or not run.space.kinds or now + loading > deadline:
        run.add(Traced(config))
        return

    half = max(most_traced(run.brief.requests), history.yardstick.searched)
    refused = history.yardstick.measurement.refusals
    requests = [request for request in run.brief.requests[:half] if request.id not in refused]
    tokens = int(run.budget.trace_seconds * 0.7 / (seconds_per_token(best.samples) or 1))
    patience = _HANG_SECONDS + _HANG_SLACK * history.slowest_seconds

    has_copies = False

    def wants_more(transcripts: Sequence[Transcript]) -> bool:
        nonlocal has_copies
        has_copies = has_copies or any(map(_copies, transcripts))
        is_too_few = len(transcripts) < _FAIR_SAMPLE
        if run.bench.now() > usual_end:
            return is_too_few and has_copies
        is_guessing = bool(config.guesser)
        return has_copies or (is_too_few and is_guessing) or not _covers(transcripts, requests)

    why = "to predict from them what each drafter would gain"
    run.begin(Working("Collecting the model's replies and timing batches", why))
    found = run.tracer.trace(
        config,
        requests,
        history.replies,
        Limits(deadline, patience, cutter(max(tokens, _LEAST_TOKENS))),
        wants_more if config.drafters else lambda transcripts: False,
    )
    pairs = zip(found.transcripts, [None, *found.transcripts], strict=False)
    replays = [Replay(each, before) for each, before in pairs if len(each.reply) > 1]
    traced = {transcript.request for transcript in found.transcripts}
    seen = max((n for n, r in enumerate(run.brief.requests, 1) if r.id in traced), default=0)
    run.add(Seen(seen), Traced(config, replays, found.batches, found.samples))


def _drafters(run: Runner, best: Config) -> tuple[Drafter, ...]:
    """The drafters that the trace runs with, which bring its replies sooner.

    The best config's model drafter stays on, to show how often it is right on more prompts than a
    trial has. It is left off if it reads a prompt slowly, which would distort the batch times, or
    if it would have to read the filler of `--depth` again.
    """
    ngrams = [kind.starting_points(None)[0] for kind in run.space.kinds if kind.is_ngram][:1]
    must_refill = run.brief.filler_tokens and best.has_a_draft_file
    if not (guesser := best.guesser) or reads_slowly(guesser) or must_refill:
        return tuple(ngrams)
    room, stack = room_in(run.history), replace(best, drafters=(*ngrams, guesser))
    fits = not run.machine.gpus or room.ladder.is_within(room.predict(stack), room.limits(stack))
    return stack.drafters if run.space.allows_stacks and fits else (guesser,)


def _copies(transcript: Transcript) -> bool:
    replay = Replay(transcript)
    return replay.copied_tokens() > _COPIED_SHARE * replay.tokens


def _covers(transcripts: Sequence[Transcript], requests: Sequence[Request]) -> bool:
    sorts = {request.id: (request.category, request.has_code) for request in requests}
    met = {sorts[each.request] for each in transcripts}
    return len(transcripts) >= _ENOUGH_REPLIES and met == set(sorts.values())
