"""The seeded tunes whose profiles are kept in tests/search/snapshots."""

from pathlib import Path

from benchmarks.simulated import SimulatedBench
from tests.rigs.cards import Cards
from tests.rigs.runs import OFFERS, gains_by_kind, interrupt_at, tune
from tests.rigs.world_bench import WorldBench, tune_in
from tests.rigs.worlds import OPEN
from tuner.core.config import Placement
from tuner.core.units import MIB

FOLDER = Path(__file__).parents[1] / "search" / "snapshots"
_GAINS = gains_by_kind(ngram_simple=1.2, ngram_mod=1.6, draft_simple=0.5)
TUNES = {
    "code-edits": lambda: tune_in(WorldBench(OPEN["CPU, code edits"], 0)),
    "quants": lambda: tune_in(WorldBench(OPEN["a quant that does not fit"], 0)),
    "slow-machine": lambda: tune_in(WorldBench(OPEN["slow machine"], 1)),
    "spill": lambda: Cards(spills=True, gains={"draft-simple": 2}).tune(offers=OFFERS),
    "two-cards": lambda: Cards((5000, 2500), late=300).tune(offers=OFFERS[:1], reserve=100),
    "over-the-cap": lambda: Cards(own=Placement(25)).tune(max_vram_bytes=3000 * MIB),
    "interrupted": lambda: tune(SimulatedBench(gain=_GAINS), on_event=interrupt_at(5)),
}


def summary(profile):
    lines = [f"{profile.verdict}: {profile.reason}", " ".join(profile.recommended.argv)]
    for trial in profile.trials:
        speed = f"{trial.speed.tokens_per_second:.1f} tok/s" if trial.speed else None
        facts = (trial.outcome, speed, trial.reason, trial.excluded)
        told = "; ".join(filter(None, facts))
        lines.append(f"{trial.number} {trial.step} ({trial.config.label}): {told}")
    lines += [f"front: {p.trial}, proved {p.proved}, picks {p.picks}" for p in profile.pareto]
    lines += [f"finding: {each.what}: {each.why}" for each in profile.findings]
    lines += [f"trade-off: {each.trial}: {each.why}" for each in profile.trade_offs]
    lines += [f"cliff: {cliff.description}" for cliff in profile.cliffs]
    lines += [f"note: {note}" for note in profile.notes]
    return "".join(f"{line}\n" for line in lines)
