"""Profiles to display, made from a real one and from simulated runs."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from tests.rigs.cards import Cards
from tests.rigs.runs import OFFERS
from tuner import load_profile
from tuner.core.command import Changes
from tuner.core.measurement import Quality
from tuner.core.profile import CategoryGain, Finding, ParetoPoint, Quant, TradeOff
from tuner.core.provenance import Provenance
from tuner.search.pareto import pareto_front, picks
from tuner.search.proof import depth_of
from tuner.search.ranking import contenders
from tuner.search.verdict import decide

HOSTILE = "<img src=x onerror=alert(1)>[bold].gguf"


def real_profile():
    """Of the first format, so it lacks every later field."""
    return load_profile(Path(__file__).parent.parent / "store" / "format-1.json")


def profile_of(run):
    base, decision = real_profile(), decide(run)

    def command(config):
        argv = ["/bin/llama-server", "-m", config.model, "--alias", config.label]
        return replace(base.baseline, argv=argv, config=config)

    front = pareto_front(contenders(run))
    points = [
        ParetoPoint(
            trial.number,
            trial.config,
            command(trial.config).argv,
            trial.speed.tokens_per_second,
            trial.vram_bytes,
            trial.ram_bytes,
            proved=bool(depth_of(run, trial.config)),
            picks=[pick for pick, number in picks(front).items() if number == trial.number],
        )
        for trial in front
    ]
    return replace(
        base,
        verdict=decision.verdict,
        reason=decision.reason,
        speedup=decision.speedup,
        confirmation=decision.confirmation,
        recommended=command(decision.config),
        baseline=command(run.baseline),
        changes=Changes([], []),
        pareto=points,
        cliffs=run.cliffs,
        trials=run.trials,
        gpus=list(run.machine.gpus),
        notes=run.notes,
        skipped=run.skipped,
    )


@cache
def full_profile():
    """A simulated run with a GPU and drafters, and invented values in every optional field."""
    profile = profile_of(Cards(gains={"ngram-simple": 1.5, "ngram-mod": 1.2}).tune(offers=OFFERS))
    trial, quality = profile.trials[1], Quality(0.3125, 0.81, 11, 10, 4000)
    small = replace(trial.config, model="/m/small-Q2_K.gguf", quant="Q2_K")
    return replace(
        profile,
        confirmation=replace(
            profile.confirmation,
            categories=[CategoryGain("edits", 6, 2.25), CategoryGain("prose", 3, 0.97)],
        ),
        quants=[
            Quant(trial.config.model, 8 << 30, "Q8_0"),
            Quant(small.model, 3 << 30, "Q2_K", quality),
        ],
        trade_offs=[
            TradeOff(trial.number, small, [], 400, 1 << 30, None, quality, "it is too lossy")
        ],
        findings=[Finding("ngram-simple", True, "replies repeat their prompts")],
        provenance=Provenance("9222 (9a532ae)", "Linux, 8 cores"),
    )
