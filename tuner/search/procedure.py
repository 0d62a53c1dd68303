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
    placer = Placer(run, [quant.path for quant in run.brief.space.quants])
    try:
        measure_baseline(run)
        take_in_earlier(run, earlier)
        search(run, placer, run.brief.space, ledger)
        prove(run, placer)
        for _ in range(_MOST_RACES):
            confirm(run)
            too_large = [trial.config for trial in held_back_by(run.history, Ground.MEMORY)]
            if run.history.finalist not in too_large:
                break
            prove(run, placer)
    except KeyboardInterrupt:
        run.add(Mark.INTERRUPTED)
    finally:
        if run.judge:
            run.judge.release()
    run.add(*placer.edges.cliffs())
