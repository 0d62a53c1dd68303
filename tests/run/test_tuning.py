"""Whole runs against the fake server."""

import os
from pathlib import Path

import optuna
import pytest

import tuner
from tests.rigs.files import echo_records, write_model, write_workload
from tuner.core.events import Noted
from tuner.core.wishes import Wishes
from tuner.export.shell import shell_command
from tuner.run.machine import refuse_to_swap
from tuner.run.plan import make_plan
from tuner.run.retuning.replanning import replan, what_changed
from tuner.workload.loading import load_workload


@pytest.fixture
def tune(fake, one_trial_space):
    fake.set(seconds=0.1, gains={"ngram-simple": 10})

    def run(**options):
        model = None if "from_command" in options else fake.model
        return tuner.tune(model, **{"workload": fake.workload, "space": one_trial_space, **options})

    return run


def flags(argv):
    return " ".join(argv[1:]).replace(f"{os.getcwd()}/", "")


def test_the_api_returns_the_saved_profile_and_prints_nothing(tune, capfd):
    events = []
    profile = tune(on_event=events.append)
    assert capfd.readouterr() == ("", "")
    assert isinstance(profile, tuner.Profile)
    assert profile.verdict == "faster"
    assert tuner.load_profile() == tuner.load_profile("big-work") == profile
    kinds = [type(event).__name__ for event in events if not isinstance(event, Noted)]
    assert kinds[:5] == ["Planned", "Working", "TrialStarted", "TrialFinished", "Estimated"]
    assert kinds[-1] == "Saved"
    assert "Stock list" not in events[-1].path.read_text()
    study = optuna.load_study(study_name=profile.study, storage="sqlite:///state/studies.db")
    assert study.best_params["drafter"] == "ngram-simple"


def test_the_printed_command_is_the_measured_one_apart_from_serving(fake, tune, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_DRAFT_MAX", "16")
    typed = "-m big.gguf -c 49152 -ngl 99 -ctk q8_0 --top_k 30"
    profile = tune(
        from_command=f"llama-server {typed} --host 0.0.0.0 --port 8123 --api-key example"
    )
    tuned = "-np 4 -kvu --spec-type ngram-simple --spec-ngram-simple-size-n 4"
    tuned += " --spec-ngram-simple-size-m 16"
    assert flags(profile.recommended.argv) == f"{typed} --host 0.0.0.0 --port 8123 {tuned}"
    assert " ".join(word for words in profile.changes.added for word in words) == tuned
    assert profile.recommended.unset == ["LLAMA_ARG_DRAFT_MAX"]
    assert "example" not in repr(profile)

    # The first only asks for context and slots, and the third times batches.
    _, own, _, *others = fake.journal("argv")
    launches = [own, *others]
    launched = [" ".join(each["argv"][:-4]).removesuffix(" -ctxcp 2") for each in launches]
    assert launched == [" ".join(trial.argv[1:]) for trial in profile.trials]
    assert f"{typed} {tuned}" in [flags(trial.argv) for trial in profile.trials]
    assert {tuple(launch["argv"][-4:-2]) for launch in launches} == {("--host", "127.0.0.1")}
    assert not any(launch["env"] for launch in launches)
    assert not fake.survivors()


def test_no_process_is_sent_a_prompt_twice(fake, tune):
    tune()
    sent = [(entry["pid"], str(entry["body"])) for entry in fake.journal("body")]
    assert len(sent) == len(set(sent)) > 20


def test_a_context_left_to_the_server_is_written_out_as_it_reports(tune):
    profile = tune(from_command="llama-server -m big.gguf -np 2")
    assert flags(profile.baseline.argv) == "-m big.gguf -np 2 -c 65536"
    assert (profile.scenario.context_tokens, profile.scenario.slots) == (32768, 2)


def test_an_estimated_context_grows_to_fit_and_a_stated_one_does_not(tune):
    long = {"prompt": "x" * 40000, "max_tokens": 200}  # the fake counts a token a byte
    workload = write_workload(Path("long.jsonl"), [long, *echo_records(3)])
    assert flags(tune(workload=workload).baseline.argv) == "-m big.gguf -c 40448 -np 1"
    stated = tune(workload=workload, ctx=2048, concurrency=2)
    assert flags(stated.baseline.argv) == "-m big.gguf -c 4096 -np 2"
    assert [skipped.what for skipped in stated.skipped] == ["workload line 1"]
    assert stated.workload.requests == 3


def test_a_winner_that_dies_with_a_full_context_is_not_recommended(fake, tune):
    fake.set(faults={"ngram-simple": "deep-crash"})
    profile = tune()
    assert (profile.verdict, profile.proof.is_full) == ("keep", True)
    assert (profile.trials[2].step, profile.trials[2].outcome) == ("proof", "crashed")
    assert profile.trials[2].reason.startswith("past 960 tokens of context")


def test_a_refused_anchor_gives_way_and_is_named(tune):
    order = [request.id for request in load_workload("work.jsonl", seed=0, limit=99).requests]
    anchor = order[len(order) // 2]
    records = echo_records(12)
    records[int(anchor.split()[1]) - 1]["prompt"] = "REFUSE"
    profile = tune(workload=write_workload(Path("work.jsonl"), records))
    assert profile.verdict == "faster"
    assert [skipped.what for skipped in profile.skipped] == [f"workload {anchor}"]


def test_an_answer_can_be_given_back_as_the_next_baseline(fake, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_DRAFT_MAX", "16")
    first = "GGML_X='a b' llama-server -m big.gguf --api-key example --spec-type ngram-mod"
    command = make_plan(Wishes(from_command=first)).overview.baseline
    assert make_plan(Wishes(from_command=shell_command(command))).overview.baseline == command


def test_a_baseline_too_big_for_the_machine_is_not_launched(fake, tune):
    sizes = {"embedding_length": 4096, "attention.head_count": 1, "attention.head_count_kv": 1}
    sizes["context_length"] = 10**9
    write_model(fake.model, keys={f"llama.{key}": value for key, value in sizes.items()})
    with pytest.raises(tuner.MeasurementError, match="pushed into swap"):
        tune(ctx=10**9)
    assert not fake.journal("argv")
    fake.monkeypatch.setenv("SPECTUNE_ALLOW_SWAP", "1")
    refuse_to_swap(make_plan(Wishes(fake.model, ctx=10**9)), ())


def test_replies_get_the_length_that_is_asked_for_also_in_a_retune(fake, tune):
    profile = tune(reply_tokens=77)
    again = replan(profile, profile.recommended, Wishes())
    assert {request.max_tokens for request in again.workload.requests} == {77}
    assert (profile.trials[0].samples[0].generated_tokens, what_changed(profile)) == (77, [])


def test_a_failed_trial_is_recorded_and_the_run_goes_on(fake, tune):
    write_model(Path("small.gguf"), blocks=range(1))
    fake.set(faults={"ngram-mod": "crash", "draft-simple": "empty"})
    Path("three.toml").write_text(
        "[drafters.ngram-mod]\n[drafters.draft-simple]\n[drafters.ngram-simple]\n"
    )
    profile = tune(space="three.toml")
    outcomes = {trial.config.drafters[-1].type: trial.outcome for trial in profile.trials[1:4]}
    assert outcomes == {"ngram-mod": "crashed", "draft-simple": "bad_output", "ngram-simple": "ok"}
    assert profile.recommended.config.label == "ngram-simple"


def test_a_baseline_whose_drafter_is_idle_still_counts_as_working(fake, tune):
    fake.set(faults={"ngram-mod": "no-drafter"})
    profile = tune(from_command="llama-server -m big.gguf --spec-type ngram-mod")
    assert profile.verdict == "faster"
    assert any("drafts nothing" in note for note in profile.notes)


def test_with_nothing_to_search_the_baseline_is_kept(tune):
    profile = tune(pinned=["--spec-type", "none"])
    assert (profile.verdict, [t.step for t in profile.trials]) == ("keep", ["baseline", "proof"])
    assert profile.recommended == profile.baseline


def test_the_answer_survives_a_state_folder_that_cannot_be_written(tune):
    Path("state").touch()
    events = []
    assert tune(on_event=events.append).verdict == "faster"
    assert "cannot be saved" in events[-1].text


def test_a_dry_run_describes_the_plan_and_launches_nothing(fake, spectune):
    small = write_model(Path("small.gguf").absolute(), blocks=range(1))
    plan = spectune(
        "big.gguf", "--workload", "work.jsonl", "--dry-run", "--json", "--", "-t", 2
    ).json
    assert (plan["workload"]["records"], plan["workload"]["requests"]) == (12, 12)
    assert plan["baseline"]["argv"][0] == str(fake.server)
    assert flags(plan["baseline"]["argv"]) == "-m big.gguf -c 32768 -np 1 -t 2"
    assert [quant["path"] for quant in plan["quants"]] == [str(fake.model)]
    assert plan["drafters"][0] == {"type": "draft-simple", "path": str(small)}
    assert "built-in mix" in spectune("big.gguf", "--dry-run").out
    assert not fake.journal("argv")
    assert not Path("state").exists()


def test_json_is_one_document_on_stdout_with_plain_progress_on_stderr(fake, spectune, tune):
    result = spectune(fake.model, "--workload", fake.workload, "--space", "space.toml", "--json")
    profile = result.json
    assert (result.status, profile["format"], profile["cliffs"]) == (0, 1, [])
    assert profile["speedup"]["low"] <= profile["speedup"]["estimate"] <= profile["speedup"]["high"]
    fastest = profile["pareto"][0]
    assert fastest["argv"] == profile["recommended"]["argv"]
    assert (fastest["vram_bytes"], fastest["proved"]) == (None, True)
    assert min(fastest["ram_bytes"], fastest["tokens_per_second"]) > 0
    assert result.err.count("\nTrial ") == len(profile["trials"])
    assert "\x1b" not in result.err


def test_a_server_whose_help_hangs_is_given_up_within_a_stated_budget(fake):
    fake.server.write_text("#!/bin/sh\nexec sleep 100\n")
    with pytest.raises(tuner.InputError, match="--help took over 1 s"):
        tuner.tune(fake.model, budget="1s")
