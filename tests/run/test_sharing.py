"""Studies on a real PostgreSQL server."""

import json
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import optuna
import pytest
from optuna.trial import TrialState

import tuner
from tests.rigs.postgres import PASSWORD, running_postgres
from tests.rigs.sharing import STUDY, run_machine, searched
from tuner.core.events import TrialStarted
from tuner.core.wishes import Wishes
from tuner.run.fingerprint import take_fingerprint
from tuner.run.plan import make_plan
from tuner.run.session import shared_name
from tuner.search.study.stored import Entry, Line, StoredStudy
from tuner.store.database import open_database
from tuner.store.studies import dashboard_url

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def url(postgres):
    return postgres.new_database()


def trials_in(url, study=STUDY):
    with open_database(url, print) as database:
        return optuna.load_study(study_name=study, storage=database.storage).trials


def results_of(trials, run):
    done = [trial.user_attrs for trial in trials if "outcome" in trial.user_attrs]
    return [each["config"] for each in done if each["spectune"]["run"] == run]


def in_step(url, speeds):
    """Lets the processes go at the same moment, launch after launch, so that they contend."""
    processes = {
        name: subprocess.Popen(
            [sys.executable, "-m", "tests.rigs.sharing", url, name, str(speed)],
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for name, speed in speeds.items()
    }
    results = {}
    try:
        while running := {name: p for name, p in processes.items() if name not in results}:
            lines = {name: process.stdout.readline() for name, process in running.items()}
            for name, line in lines.items():
                if line == "waiting\n":
                    print(file=running[name].stdin, flush=True)
                else:
                    results[name] = json.loads(line)
    finally:
        for process in processes.values():
            process.kill()
            process.communicate()
    return results


def test_two_processes_share_a_study_with_no_trial_lost_or_run_twice(url):
    results = in_step(url, {"first": 30, "second": 21})
    trials = trials_in(url)
    for name, result in results.items():
        assert results_of(trials, name) == result["searched"]
        assert len(result["searched"]) >= 2
        assert not any("database" in note for note in result["notes"])
        assert (result["verdict"], result["speedup"] > 1.5) == ("faster", True)
    assert {trial.state.name for trial in trials} <= {"COMPLETE", "PRUNED", "FAIL"}

    # Only a winner from elsewhere is launched again, and it scores alike on the slower machine.
    done = [trial for trial in trials if trial.state.name == "COMPLETE"]
    first_runs = [t for t in done if not t.user_attrs.get("rechecks")]
    assert max(Counter(t.user_attrs["config"] for t in first_runs).values()) == 1
    assert len(done) - len(first_runs) <= 2
    for trial in done:
        if trial.params["drafter"] == "ngram-simple":
            assert trial.value == pytest.approx(-0.182, abs=0.01)


def test_of_many_claims_to_a_point_at_once_exactly_one_holds(url):
    start = threading.Barrier(4)

    def claim_all(database, run):
        stored, won = StoredStudy(database.storage, STUDY, run, Line(pytest.fail, 60)), []
        for number in range(4):
            point = {"n": number}
            start.wait(60)
            entry = Entry(run, point, is_comparable=True)
            if not stored.claim(entry, lambda other, point=point: other.point == point):
                won.append(number)
                stored.post(
                    replace(entry, state=TrialState.COMPLETE, value=0, details={"outcome": "ok"})
                )
        return won

    with open_database(url, print) as database, ThreadPoolExecutor(4) as pool:
        won = list(pool.map(claim_all, [database] * 4, "abcd"))
    assert sorted(number for numbers in won for number in numbers) == [0, 1, 2, 3]


@pytest.mark.parametrize("comes_back", [False, True])
def test_a_database_that_goes_away_does_not_cost_the_answer(postgres, url, comes_back):
    steps, events = [], []

    def on_event(event):
        events.append(event)
        if isinstance(event, TrialStarted):
            steps.append(event.step)
            if event.step == "search" and steps.count("search") == 2:
                postgres.stop()
            if comes_back and event.step == "confirm" and not postgres.process:
                postgres.start()

    try:
        profile = run_machine(url, "only", on_event=on_event)
    finally:
        if not postgres.process:
            postgres.start()
    assert profile.verdict == "faster"
    assert sum("database fails" in note for note in profile.notes) == 1
    assert PASSWORD not in repr(events)
    assert results_of(trials_in(url), "only") == searched(profile)[: None if comes_back else 1]
    assert ("The study lacks" in repr(events)) is not comes_back


def test_the_password_is_in_no_output_and_no_file(fake, spectune, one_trial_space, url):
    words = [fake.model, "--workload", fake.workload, "--space", one_trial_space, "--json"]
    result = spectune(*words, "--storage", url)
    assert result.status == 0
    assert PASSWORD not in result.out + result.err
    files = [path for path in Path("state").rglob("*") if path.is_file()]
    assert not any(PASSWORD.encode() in path.read_bytes() for path in files)
    profile = tuner.load_profile()
    assert dashboard_url(profile) == url.replace(f":{PASSWORD}", "")
    assert trials_in(url, profile.study)


def test_a_wrong_password_is_bad_input_and_is_not_shown(url):
    wrong = url.replace(PASSWORD, "example-wrong")
    with pytest.raises(tuner.InputError, match="password authentication failed") as caught:
        trials_in(wrong)
    assert "example-wrong" not in str(caught.value)
    assert caught.value.__context__ is None


def test_a_study_is_shared_across_folders_but_never_by_unlike_runs(fake):
    def name(model=fake.model, machine=None, **wishes):
        plan = make_plan(Wishes(model, workload=fake.workload, **wishes))
        return shared_name(plan, plan.scenario, replace(take_fingerprint(plan), **machine or {}))

    Path("elsewhere").mkdir()
    (copy := Path("elsewhere", fake.model.name)).write_bytes(fake.model.read_bytes())
    assert name() == name(copy, budget="5m", name="other")
    unlike = [
        name(),
        name(machine={"gpus": ["another card, 8 GiB"]}),
        name(machine={"host": "another processor"}),
        name(pinned=["-t", "2"]),
        name(ctx=512),
    ]
    assert len(set(unlike)) == len(unlike)
