"""The whole of the measuring, in order: baseline, search, proof and confirmation."""

from collections.abc import Sequence

from tuner.core.config import Config
from tuner.search.baseline import measure_baseline
from tuner.search.decide.eligibility import Ground, held_back_by
from tuner.search.decide.ranking import leader
from tuner.search.entries import FreeVram, Mark, Sitting
from tuner.search.proof import prove
from tuner.search.race import confirm
from tuner.search.resuming import take_in_earlier
from tuner.search.runner import Runner
from tuner.search.study.ledger import Ledger
from tuner.search.study.order import search
from tuner.search.study.placement import Placer


def measure_all(run: Runner, ledger: Ledger, earlier: Sequence[Sitting] = ()) -> None:
    """Ctrl-C ends it early, and what was measured stays in `run.history`."""
    placer = Placer(run)
    try:
        measure_baseline(run)
        take_in_earlier(run, earlier)
        search(run, placer, ledger)
        prove(run, placer)
        while (finalist := confirm(run)) and _is_too_large(run, finalist):
            placer.take_in(run.history.launches_of(finalist)[-1], placer.rung_of(finalist))
            prove(run, placer, too_large=finalist)
    except KeyboardInterrupt:
        run.add(Mark.INTERRUPTED)
    finally:
        if run.judge:
            run.judge.release()
    run.add(*placer.edges.cliffs())
    if run.history.headroom.has_shrunk and not leader(run.history):
        run.note("Nothing fits beside what other programs took. The answer needs that memory back.")
        run.add(*(FreeVram(gpu.name, gpu.free_bytes) for gpu in run.machine.gpus))


def _is_too_large(run: Runner, config: Config) -> bool:
    return any(trial.config == config for trial in held_back_by(run.history, Ground.MEMORY))
