"""Finds the longest context that keeps most of the speed, for `--ctx max`.

A search with a short context finds the best speed, and fits the timing models. The models then
predict how far the context can grow if every other setting is chosen to suit it, and launches at
that size correct them.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import replace

from tuner.core.config import CONTEXT_STEP, Config
from tuner.core.measurement import Outcome
from tuner.core.profile import AtContext, Step, Trial
from tuner.core.timing import by_request, relative_time
from tuner.search.baseline import measure_baseline
from tuner.search.decide.eligibility import needs_a_score
from tuner.search.decide.ranking import contenders, leader
from tuner.search.decide.verdict import decide
from tuner.search.entries import Entry, Mark, Score, Seen, Sequel, Sitting, Traced
from tuner.search.history import History
from tuner.search.learning import expected_log_seconds, fit_to
from tuner.search.resuming import take_in_earlier
from tuner.search.room import room_in
from tuner.search.runner import Runner
from tuner.search.study.launching import launch_seconds, launch_trial
from tuner.search.study.ledger import Ledger
from tuner.search.study.proposing import Proposer
from tuner.search.study.scoring import score
from tuner.search.study.searching import Searcher

_KEPT_SHARE = 0.9  # of the best speed
_ALLOWED_SHARE = 0.885  # the share that a launch must show, which is lower to allow for noise
# The ratio between the context sizes that are considered, and from the chosen size to the next step
# up, which is also reported.
_GRAIN, _NEXT_STEP = 1.015, 1.25
_WORTH_A_LAUNCH = 1.02  # a size must be this many times the longest that has been fast enough
_MOST_TRIES, _MOST_STEPS, _LEAST_CHANCE = 8, 4, 0.1
_SEARCH_SHARE = 0.55  # of a stated budget


def find_longest(run: Runner, ledger: Ledger, earlier: Sequence[Sitting], most: int) -> None:
    """Makes the launches that choose a context of up to `most`, the model's own limit.

    `chosen_in` then reads the result from the history.
    """
    try:
        measure_baseline(run)
        take_in_earlier(run, earlier)
        Searcher(run, ledger).search(run.budget.started + _SEARCH_SHARE * run.budget.total_seconds)
        for _ in range(_MOST_TRIES if leader(run.history) else 0):
            config = _longest_predicted(run, most)
            if not config or not _try(run, config):
                break
        # If the next step up is fast enough, it becomes the choice, and its own next step is tried.
        for _ in range(_MOST_STEPS):
            tokens = next_step(run.history, most)
            config = _fastest_at(run, _proposer(run), tokens) if tokens else None
            if not config or _has_timed(run.history, tokens) or not _try(run, config):
                break
    except KeyboardInterrupt:
        run.add(Mark.INTERRUPTED)
    finally:
        if run.judge:
            run.judge.release()


def _has_timed(history: History, tokens: int | None) -> bool:
    return any(t.config.context_tokens == tokens and t.samples for t in history.launches)


def _try(run: Runner, config: Config) -> bool:
    """Scores the config's quality if that is needed, and otherwise launches it.

    Returns False if it was launched before, or if there is no time.
    """
    if run.bench.now() + launch_seconds(run, config) > run.budget.deadline:
        return False
    if needs_a_score(run.history, config):
        score(run, config)
    elif run.history.launches_of(config):
        return False
    else:
        launch_trial(run, Step.CONTEXT, config, run.budget.deadline)
        run.add(fit_to(run.history))
    return True


def _longest_predicted(run: Runner, most: int) -> Config | None:
    """Returns the config with the longest context that is predicted to stay fast enough.

    Only contexts longer than the one chosen so far are considered.
    """
    proposer, tokens = _proposer(run), _context_of(run.history, chosen_in(run.history))
    steps = range(math.ceil(math.log(max(most / tokens / _WORTH_A_LAUNCH, 1), _GRAIN)))
    sizes = [_rounded(tokens * _WORTH_A_LAUNCH * _GRAIN**step) for step in steps]
    sizes = sorted({size for size in (*sizes, most) if tokens < size <= most})

    def is_slow(size: int) -> bool:
        config = _fastest_at(run, proposer, size)
        return not config or _share(run.history, config) < _KEPT_SHARE

    fast = bisect.bisect_left(sizes, True, key=is_slow)
    return _fastest_at(run, proposer, sizes[fast - 1]) if fast else None


def _proposer(run: Runner) -> Proposer:
    room, room_bytes = room_in(run.history), run.bench.ram_room_bytes()
    return Proposer(run.history, lambda config: not room.would_swap(config, room_bytes))


def _fastest_at(run: Runner, proposer: Proposer, tokens: int) -> Config | None:
    likely = (each for each in proposer.at_context(tokens) if each.chance >= _LEAST_CHANCE)
    best = max(likely, key=lambda each: each.hope, default=None)
    return best.config if best else None


def _rounded(tokens: float) -> int:
    return math.ceil(tokens / CONTEXT_STEP) * CONTEXT_STEP


def _context_of(history: History, trial: Trial) -> int:
    return trial.config.context_tokens or history.brief.context_tokens or 0


def _share(history: History, config: Config) -> float:
    """Returns the config's predicted speed, as a share of the best with the short context."""
    fit, room = history.fit, room_in(history)
    assert fit
    best, own = (
        expected_log_seconds(fit, room, each, history.baseline)[0]
        for each in (_best(history).config, config)
    )
    return math.exp(best - own)


def _best(history: History) -> Trial:
    """Returns the best trial with the short context.

    If nothing works, raises the error that a tune would.
    """
    if (best := leader(history)) is None:
        decide(history, "")
    assert best
    return best


def chosen_in(history: History) -> Trial:
    """The launch with the longest context that was fast enough, and will fit when it is full."""
    room = room_in(history)

    def holds_up(config: Config) -> bool:
        fits = room.ladder.is_within(room.predict(config), room.limits(config))
        return fits and _share(history, config) >= _ALLOWED_SHARE

    longer = [t for t in contenders(history) if t.step is Step.CONTEXT and holds_up(t.config)]
    return max([_best(history), *longer], key=lambda trial: _context_of(history, trial))


def next_step(history: History, most: int) -> int | None:
    tokens = _context_of(history, chosen_in(history))
    return min(_rounded(tokens * _NEXT_STEP), most) if tokens < most else None


def sequel_of(history: History) -> tuple[int, Sequel]:
    """The context that was chosen, and what a tune for it can start from."""
    chosen = chosen_in(history)
    room, finalist = room_in(history), replace(chosen.config, context_tokens=None)
    traced = [replace(each, config=room.spelled_out(each.config)) for each in history.every(Traced)]
    entries: list[Entry] = [Seen(history.seen), *history.every(Score), *traced]
    sequel = Sequel(finalist, entries=entries, lessons=room.ladder.lessons)
    return _context_of(history, chosen), sequel


def contexts_in(history: History, tuned: History, answer: Config, most: int) -> list[AtContext]:
    """Returns the rows to report: the short context, the chosen one, and the next step up.

    `history` is of the search for the context, and `tuned` of the tune at the chosen one.
    """
    best, goal = _best(history), history.brief.goal

    def point(tokens: int, source: History, config: Config) -> AtContext:
        time = relative_time(source.searched_samples(config), by_request(best.samples), goal)
        return AtContext(tokens, replace(config, context_tokens=None), time and 1 / time)

    points = [
        point(_context_of(history, best), history, best.config),
        point(tuned.brief.context_tokens or 0, tuned, answer),
    ]
    if points[1].tokens < most:
        working = (t for t in history.launches if t.outcome is Outcome.OK)
        longer = [t for t in working if _context_of(history, t) > points[1].tokens]
        if longer:
            points.append(point(_context_of(history, longer[-1]), history, longer[-1].config))
        else:
            points.append(AtContext(next_step(history, most) or most, None, None))
    return points
