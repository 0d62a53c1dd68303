"""Two ledgers on one stored study."""

import threading
import time

import optuna
import pytest
from optuna.trial import TrialState

from tuner.search.study.ledger import Ledger, Result
from tuner.search.study.stored import Entry, Line, StoredStudy
from tuner.store.database import open_database


class Machine:
    def __init__(self, storage, name, *, models=("a.gguf", "b.gguf"), is_comparable=True):
        self.models = models
        self.stored = StoredStudy(storage, "study", name, Line(pytest.fail, 60))
        self.stored.refresh()
        self.ledger = Ledger(optuna.create_study(), 0, self.stored, lambda: is_comparable)
        self.launched = []

    def step(self, n_max, value=-0.1, meanwhile=lambda: None, has_time=True, model=0):
        self.ledger.study.enqueue_trial({"model": self.models[model], "n_max": n_max})
        asked = self.ledger.study.ask()
        asked.suggest_categorical("model", self.models)
        asked.suggest_int("n_max", 1, 99)

        def measure():
            meanwhile()
            self.launched += [n_max] * has_time

        def read():
            state = TrialState.COMPLETE if value else TrialState.FAIL
            result = Result(state, value, {"fails": float(not value)}, {"outcome": "any"})
            return result if len(self.launched) > before else None

        before = len(self.launched)
        return self.ledger.step(asked, measure, read)

    def hears(self):
        return {entry.point["n_max"]: entry.value for entry in self.ledger.elsewhere()}


@pytest.fixture
def storage():
    with open_database(None, pytest.fail) as database:
        yield database.storage


@pytest.fixture
def pair(storage):
    return Machine(storage, "first"), Machine(storage, "second")


def test_results_from_elsewhere_are_heard_and_only_a_sound_one_may_be_launched_again(pair):
    first, second = pair
    first.step(4, -0.5)
    first.step(5, None)
    assert second.hears() == {4: -0.5, 5: None}
    assert [second.step(n) for n in (4, 5, 6)] == [True, False, True]
    assert ["rechecks" in entry.details for entry in first.ledger.elsewhere()] == [True, False]


def test_a_point_that_is_running_elsewhere_is_left_and_is_free_once_abandoned(pair):
    first, second = pair

    def meanwhile():
        assert (second.step(4), second.hears()) == (False, {4: None})
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        first.step(4, meanwhile=meanwhile)
    first.stored.close()
    assert (second.hears(), second.step(4)) == ({}, True)


def test_a_point_that_there_was_no_time_for_is_left_to_the_others(pair):
    first, second = pair
    first.step(4, has_time=False)
    first.stored.close()
    assert second.step(4)


def test_the_claim_of_a_silent_machine_lapses_and_its_late_result_still_counts(storage, pair):
    first, second = pair
    storage.heartbeat_interval = 3600

    def fall_silent():
        storage.grace_period = 1
        deadline = time.monotonic() + 30
        while not second.launched and time.monotonic() < deadline:
            second.step(4)
            time.sleep(0.2)

    first.step(4, -0.5, meanwhile=fall_silent)
    assert second.launched == [4]
    assert sorted(entry.value for entry in first.stored.entries) == [-0.5, -0.1]


def test_a_resumed_run_closes_the_trial_that_it_died_in(storage):
    dead = Machine(storage, "first")
    dead.stored.claim(Entry("first", {"n_max": 4}, is_comparable=True), lambda other: False)
    dead.stored.release()
    Machine(storage, "first")
    trials = optuna.load_study(study_name="study", storage=storage).trials
    assert [trial.state.name for trial in trials] == ["FAIL"]


def test_machines_with_other_choices_can_still_post_to_one_study(storage):
    first = Machine(storage, "first")
    second = Machine(storage, "second", models=("c.gguf", "a.gguf"))
    first.step(4, -0.3)
    second.step(5, -0.9)
    assert (first.hears(), second.hears()) == ({5: -0.9}, {4: -0.3})


def test_a_machine_without_a_working_baseline_neither_gives_nor_takes_values(storage):
    first, broken = Machine(storage, "first"), Machine(storage, "broken", is_comparable=False)
    first.step(4, None)
    assert broken.step(4, -2)
    assert first.hears() == broken.hears() == {}


def test_a_database_that_hangs_is_waited_for_once():
    faults, thaw = [], threading.Event()
    line = Line(faults.append, patience_seconds=0.05, retry_seconds=0)
    assert not line.call(thaw.wait)
    assert not line.call(lambda: faults.append("called"), is_last=True)
    thaw.set()
    assert [str(fault) for fault in faults] == ["no answer in 0.05 s"]
