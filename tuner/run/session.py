"""Joins a run to its journal, for resuming, and to its study, for sharing."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import optuna

from tuner.core.errors import MeasurementError
from tuner.core.events import Noted
from tuner.core.measurement import Outcome
from tuner.core.provenance import Fingerprint, digest_of
from tuner.core.units import count
from tuner.run.plan import Plan
from tuner.search.resuming import Finished
from tuner.search.run import Run
from tuner.search.study.ledger import Ledger
from tuner.search.study.line import Line
from tuner.search.study.stored import StoredStudy
from tuner.store.database import Database
from tuner.store.journal import Journal
from tuner.store.profiles import name_from
from tuner.store.studies import remember_url

# Of inherited variables, only these are in the names of journals and shared studies. The libraries
# and devices that the others choose are in the fingerprint.
_TELLS_RUNS_APART = re.compile(
    r"GGML_\w+|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|HSA_OVERRIDE\w+"
)


@dataclass(frozen=True)
class Records:
    journal: Journal
    ledger: Ledger
    stored: StoredStudy | None

    @property
    def study(self) -> str | None:
        return self.stored.name if self.stored and self.stored.exists else None


@contextmanager
def open_records(
    plan: Plan, fingerprint: Fingerprint, run: Run, database: Database | None
) -> Iterator[Records]:
    """`plan` is as the survey left it. From here on, each launch of `run` is journalled."""
    journal = _open_journal(plan, fingerprint, run)
    with ExitStack() as stack:
        stored = None
        if database:
            own = f"{plan.name}-{journal.run}"
            name = shared_name(plan, fingerprint) if database.is_shared else own
            stored = stack.enter_context(open_stored(database, name, journal.run, run))
        ledger = Ledger(optuna.create_study(), plan.wishes.seed, stored, lambda: run.baseline_works)
        try:
            yield Records(journal, ledger, stored)
        except MeasurementError:
            # The user will mend the fault, and the failures must then be tried again.
            has_nothing = all(e.measurement.outcome is not Outcome.OK for e in journal.launches)
            if has_nothing:
                journal.discard()
            raise


def shared_name(plan: Plan, fingerprint: Fingerprint) -> str:
    """The same wherever the same command runs on the same hardware, whatever its folders."""
    words, env, *rest = _command(plan)
    portable = [
        [os.path.basename(word) if os.path.isabs(word) else word for word in words],
        {name: value for name, value in env.items() if not name.endswith("_VISIBLE_DEVICES")},
    ]
    digest = digest_of([fingerprint.portable_digest, *portable, *rest])
    return f"{name_from(Path(plan.template.baseline.model).stem)}-{digest[:16]}"


@contextmanager
def open_stored(database: Database, name: str, run_id: str, run: Run) -> Iterator[StoredStudy]:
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


def _open_journal(plan: Plan, fingerprint: Fingerprint, run: Run) -> Journal:
    key = f"{plan.name}-{digest_of([*_command(plan), plan.prior is None])[:12]}"
    journal = Journal(key, fingerprint.digest, partial(run.note, is_private=True))
    run.on_measured = lambda step, measurement: journal.add(Finished.of(run, step, measurement))
    if finished := len(journal.launches):
        run.note(
            f"Resuming an interrupted run, with its {count(finished, 'finished trial')}. The "
            "baseline is measured again first."
        )
        run.on_event(Noted(f"To start afresh instead, stop and delete {journal.path}"))
    return journal


def _command(plan: Plan) -> tuple[list[str], dict[str, str], object]:
    """What the fingerprint leaves out, and a trial depends on. The budget is no part of it."""
    template, scenario, wishes = plan.template, plan.scenario, plan.wishes
    limits = [plan.reserve_bytes, plan.max_vram_bytes, wishes.max_kld, wishes.keep_quant]
    env = dict(template.environment.assigned)
    env = {n: v for n, v in env.items() if n not in os.environ or _TELLS_RUNS_APART.fullmatch(n)}
    return (
        list(template.trial_argv(template.baseline, scenario))[1:],
        env,
        [asdict(scenario) | {"pinned": None}, limits],  # those flags are among the words
    )
