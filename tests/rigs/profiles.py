"""Saved profiles with a chosen answer, made without the wait for a search."""

from dataclasses import replace

from tests.rigs.results import real_profile
from tuner.core.config import Drafter
from tuner.core.wishes import Wishes
from tuner.run.fingerprint import take_fingerprint
from tuner.run.plan import make_plan
from tuner.run.saving import keep, with_fingerprint

NGRAM = Drafter("ngram-simple", lookup=4, n_max=16)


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
    )
    return keep(with_fingerprint(profile, take_fingerprint(plan)), plan, lambda event: None)
