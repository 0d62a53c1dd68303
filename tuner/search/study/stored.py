"""The study in its database, where runs claim points and post what they measured.

A claim is a running trial. The database numbers trials one at a time, so of two claims to a
point, both sides see that the lower number holds.
"""

import platform
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState

from tuner.search.space.params import Distributions, Params

OUTCOME = "outcome"  # a detail that only a trial which was launched has
_OURS = "spectune"
_PATIENCE_SECONDS = 10
_RETRY_SECONDS = 60


@dataclass(frozen=True)
class Entry:
    """One run's trial of one point."""

    run: str
    point: Params
    is_comparable: bool  # it was timed against a working baseline, as on other machines
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    state: TrialState = TrialState.RUNNING
    value: float | None = None
    constraints: Mapping[str, float] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)
    distributions: Distributions = field(default_factory=dict)
    started: datetime = field(default_factory=datetime.now, compare=False)

    @property
    def is_sound(self) -> bool:
        is_feasible = max(self.constraints.values(), default=0) <= 0
        return self.state is TrialState.COMPLETE and is_feasible


class Line:
    """Makes calls to the database with a timeout, and pauses them for a while after a fault.

    `on_fault` is called for the first fault of each outage.
    """

    def __init__(
        self,
        on_fault: Callable[[Exception], None],
        patience_seconds: float = _PATIENCE_SECONDS,
        retry_seconds: float = _RETRY_SECONDS,
    ) -> None:
        self._on_fault = on_fault
        self._patience_seconds, self._retry_seconds = patience_seconds, retry_seconds
        self._failed_at: float | None = None
        self._thread: threading.Thread | None = None

    def call(self, action: Callable[[], None], *, is_last: bool = False) -> bool:
        """Runs `action`, and returns whether it was done.

        For a while after a fault, calls are skipped unless `is_last` is set.
        """
        if self._failed_at is not None:
            is_resting = time.monotonic() < self._failed_at + self._retry_seconds
            if (is_resting and not is_last) or (self._thread and self._thread.is_alive()):
                return False
        fault = self._run(action)
        if fault and self._failed_at is None:
            self._on_fault(fault)
        self._failed_at = time.monotonic() if fault else None
        return fault is None

    def _run(self, action: Callable[[], None]) -> Exception | None:
        """Runs `action` in a thread, since no driver's timeout covers a server that has frozen."""
        faults: list[Exception] = []
        before = self._thread  # still at work if Ctrl-C ended the wait for it

        def work() -> None:
            if before:
                before.join()
            try:
                action()
            except Exception as error:
                faults.append(error)

        self._thread = threading.Thread(target=work, daemon=True)
        self._thread.start()
        self._thread.join(self._patience_seconds)
        if self._thread.is_alive():
            return TimeoutError(f"no answer in {self._patience_seconds:g} s")
        return next(iter(faults), None)


class StoredStudy:
    """The study in its database.

    A fault of the database never raises from here. Results that cannot be posted are kept, and
    posted at the next exchange that works.
    """

    def __init__(
        self,
        storage: optuna.storages.RDBStorage,
        name: str,
        run: str,
        line: Line,
        *,
        is_shared: bool = True,
    ) -> None:
        self.name, self.run, self.is_shared = name, run, is_shared
        self.exists = False
        self.unposted: list[Entry] = []
        self._storage, self._line = storage, line
        self._study: optuna.Study | None = None
        self._trials: list[FrozenTrial] = []
        self._claim: Entry | None = None
        self._touched: set[int] = set()
        self._released = threading.Event()

    @property
    def entries(self) -> list[Entry]:
        """The live claims and the results, oldest first, as last read from the database."""
        live = (t for t in self._trials if t.state is TrialState.RUNNING or OUTCOME in t.user_attrs)
        return list(map(_entry, live))

    def refresh(self) -> None:
        self._call(self._sync)

    def claim(self, entry: Entry, is_rival: Callable[[Entry], bool]) -> Entry | None:
        """Claim a point until `release`, or give the entry of the run that has it."""
        self._claim, self._released = entry, threading.Event()
        released = self._released

        def stake() -> None:
            self._sync()
            if not any(map(is_rival, self.entries)):
                trial_id = self._add(entry)
                threading.Thread(target=self._beat, args=(trial_id, released), daemon=True).start()
                self._read()

        self._call(stake)
        first = next((e for e in self.entries if e.id == entry.id or is_rival(e)), None)
        if first is None or first.id == entry.id:
            return None
        self.release()
        if any(each.id == entry.id for each in self.entries):
            self.refresh()
        return first

    def release(self) -> None:
        """Gives up the claim.

        With no result, it is closed at the next exchange with the database. Its point is then free
        again.
        """
        self._claim = None
        self._released.set()

    def post(self, result: Entry) -> None:
        self.unposted.append(result)
        self.release()
        self.refresh()

    def close(self) -> None:
        self.release()
        with suppress(KeyboardInterrupt):  # a second Ctrl-C only ends the wait
            self._call(self._sync, is_last=True)

    def _call(self, action: Callable[[], None], *, is_last: bool = False) -> None:
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            if not self._line.call(action, is_last=is_last):
                self._study = None  # open it again next time, as the database may come back empty

    def _open(self) -> optuna.Study:
        study = self._study or optuna.create_study(
            storage=self._storage, study_name=self.name, load_if_exists=True
        )
        self._study, self.exists = study, True
        return study

    def _read(self) -> None:
        self._trials = [t for t in self._open().get_trials(deepcopy=False) if _OURS in t.user_attrs]

    def _sync(self) -> None:
        """Posts waiting results, closes stale claims, and reads the trials again.

        It is safe to repeat, wherever a fault cut it short.
        """
        optuna.storages.fail_stale_trials(self._open())
        self._read()
        while self.unposted:
            self._write(self.unposted[0])
            self._read()
            del self.unposted[0]
        for trial in self._trials:
            if trial.state is TrialState.RUNNING:
                self._tend(trial)

    def _tend(self, running: FrozenTrial) -> None:
        entry = _entry(running)
        wanted = {each.id for each in (self._claim, *self.unposted) if each}
        if entry.run == self.run and entry.id not in wanted:
            with suppress(optuna.exceptions.UpdateFinishedTrialError):
                self._storage.set_trial_state_values(self._id_of(running), TrialState.FAIL)
            self._read()
        elif running.number not in self._touched:
            # A claim whose owner died before its first heartbeat would never lapse.
            self._storage.record_heartbeat(self._id_of(running))
            self._touched.add(running.number)

    def _write(self, result: Entry) -> None:
        """Writes a result into its claim, or as a new trial if that lapsed or was never made."""
        own = {trial.state: trial for trial in self._trials if _entry(trial).id == result.id}
        if result.state in own and OUTCOME in own[result.state].user_attrs:
            return
        if (claim := own.get(TrialState.RUNNING)) is None:
            self._add(result)
            return
        trial = optuna.Trial(self._open(), trial_id := self._id_of(claim))
        for key, value in result.details.items():
            trial.set_user_attr(key, value)
        for key in result.constraints.keys() - claim.constraints.keys():
            trial.set_constraint(key, result.constraints[key])
        values = None if result.value is None else [result.value]
        self._storage.set_trial_state_values(trial_id, result.state, values)

    def _add(self, entry: Entry) -> int:
        is_done, distributions = entry.state.is_finished(), self._agreeing(entry)
        ours = {key: getattr(entry, key) for key in ("id", "run", "point", "is_comparable")}
        trial = FrozenTrial(
            number=-1,
            trial_id=-1,
            state=entry.state,
            value=entry.value,
            datetime_start=entry.started,
            datetime_complete=datetime.now() if is_done else None,
            params={name: entry.point[name] for name in distributions},
            distributions=distributions,
            user_attrs={_OURS: ours, "machine": platform.node(), **entry.details},
            system_attrs={},
            intermediate_values={},
        )
        for key, excess in entry.constraints.items():
            trial.set_constraint(key, excess)
        return self._storage.create_new_trial(self._study_id, trial)

    def _agreeing(self, entry: Entry) -> Distributions:
        """Returns those of the entry's distributions that the stored study will accept.

        Optuna holds a parameter to the first trial's choices, and refuses any others.
        """
        first = {n: d for trial in reversed(self._trials) for n, d in trial.distributions.items()}
        agreeing: Distributions = {}
        for name, own in entry.distributions.items():
            theirs = first.get(name, own)
            if isinstance(theirs, CategoricalDistribution):
                agreeing |= {name: theirs} if entry.point[name] in theirs.choices else {}
            elif type(theirs) is type(own):
                agreeing[name] = own
        return agreeing

    def _beat(self, trial_id: int, released: threading.Event) -> None:
        while not released.is_set():
            with suppress(Exception):  # the next exchange reports it
                self._storage.record_heartbeat(trial_id)
            released.wait(self._storage.get_heartbeat_interval())

    @property
    def _study_id(self) -> int:
        return self._storage.get_study_id_from_name(self.name)

    def _id_of(self, trial: FrozenTrial) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._study_id, trial.number)


def _entry(trial: FrozenTrial) -> Entry:
    return Entry(
        **trial.user_attrs[_OURS],
        state=trial.state,
        value=trial.value,
        constraints=trial.constraints,
        details=trial.user_attrs,
    )
