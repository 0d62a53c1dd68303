"""Steps 2 to 4, on any bench."""

from tuner.search.baseline import measure_baseline
from tuner.search.confirmation import confirm
from tuner.search.ledger import Ledger
from tuner.search.placement import Placer
from tuner.search.proof import prove
from tuner.search.run import Run
from tuner.search.space import Space
from tuner.search.study import search


def measure_all(run: Run, space: Space, ledger: Ledger) -> None:
    """Fills `run`. Ctrl-C ends it early, with what was measured kept."""
    placer = Placer(run)
    try:
        measure_baseline(run)
        search(run, placer, space, ledger)
        prove(run, placer)
        confirm(run)
    except KeyboardInterrupt:
        run.interrupted = True
    run.cliffs = list(placer.edges.cliffs())
