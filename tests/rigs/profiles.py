"""Saved profiles with a chosen answer, made without the wait for a search."""

from dataclasses import replace
from pathlib import Path

from tuner import load_profile
from tuner.core.config import Drafter
from tuner.core.wishes import Wishes
from tuner.run.fingerprint import take_fingerprint
from tuner.run.plan import make_plan
from tuner.run.saving import keep, provenance_of

NGRAM = Drafter("ngram-simple", lookup=4, n_max=16)


REAL_PROFILE = Path(__file__).with_name("profile.json")


def real_profile():
    """A real tune of a small model on a simulated GPU, with a made-up provenance."""
    return load_profile(REAL_PROFILE)


def provenance(build, machine, retune=None):
    return replace(real_profile().provenance, build=build, machine=machine, retune=retune)


def saved_profile(model, *, winner=None, **wishes):
    """`winner` has the fields in which the answer differs from the baseline."""
    plan = make_plan(Wishes(model, **{"name": "mine", "ctx": 512} | wishes))
    overview = plan.overview
    config = replace(plan.template.baseline, **winner or {"drafters": (NGRAM,)})
    profile = replace(
        real_profile(),
        **{name: getattr(overview, name) for name in ("name", "baseline", "scenario", "workload")},
        **{name: getattr(overview, name) for name in ("gpus", "quants", "drafters")},
        recommended=plan.template.command(config, plan.scenario),
        trials=[],
        pareto=[],
        confirmation=None,
        provenance=provenance_of(plan, take_fingerprint(plan)),
    )
    return keep(profile, plan, lambda event: None)
