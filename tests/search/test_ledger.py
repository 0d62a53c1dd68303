"""Two ledgers on one stored study."""

import threading
import time
from dataclasses import replace

import optuna
import pytest

from tests.rigs.profiles import real_profile
from tests.rigs.runs import PLAIN
from tuner.core.config import Config, Drafter
from tuner.core.measurement import Outcome
from tuner.search.study.ledger import FAILURE_VALUE, Ledger
from tuner.search.study.stored import Entry, Line, StoredStudy
from tuner.store.database import open_database


class Machine:
    def __init__(self, storage, name, *, models=("a.gguf", "b.gguf"), is_comparable=True):
        self.models = models
        self.stored = StoredStudy(storage, "study", name, Line(pytest.fail, 60))
        self.stored.refresh()
        self.study = optuna.create_study()
        self.ledger = Ledger(self.study, 0, self.stored, lambda: is_comparable)
        self.launched = []

    def point(self, n_max, model=0):
        return {"model": self.models[model], "n_max": n_max}

    def step(self, params, value=-0.1, meanwhile=lambda: None, has_time=True):
        def suggest(asked):
            model = asked.suggest_categorical("model", self.models)
            drafter = Drafter("draft-simple", model, n_max=asked.suggest_int("n_max", 1, 99))
            return Config(PLAIN.model, (drafter,))

        def measure(config):
            if not has_time:
                return None, None
            meanwhile()
            self.launched.append(config.drafters[0].n_max)
            outcome = Outcome.OK if value else Outcome.CRASHED
            return replace(real_profile().trials[0], config=config, outcome=outcome), value

        return self.ledger.step(params, suggest, measure)


@pytest.fixture
def storage():
    with open_database(None, pytest.fail) as database:
        yield database.storage


@pytest.fixture
def pair(storage):
    return Machine(storage, "first"), Machine(storage, "second")


def test_a_point_measured_elsewhere_gives_its_value_and_teaches_the_sampler(pair):
    first, second = pair
    first.step(first.point(4), -0.5)
    first.step(first.point(5), None)
    assert [second.step(second.point(n)) for n in (4, 5, 6)] == [-0.5, FAILURE_VALUE, -0.1]
    assert second.launched == [6]
    assert second.study.best_params == second.point(4)


def test_a_winner_from_elsewhere_is_launched_here_once(pair):
    first, second = pair
    for n_max, value in ((4, -0.5), (5, -0.05), (7, None)):
        first.step(first.point(n_max, model=1), value)
    second.step(second.point(6))
    assert second.ledger.best_elsewhere() == [second.point(4, model=1)]
    assert second.step(second.point(4, model=1), -0.3) == -0.3
    assert second.ledger.best_elsewhere() == first.ledger.best_elsewhere() == []


def test_a_point_that_is_running_elsewhere_is_left_and_taken_up_if_abandoned(pair):
    first, second = pair

    def meanwhile():
        assert second.step(second.point(4)) == 0
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        first.step(first.point(4), meanwhile=meanwhile)
    first.stored.close()
    second.step(second.point(9))
    second.step(None)
    assert second.launched == [9, 4]


def test_a_point_that_there_was_no_time_for_is_left_to_the_others(pair):
    first, second = pair
    first.step(first.point(4), has_time=False)
    first.stored.close()
    second.step(second.point(4))
    assert second.launched == [4]


def test_the_claim_of_a_silent_machine_lapses_and_its_late_result_still_counts(storage, pair):
    first, second = pair
    storage.heartbeat_interval = 3600

    def fall_silent():
        storage.grace_period = 1
        deadline = time.monotonic() + 30
        while not second.launched and time.monotonic() < deadline:
            second.step(second.point(4))
            time.sleep(0.2)

    first.step(first.point(4), -0.5, meanwhile=fall_silent)
    assert second.launched == [4]
    assert sorted(entry.value for entry in first.stored.entries) == [-0.5, -0.1]


def test_a_resumed_run_closes_the_trial_that_it_died_in(storage):
    dead = Machine(storage, "first")
    dead.stored.claim(Entry("first", {"n_max": 4}, is_comparable=True), lambda other: False)
    dead.stored.release()
    Machine(storage, "first")
    trials = optuna.load_study(study_name="study", storage=storage).trials
    assert [trial.state.name for trial in trials] == ["FAIL"]


def test_machines_with_other_choices_still_share_what_they_have_in_common(storage):
    first = Machine(storage, "first")
    second = Machine(storage, "second", models=("c.gguf", "a.gguf"))
    first.step(first.point(4), -0.3)
    second.step(second.point(4, model=0), -0.9)
    assert second.step(second.point(4, model=1)) == -0.3
    assert first.ledger.best_elsewhere() == []
    assert len(first.stored.entries) == 2


def test_a_machine_without_a_working_baseline_neither_gives_nor_takes_values(storage):
    first, broken = Machine(storage, "first"), Machine(storage, "broken", is_comparable=False)
    first.step(first.point(4))
    for n_max in (4, 5):
        broken.step(broken.point(n_max), -2)
    assert broken.launched == [4, 5]
    assert first.ledger.best_elsewhere() == []


def test_a_database_that_hangs_is_waited_for_once():
    faults, thaw = [], threading.Event()
    line = Line(faults.append, patience_seconds=0.05, retry_seconds=0)
    assert not line.call(thaw.wait)
    assert not line.call(lambda: faults.append("called"), is_last=True)
    thaw.set()
    assert [str(fault) for fault in faults] == ["no answer in 0.05 s"]
