"""Whole runs against a real llama-server. None of them asserts a speed."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

import tuner
from benchmarks.timing import call, serving
from tests.rigs.files import echo_records, write_workload
from tuner.bench.live import LiveBench
from tuner.bench.servers import Servers
from tuner.core.events import TrialFinished
from tuner.core.protocols import Limits
from tuner.core.wishes import Wishes
from tuner.export.shell import shell_command
from tuner.run.plan import make_plan

pytestmark = pytest.mark.live
ROOT = Path(__file__).parent.parent
HELLO = {"messages": [{"role": "user", "content": "Say hello."}], "max_tokens": 8}


@pytest.fixture
def workload():
    return write_workload(Path("echo.jsonl"), echo_records(10))


@pytest.fixture
def on_path(real_server, real_model, monkeypatch):
    monkeypatch.setenv("PATH", f"{real_server.parent}{os.pathsep}{os.environ['PATH']}")
    Path("big.gguf").symlink_to(real_model)


@pytest.fixture
def accepted(on_path, workload):
    """The draft tokens that a command's baseline accepts, and then that of no drafter."""

    def run(command):
        plan = make_plan(Wishes(from_command=command, workload=workload))
        bench, baseline = LiveBench(Servers(plan.template, plan.scenario)), plan.template.baseline
        limits, requests = Limits(time.monotonic() + 300, 300), plan.workload.requests[:1]
        configs = baseline, replace(baseline, drafters=())
        launches = [bench.measure(each, requests, limits, lambda _: True) for each in configs]
        return plan.scenario, [launch.samples[0].accepted_tokens for launch in launches]

    return run


def test_a_run_ends_in_a_command_that_serves(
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
    assert profile.verdict != "fixed"  # which of the others depends on the machine's noise
    assert next(t for t in profile.trials if t.config.drafters).speed.acceptance > 0.5
    assert {trial.outcome for trial in profile.trials} <= {"ok", "raced_out"}
    lines = result.out.splitlines()
    with serving(lines[-1]) as url:
        assert (
            "hello" in str(call(f"{url}/v1/chat/completions", HELLO | {"temperature": 0})).lower()
        )


def test_a_command_without_a_slot_count_keeps_its_shared_context(on_path):
    def stop(event):
        if isinstance(event, TrialFinished) and event.trial.number == 2:
            raise KeyboardInterrupt

    profile = tuner.tune(
        from_command="llama-server -m big.gguf -c 6144 -ngl 99 -ctk q8_0 --top_k 30 "
        "--host 0.0.0.0 --port 8123 --api-key example",
        workload=write_workload(Path("w.jsonl"), echo_records(4)),
        budget="5m",
        on_event=stop,
    )
    assert [trial.outcome for trial in profile.trials[:1]] == ["ok"]
    with serving(shlex.join(profile.trials[1].argv)) as url:
        props = call(f"{url}/props")
    assert (props["total_slots"], props["default_generation_settings"]["n_ctx"]) == (4, 6144)
    assert shell_command(profile.recommended).startswith('LLAMA_API_KEY="${LLAMA_API_KEY:?')


def test_a_command_with_removed_flags_drafts_once_translated(accepted, real_model):
    shutil.copy(real_model, "tiny.gguf")
    scenario, (own, plain) = accepted(
        "llama-server -m big.gguf -c 1024 -np 1 -md tiny.gguf --draft-max 12 -c 2048"
    )
    assert (scenario.context_tokens, own > 10, plain) == (2048, True, 0)


def test_a_drafter_set_by_a_variable_drafts_in_the_baseline_alone(accepted):
    scenario, (own, plain) = accepted(
        "LLAMA_ARG_MODEL=big.gguf LLAMA_ARG_CTX_SIZE=2048 LLAMA_ARG_SPEC_TYPE=ngram-simple "
        "llama-server -np 1 --spec-ngram-simple-size-n 4 --spec-ngram-simple-size-m 8"
    )
    assert (scenario.context_tokens, scenario.slots, own > 10, plain) == (2048, 1, True, 0)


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
