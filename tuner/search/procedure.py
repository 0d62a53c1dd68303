"""Steps 2 to 4, on any bench."""

from collections.abc import Sequence

from tuner.search.baseline import measure_baseline
from tuner.search.proof import prove
from tuner.search.race import confirm
from tuner.search.resuming import Sitting, take_in_earlier
from tuner.search.run import Run
from tuner.search.space.choices import Space
from tuner.search.study.ledger import Ledger
from tuner.search.study.order import search
from tuner.search.study.placement import Placer


def measure_all(run: Run, space: Space, ledger: Ledger, earlier: Sequence[Sitting] = ()) -> None:
    """Fills `run`. Ctrl-C ends it early, with what was measured kept."""
    placer = Placer(run, [quant.path for quant in space.quants])
    try:
        measure_baseline(run)
        take_in_earlier(run, earlier)
        search(run, placer, space, ledger)
        prove(run, placer)
        confirm(run)
    except KeyboardInterrupt:
        run.interrupted = True
    finally:
        if run.judge:
            run.judge.release()
    run.cliffs = list(placer.edges.cliffs())
