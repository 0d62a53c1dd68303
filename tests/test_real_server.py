"""Whole runs against a real llama-server. None of them asserts a speed."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tuner
from benchmarks.timing import call, serving
from tests.rigs.files import echo_records, write_workload
from tuner.core.events import TrialFinished
from tuner.export.shell import shell_command

pytestmark = pytest.mark.live
ROOT = Path(__file__).parent.parent
HELLO = {"messages": [{"role": "user", "content": "Say hello."}], "max_tokens": 8}


@pytest.fixture
def workload():
    return write_workload(Path("echo.jsonl"), echo_records(10))


@pytest.fixture
def first_trials(real_server, real_model, workload, monkeypatch):
    """Tunes a command, and stops as Ctrl-C would after some trials."""
    monkeypatch.setenv("PATH", f"{real_server.parent}{os.pathsep}{os.environ['PATH']}")
    Path("big.gguf").symlink_to(real_model)

    def run(command, trials):
        def stop(event):
            if isinstance(event, TrialFinished) and event.trial.number == trials:
                raise KeyboardInterrupt

        return tuner.tune(from_command=command, workload=workload, budget="2m", on_event=stop)

    return run


def test_a_run_ends_in_a_confirmed_command_that_serves(
    real_server, real_model, workload, one_trial_space, spectune, monkeypatch
):
    monkeypatch.setenv("LLAMA_ARG_DRAFT_MAX", "16")
    result = spectune(
        real_model,
        "--server",
        real_server,
        "--ctx",
        1024,
        "--workload",
        workload,
        "--space",
        one_trial_space,
    )
    profile = tuner.load_profile()
    assert result.status == 0
    assert profile.verdict in ("faster", "keep")
    assert profile.trials[1].speed.acceptance > 0.5
    assert {trial.outcome for trial in profile.trials} <= {"ok", "raced_out"}
    lines = result.out.splitlines()
    with serving(lines[lines.index("Command:") + 1]) as url:
        assert (
            "hello" in str(call(f"{url}/v1/chat/completions", HELLO | {"temperature": 0})).lower()
        )


def test_a_command_without_a_slot_count_keeps_its_shared_context(first_trials):
    profile = first_trials(
        "llama-server -m big.gguf -c 6144 -ngl 99 -ctk q8_0 --top_k 30 "
        "--host 0.0.0.0 --port 8123 --api-key example",
        trials=2,
    )
    assert [trial.outcome for trial in profile.trials[:1]] == ["ok"]
    with serving(shlex.join(profile.trials[1].argv)) as url:
        props = call(f"{url}/props")
    assert (props["total_slots"], props["default_generation_settings"]["n_ctx"]) == (4, 6144)
    assert shell_command(profile.recommended).startswith('LLAMA_API_KEY="${LLAMA_API_KEY:?')


def test_a_command_with_removed_flags_drafts_once_translated(first_trials, real_model):
    shutil.copy(real_model, "tiny.gguf")
    profile = first_trials(
        "llama-server -m big.gguf -c 1024 -np 1 -md tiny.gguf --draft-max 12 -c 2048", trials=2
    )
    baseline, plain = profile.trials
    assert (baseline.outcome, profile.scenario.context_tokens) == ("ok", 2048)
    assert baseline.speed.acceptance > 0.5
    assert plain.speed.acceptance is None


def test_a_drafter_set_by_a_variable_drafts_in_the_baseline_alone(first_trials):
    profile = first_trials(
        "LLAMA_ARG_MODEL=big.gguf LLAMA_ARG_CTX_SIZE=2048 LLAMA_ARG_SPEC_TYPE=ngram-simple "
        "llama-server -np 1 --spec-ngram-simple-size-n 4 --spec-ngram-simple-size-m 8",
        trials=2,
    )
    assert [trial.speed.acceptance is None for trial in profile.trials] == [False, True]
    assert (profile.scenario.context_tokens, profile.scenario.slots) == (2048, 1)


def test_a_half_downloaded_model_fails_with_the_servers_own_words(
    real_server, real_model, spectune
):
    with real_model.open("rb") as file:
        Path("half.gguf").write_bytes(file.read(5_000_000))
    result = spectune("half.gguf", "--server", real_server)
    assert result.status == 1
    assert "not within the file bounds" in result.err.splitlines()[-2]


def test_the_api_example_runs(real_server, real_model):
    script = [sys.executable, ROOT / "examples" / "tune_from_python.py"]
    printed = subprocess.check_output([*script, real_model, real_server, "40s"], text=True)
    assert printed.splitlines()[-1] == shlex.join(tuner.load_profile().recommended.argv)
