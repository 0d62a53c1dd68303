"""Whole runs against the fake server that are stopped and started again."""

import signal
from pathlib import Path

import optuna
import pytest

import tuner
from benchmarks.kills import Kill, Tally, see_through
from tuner.core.events import TrialFinished
from tuner.store.studies import dashboard_url


@pytest.fixture
def tune(fake, one_trial_space):
    fake.set(seconds=0.02, gains={"ngram-simple": 10})

    def run(stop_at=None, **options):
        def on_event(event):
            if isinstance(event, TrialFinished) and event.trial.step == stop_at:
                raise KeyboardInterrupt

        options = {"workload": fake.workload, "space": one_trial_space, "ctx": 512} | options
        return tuner.tune(fake.model, on_event=on_event, **options)

    return run


def journals():
    return list(Path("state/unfinished").glob("*"))


def is_resumed(profile):
    return any(note.startswith("Resuming") for note in profile.notes)


def test_killed_runs_leave_no_server_and_lose_no_trial(fake, tmp_path):
    fake.set(seconds=0.02, gains={"ngram-simple": 10})
    Path("two.toml").write_text("[drafters.ngram-simple]\n[drafters.ngram-mod]\n")
    words = ["big.gguf", "--workload", "work.jsonl", "--space", "two.toml", "--ctx", "512"]
    kills = [Kill(signal.SIGKILL, 0.05, 2), Kill(signal.SIGTERM, 0.1, 2), Kill(signal.SIGHUP, 0, 1)]
    tally = Tally()
    see_through(words, tmp_path / "killed", iter(kills), tally)
    assert (tally.kills, tally.trials >= 5) == (3, True)
    assert tally.is_clean, tally
    assert not fake.survivors()


def test_a_resumed_run_goes_on_in_its_study_and_is_not_resumed_again(fake, tune):
    first = tune(stop_at="search")
    second = tune(budget="10m")
    assert (is_resumed(first), is_resumed(second)) == (False, True)
    assert [trial.step for trial in second.trials[:3]] == ["baseline", "baseline", "search"]
    assert sum(trial.step == "search" for trial in second.trials) == 1
    assert second.study == first.study
    study = optuna.load_study(study_name=second.study, storage=dashboard_url(second))
    assert study.best_params["drafter"] == "ngram-simple"
    assert study.best_trial.duration.total_seconds() > 0  # or the dashboard's timeline is blank
    assert not study.get_trials(states=[optuna.trial.TrialState.RUNNING])

    assert not journals()
    third = tune(stop_at="search")
    assert (is_resumed(third), third.study == first.study) == (False, False)


def test_another_command_or_a_changed_model_starts_afresh(fake, tune):
    tune(stop_at="search")
    assert not is_resumed(tune(stop_at="search", pinned=["-t", "1"]))
    assert len(journals()) == 2
    fake.model.touch()
    changed = tune(stop_at="search")
    assert not is_resumed(changed)
    assert any(note.startswith("Starting afresh") for note in changed.notes)


def test_a_run_in_which_nothing_worked_is_not_resumed(fake, tune):
    fake.set(faults={"-m": "no-load"})
    with pytest.raises(tuner.MeasurementError):
        tune()
    assert fake.journal("argv")
    assert not journals()
