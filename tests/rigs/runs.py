"""Whole runs on the simulated bench."""

from dataclasses import replace

import optuna

from benchmarks.simulated import MODEL, make_requests
from tuner.core.config import DRAFTER_SETTINGS, Config, DrafterOffer
from tuner.search.budget import Budget
from tuner.search.ledger import Ledger
from tuner.search.procedure import measure_all
from tuner.search.run import Run
from tuner.search.space import make_space
from tuner.search.space_file import load_space

EVERY_SETTING = frozenset(DRAFTER_SETTINGS)
OFFERS = [
    DrafterOffer("ngram-simple", None, EVERY_SETTING),
    DrafterOffer("ngram-mod", None, EVERY_SETTING),
    DrafterOffer("draft-simple", "small.gguf", EVERY_SETTING),
]
PLAIN = Config(MODEL)


def kind_of(config):
    return config.drafters[0].type if config.drafters else "none"


def gains_by_kind(**gains):
    return lambda config, request: gains.get(kind_of(config).replace("-", "_"), 1)


def new_run(bench, *, budget=300, baseline=PLAIN, requests=40, **options):
    return Run(bench, baseline, make_requests(requests), Budget(budget, bench.now()), **options)


def complete(run, *, space=None, offers=OFFERS, study=None, runtime=None):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = study or optuna.create_study()
    space = make_space(load_space(space), offers, allows_no_drafter=True)
    measure_all(run, replace(space, runtime=runtime or {}), Ledger(study, seed=0))
    return run
