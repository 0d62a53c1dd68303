"""The whole of the measuring, in order: baseline, search, proof and confirmation."""

from collections.abc import Sequence

from tuner.core.config import Config
from tuner.core.profile import Step
from tuner.search.baseline import measure_baseline
from tuner.search.decide.confirmation import summarise
from tuner.search.decide.ranking import leader, may_win
from tuner.search.entries import FreeVram, LastLook, Mark, Sequel, Sitting
from tuner.search.proof import prove
from tuner.search.race import race
from tuner.search.resuming import take_in_earlier
from tuner.search.runner import Runner
from tuner.search.study.ledger import Ledger
from tuner.search.study.order import search
from tuner.search.study.placement import Placer
from tuner.search.study.quants import score_challengers

_MOST_FINALISTS = 4


def measure_all(run: Runner, ledger: Ledger, earlier: Sequence[Sitting] = ()) -> None:
    """Ctrl-C ends it early, and what was measured stays in `run.history`."""
    placer, sequel = Placer(run), run.brief.sequel or Sequel(None)
    try:
        measure_baseline(run)
        take_in_earlier(run, [sequel.launches, *earlier] if sequel.launches else earlier)
        placer.take_in_trials()
        if not _continue_a_race(run, placer, sequel):
            search(run, placer, ledger)
            _confirm_the_leader(run, placer)
    except KeyboardInterrupt:
        run.add(Mark.INTERRUPTED)
    finally:
        if run.judge:
            run.judge.release()
    run.add(*placer.edges.cliffs())
    if run.history.headroom.has_shrunk and not leader(run.history):
        run.note("Nothing fits beside what other programs took. The answer needs that memory back.")
        run.add(*(FreeVram(gpu.name, gpu.free_bytes) for gpu in run.machine.gpus))


def _continue_a_race(run: Runner, placer: Placer, sequel: Sequel) -> bool:
    """Whether it went on to show a gain, or to a likely one. If not, the search goes on."""
    finalist = sequel.finalist
    if not (finalist and sequel.launches and run.history.baseline_works):
        return False
    score_challengers(run)
    if (best := leader(run.history)) and best.config == finalist:
        prove(run, placer)
    if not may_win(run.history, finalist):
        return False
    run.add(*[LastLook(finalist)] * sequel.last_looks)
    _race(run, finalist)
    found = summarise(run.history)
    return may_win(run.history, finalist) and (found is None or found.is_likely)


def _confirm_the_leader(run: Runner, placer: Placer) -> None:
    """One that fails its proof or its race gives way to the next best."""
    prove(run, placer)
    for _ in range(_MOST_FINALISTS):
        best = leader(run.history)
        if not best or best.step is Step.BASELINE or not run.history.baseline_works:
            return
        if best.config != run.history.finalist:
            _race(run, best.config)
        if may_win(run.history, best.config):
            return
        last = run.history.launches_of(best.config)[-1]
        prove(run, placer, after=placer.take_in(last, placer.rung_of(best.config)))


def _race(run: Runner, finalist: Config) -> None:
    race(run, finalist, run.history.usual_pace, run.history.paces[finalist])
