"""Profiles to display, made from a real one and from simulated runs."""

from dataclasses import replace
from functools import cache

from tests.rigs.cards import Cards
from tests.rigs.runs import OFFERS
from tuner.core.measurement import Quality
from tuner.core.profile import CategoryGain, Finding, Quant, TradeOff

HOSTILE = "<img src=x onerror=alert(1)>[bold].gguf"


@cache
def full_profile():
    """A simulated run with a GPU and drafters, and invented values in every optional field."""
    profile = Cards(gains={"ngram-simple": 1.5, "ngram-mod": 1.2}).tune(offers=OFFERS)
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
        provenance=replace(profile.provenance, build="9222 (9a532ae)", machine="Linux, 8 cores"),
    )
