"""Whole tunes on a simulated bench. Tests of the search see only the profile that comes out."""

import itertools
from dataclasses import replace
from pathlib import Path

import optuna

from benchmarks.simulated import MODEL, make_requests
from tests.rigs.fake_server import help_text
from tests.rigs.profiles import real_profile
from tuner.core.config import Config, DrafterOffer, Scenario
from tuner.core.events import TrialStarted
from tuner.core.machine import Machine
from tuner.core.profile import Quant
from tuner.core.settings import DRAFTING
from tuner.core.wishes import Wishes
from tuner.llama.build import parse_help
from tuner.llama.drafters import spell_drafters
from tuner.llama.environment import Environment
from tuner.llama.options import make_option
from tuner.llama.template import Template
from tuner.run.answer import make_answer
from tuner.run.plan import Plan
from tuner.run.session import Session, brief_of
from tuner.run.survey import Survey
from tuner.search.budget import Budget
from tuner.search.procedure import measure_all
from tuner.search.runner import Runner
from tuner.search.space.choices import make_space
from tuner.search.space.file import load_space
from tuner.search.study.ledger import Ledger
from tuner.workload.loading import Workload

EVERY_SETTING = frozenset(each.name for each in DRAFTING)
OFFERS = [
    DrafterOffer("ngram-simple", None, EVERY_SETTING),
    DrafterOffer("ngram-mod", None, EVERY_SETTING),
    DrafterOffer("draft-simple", "small.gguf", EVERY_SETTING),
]
PLAIN = Config(MODEL)
_BUILD = parse_help("/bin/llama-server", help_text("newest"))


def kind_of(config):
    return config.drafters[0].type if config.drafters else "none"


def gains_by_kind(**gains):
    return lambda config, request: gains.get(kind_of(config).replace("-", "_"), 1)


def winner(profile):
    return profile.recommended.config


def trials_of(profile, *steps):
    return [trial for trial in profile.trials if trial.step in steps]


def findings_of(profile):
    return {finding.what: finding.why for finding in profile.findings}


def interrupt_at(launch):
    counter = itertools.count(1)

    def on_event(event):
        if isinstance(event, TrialStarted) and next(counter) == launch:
            raise KeyboardInterrupt

    return on_event


def space_with(offers=OFFERS, **changes):
    return replace(make_space(load_space(None), offers, allows_no_drafter=True), **changes)


def tune(
    bench,
    *,
    budget=300,
    baseline=PLAIN,
    requests=None,
    space=None,
    context_tokens=None,
    machine=None,
    learned=None,
    sequel=None,
    goal="time",
    on_event=lambda event: None,
    on_launch=lambda finished: None,
    earlier=(),
    ledger=lambda run: Ledger(optuna.create_study(), seed=0),
):
    """The profile of a tune. A bench that can trace or score is used for that too."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    requests, machine = tuple(requests or make_requests(40)), machine or Machine()
    space = space or space_with()
    options = (make_option(_BUILD, "-m", MODEL), *spell_drafters(_BUILD, baseline.drafters))
    plan = Plan(
        wishes=Wishes(goal=goal),
        name="simulated",
        budget_seconds=budget,
        template=Template(_BUILD, (), options, (), Environment({}, frozenset(), frozenset()), ()),
        scenario=Scenario(context_tokens),
        usual_context_tokens=0,
        training_context_tokens=None,
        gpus=machine.gpus,
        reserve_bytes=None,
        max_vram_bytes=machine.max_vram_bytes,
        workload=Workload("built-in simulation", len(requests), "", requests, (), ()),
        space=space,
        search_launches=12,
        offers=(),
        quants=(Quant(MODEL, space.own_quant.size_bytes), *space.quants),
        skipped=(),
        notes=(),
        learned=learned,
        sequel=sequel,
    )
    survey = Survey(real_profile().provenance.fingerprint, plan.scenario, requests, machine)
    brief = brief_of(plan, survey, Budget(budget, bench.now()))
    tracer, judge = (bench if hasattr(bench, method) else None for method in ("trace", "score"))
    run = Runner(brief, bench, tracer, judge, on_event, on_launch)
    measure_all(run, ledger(run), earlier)
    session = Session(run.history, bench.now() - brief.budget.started, None, Path("journal"))
    return make_answer(plan, survey, session)
