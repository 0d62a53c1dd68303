"""The third stage of a tune, called the session: runs the search on the real server.

Each launch is written to a journal, from which an interrupted run resumes, and the trials are kept
in an Optuna study if a database is available.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import optuna

from tuner.bench.filler import open_filler
from tuner.bench.live import LiveBench
from tuner.bench.quality import LiveJudge
from tuner.bench.servers import Servers
from tuner.bench.steady import SteadyBench
from tuner.bench.untimed import LiveTracer
from tuner.core.config import Scenario
from tuner.core.events import Noted, OnEvent
from tuner.core.goal import Goal
from tuner.core.measurement import deep_score_tokens
from tuner.core.provenance import Fingerprint, digest_of
from tuner.core.units import count
from tuner.run.plan import Plan
from tuner.run.survey import Survey
from tuner.search.budget import Budget
from tuner.search.entries import Sitting
from tuner.search.history import Brief, History
from tuner.search.procedure import measure_all
from tuner.search.runner import Runner
from tuner.search.study.ledger import Ledger
from tuner.search.study.stored import Line, StoredStudy
from tuner.store.database import Database
from tuner.store.home import state_folder
from tuner.store.journal import Journal
from tuner.store.profiles import name_from
from tuner.store.studies import remember_url

# Of the variables inherited from the shell, only these go into the digests that name journals and
# shared studies. The libraries and devices that the others choose are in the fingerprint already.
_TELLS_RUNS_APART = re.compile(
    r"GGML_\w+|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|HSA_OVERRIDE\w+"
)
# A version number in each shared study's name, so that a study is shared only by versions of
# spectune whose parameters and values mean the same.
_KIND_OF_VALUES = 2
_OF_DEPTH = ("depth_tokens", "filler_tokens")


@dataclass(frozen=True)
class Session:
    history: History
    elapsed_seconds: float
    study: str | None  # its name, if a database could keep it
    journal: Path  # to be deleted once a finished answer is saved


Procedure = Callable[[Runner, Ledger, Sequence[Sitting]], None]


@contextmanager
def open_servers(plan: Plan, survey: Survey) -> Iterator[Servers]:
    template, scenario, machine = plan.template, survey.scenario, survey.machine
    folder, model = state_folder(), template.baseline.model
    with open_filler(scenario.filler_tokens, folder / "slots", machine, model) as filler:
        logs, load_seconds = folder / "logs", survey.load_seconds
        yield Servers(template, scenario, logs, machine.gpus, survey.sensors, load_seconds, filler)


def measure(
    plan: Plan,
    survey: Survey,
    servers: Servers,
    budget: Budget,
    database: Database | None,
    on_event: OnEvent,
    procedure: Procedure = measure_all,
) -> Session:
    template, scenario, folder = plan.template, survey.scenario, state_folder()
    words = max((shape.vocabulary_tokens for shape in survey.machine.shapes.values()), default=0)
    is_open = plan.wishes.wants_the_longest_context
    window = deep_score_tokens(None if is_open else scenario.context_tokens)
    window = min(window, plan.training_context_tokens or scenario.context_tokens or window)
    run: Runner = Runner(
        brief_of(plan, survey, budget),
        SteadyBench(LiveBench(servers), lambda text: run.note(text), since=survey.usual_load_since),
        LiveTracer(servers),
        LiveJudge(template, survey.requests, folder / "quality", window, words),
        on_event,
        on_launch=lambda finished: journal.add(finished),
        spell=partial(template.command, scenario=scenario),
    )
    journal = _open_journal(plan, survey, run)
    with ExitStack() as stack:
        stored = None
        if database:
            shared = shared_name(plan, scenario, survey.fingerprint)
            name = shared if database.is_shared else f"{plan.name}-{journal.run}"
            stored = stack.enter_context(open_stored(database, name, journal.run, run))
        ledger = Ledger(
            optuna.create_study(), plan.wishes.seed, stored, lambda: run.history.baseline_works
        )
        try:
            procedure(run, ledger, journal.earlier)
        finally:
            # If no launch worked, the user will mend the fault, and the failed launches must then
            # be tried again rather than resumed.
            if not (journal.has_a_result or run.history.interrupted):
                journal.discard()
    study = stored.name if stored and stored.exists else None
    return Session(run.history, run.bench.now() - budget.started, study, journal.path)


def brief_of(plan: Plan, survey: Survey, budget: Budget) -> Brief:
    is_retune = plan.learned is not None and plan.wishes.saved is not None
    own = "your command" if plan.template.typed else "llama-server's defaults"
    return Brief(
        baseline=plan.template.baseline,
        requests=survey.requests,
        budget=budget,
        space=plan.space,
        concurrency=survey.scenario.concurrency,
        context_tokens=survey.scenario.context_tokens,
        machine=survey.machine,
        max_kld=plan.wishes.max_kld,
        learned=plan.learned or {},
        sequel=plan.sequel,
        goal=plan.goal,
        filler_tokens=survey.scenario.filler_tokens,
        is_retune=is_retune,
        baseline_name="the previous answer" if is_retune else own,
    )


def shared_name(plan: Plan, scenario: Scenario, fingerprint: Fingerprint) -> str:
    """The name of a shared study.

    It is the same wherever the same command runs on the same hardware, whatever folders its files
    are in.
    """
    words, env, *rest = _command(plan, scenario)
    portable = [
        [os.path.basename(word) if os.path.isabs(word) else word for word in words],
        {name: value for name, value in env.items() if not name.endswith("_VISIBLE_DEVICES")},
    ]
    digest = digest_of([_KIND_OF_VALUES, fingerprint.portable_digest, *portable, *rest])
    return f"{name_from(Path(plan.template.baseline.model).stem)}-{digest[:16]}"


@contextmanager
def open_stored(database: Database, name: str, run_id: str, run: Runner) -> Iterator[StoredStudy]:
    def tell_of(fault: Exception) -> None:
        run.note(
            f"The study's database fails ({database.cause(fault)}). The run goes on without it.",
            is_private=True,
        )

    stored = StoredStudy(
        database.storage, name, run_id, Line(tell_of), is_shared=database.is_shared
    )
    try:
        stored.refresh()
        if database.is_shared and stored.exists:
            remember_url(name, database.address)
            others = sum(entry.run != run_id for entry in stored.entries)
            run.note(f"Sharing the study {name}, which has {count(others, 'trial')} of other runs.")
        yield stored
    finally:
        stored.close()
        if missing := len(stored.unposted):
            run.on_event(Noted(f"The study lacks {count(missing, 'trial')}; the profile has all."))


def _open_journal(plan: Plan, survey: Survey, run: Runner) -> Journal:
    key = f"{plan.name}-{digest_of([*_command(plan, survey.scenario), plan.learned is None])[:12]}"
    journal = Journal(key, survey.fingerprint.digest, partial(run.note, is_private=True))
    if finished := len(journal.launches):
        run.note(
            f"Resuming an interrupted run, with its {count(finished, 'finished trial')}. The "
            "baseline is measured again first."
        )
        run.on_event(Noted(f"To start afresh instead, stop and delete {journal.path}"))
    return journal


def _command(plan: Plan, scenario: Scenario) -> tuple[list[str], dict[str, str], object]:
    """The flags, variables and settings that a trial depends on and the fingerprint leaves out.

    The budget is not among them.
    """
    template, wishes = plan.template, plan.wishes
    limits = [plan.reserve_bytes, plan.max_vram_bytes, wishes.max_kld, wishes.keep_quant]
    env = dict(template.environment.assigned)
    env = {n: v for n, v in env.items() if n not in os.environ or _TELLS_RUNS_APART.fullmatch(n)}
    setting = asdict(scenario) | {"pinned": None}  # the pinned flags are in the argv already
    # The depth and the goal are left out at their defaults, so that such a run keeps the name that
    # it has in format 1.
    setting = {name: value for name, value in setting.items() if value or name not in _OF_DEPTH}
    setting |= {} if plan.goal is Goal.TIME else {"goal": plan.goal}
    return list(template.trial_argv(template.baseline, scenario))[1:], env, [setting, limits]
