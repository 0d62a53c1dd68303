"""Runs all the measuring of a tune, in order.

It measures the baseline, and searches for a faster config. The best one (the *leader*) is *proved*
by a test with a full context, and then races the baseline as the *finalist*. Last come the speeds
by depth and the Pareto front.
"""

from collections.abc import Sequence

from tuner.core.config import Config
from tuner.core.profile import Step
from tuner.search.advice import advice
from tuner.search.baseline import measure_baseline
from tuner.search.decide.cliffs import cliffs
from tuner.search.decide.confirmation import summarise
from tuner.search.decide.eligibility import setbacks
from tuner.search.decide.ranking import contenders, leader, may_win
from tuner.search.decide.verdict import answer_in
from tuner.search.entries import FreeVram, LastLook, Mark, Sequel, Sitting
from tuner.search.front import probe_the_far_side, spread_the_front
from tuner.search.proof import may_lose_at_depth, prove, time_by_depth
from tuner.search.race import race
from tuner.search.resuming import take_in_earlier
from tuner.search.runner import Runner
from tuner.search.study.ledger import Ledger
from tuner.search.study.searching import Searcher

_MOST_FINALISTS = 6
_OPENING_SHARE = 0.3  # of a stated budget


def measure_all(run: Runner, ledger: Ledger, earlier: Sequence[Sitting] = ()) -> None:
    """Runs every step. Ctrl-C ends it early, and what was measured stays in `run.history`."""
    sequel = run.brief.sequel or Sequel(None)
    try:
        run.add(*sequel.entries)
        measure_baseline(run)
        take_in_earlier(run, [sequel.launches, *earlier] if sequel.launches else earlier)
        searcher = Searcher(run, ledger)
        if not _continue_a_race(run, searcher, sequel):
            _open_the_search(run, searcher, sequel.finalist)
            _find_the_answer(run, searcher)
        if answer := answer_in(run.history):
            time_by_depth(run, answer)
            if not run.brief.is_retune:  # a retune only needs its answer, and should be quick
                probe_the_far_side(run, answer)
                spread_the_front(run, searcher, answer)
            if not may_win(run.history, answer.config):  # other programs have taken its memory
                _find_the_answer(run, searcher)
        if answer := answer_in(run.history):
            for text in advice(run.history, answer.config):
                run.note(text)
    except KeyboardInterrupt:
        run.add(Mark.INTERRUPTED)
    finally:
        if run.judge:
            run.judge.release()
    run.add(*cliffs(run.history))
    if run.history.headroom.has_shrunk and not leader(run.history):
        run.note("Nothing fits beside what other programs took. The answer needs that memory back.")
        run.add(*(FreeVram(gpu.name, gpu.free_bytes) for gpu in run.machine.gpus))


def _continue_a_race(run: Runner, searcher: Searcher, sequel: Sequel) -> bool:
    """Continues the race that an earlier run left unconfirmed, if there is one.

    Returns True if that gives the answer, and False if the search must go on: the finalist was
    ruled out, or is not likely to gain.
    """
    finalist = sequel.finalist
    if not (finalist and sequel.launches and run.history.baseline_works):
        return False
    searcher.learn()
    for trial in (each for each in contenders(run.history) if each.config == finalist):
        prove(run, trial)
    if not may_win(run.history, finalist):
        return False
    run.add(*[LastLook(finalist)] * sequel.last_looks)
    _race(run, finalist)
    found = summarise(run.history)
    return may_win(run.history, finalist) and (found is None or found.is_likely)


def _open_the_search(run: Runner, searcher: Searcher, favourite: Config | None) -> None:
    """Starts the search, with an earlier run's `favourite` config if there is one.

    Under a stated budget, an early leader on a nearly full GPU is proved at once: a failure that
    only a full context shows must be met while there is time to mend it.
    """
    if favourite:
        searcher.insist_on(favourite)
    if run.budget.is_stated and run.machine.gpus:
        searcher.search(until=run.budget.started + _OPENING_SHARE * run.budget.total_seconds)
        best = leader(run.history)
        is_full = best and run.history.headroom.is_nearly_full([u.peak_bytes for u in best.gpus])
        if best and is_full and best.config != run.baseline:
            prove(run, best)


def _find_the_answer(run: Runner, searcher: Searcher) -> None:
    """Whenever a leader is ruled out, the search goes on with what that has shown."""
    for _ in range(_MOST_FINALISTS):
        searcher.search()
        if (best := leader(run.history)) is None or _holds_up(run, best.config):
            break
    else:
        run.add(Mark.PROOFS_RAN_OUT)
    answer = answer_in(run.history)
    is_unproved = answer and run.brief.context_tokens and not run.history.depth_of(answer.config)
    if setbacks(run.history) and is_unproved:
        run.add(Mark.PROOFS_RAN_OUT)


def _holds_up(run: Runner, config: Config) -> bool:
    """Proves and races the leader, and returns whether the resulting answer still stands.

    The baseline is proved only if it is the answer, or may be the faster with a full context.
    """
    history = run.history
    trials = {trial.config: trial for trial in contenders(history)}
    if trials[config].step is not Step.BASELINE:
        prove(run, trials[config])
        is_unraced = config != run.history.finalist and may_win(run.history, run.baseline)
        if is_unraced and may_win(run.history, config):
            _race(run, config)
    if not may_win(run.history, config) or (answer := answer_in(run.history)) is None:
        return False
    own = trials.get(run.baseline)
    if own and (answer.config == run.baseline or may_lose_at_depth(run, answer)):
        prove(run, own, run.budget.deadline)
    return may_win(run.history, answer.config)


def _race(run: Runner, finalist: Config) -> None:
    race(run, finalist, run.history.usual_pace, run.history.paces[finalist])
