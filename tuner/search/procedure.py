"""The whole of the measuring, in order: baseline, search, proof and confirmation."""

from collections.abc import Sequence

from tuner.search.baseline import measure_baseline
from tuner.search.decide.eligibility import Ground, held_back_by
from tuner.search.entries import Mark, Sitting
from tuner.search.proof import prove
from tuner.search.race import confirm
from tuner.search.resuming import take_in_earlier
from tuner.search.runner import Runner
from tuner.search.study.ledger import Ledger
from tuner.search.study.order import search
from tuner.search.study.placement import Placer

_MOST_RACES = 2


def measure_all(run: Runner, ledger: Ledger, earlier: Sequence[Sitting] = ()) -> None:
    """Ctrl-C ends it early, and what was measured stays in `run.history`."""
    placer = Placer(run)
    try:
        measure_baseline(run)
        take_in_earlier(run, earlier)
        search(run, placer, ledger)
        prove(run, placer)
        for _ in range(_MOST_RACES):
            confirm(run)
            finalist, too_large = run.history.finalist, held_back_by(run.history, Ground.MEMORY)
            if not finalist or finalist not in (trial.config for trial in too_large):
                break
            placer.take_in(run.history.launches_of(finalist)[-1], placer.rung_of(finalist))
            prove(run, placer)
    except KeyboardInterrupt:
        run.add(Mark.INTERRUPTED)
    finally:
        if run.judge:
            run.judge.release()
    run.add(*placer.edges.cliffs())
