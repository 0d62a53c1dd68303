"""Launch scripts and presets, read and then run on a real llama-server."""

from dataclasses import replace
from pathlib import Path

import pytest

import tuner
from benchmarks.timing import call, serving
from tests.rigs.files import echo_records, write_workload
from tuner.core.events import TrialFinished
from tuner.export.shell import shell_command

pytestmark = pytest.mark.live

SCRIPT = """#!/bin/sh
set -e
cd "$(dirname "$0")"
export LLAMA_ARG_THREADS=1
KEY=hidden
exec nice -n 1 ./llama-server --models-preset models.ini --api-key "$KEY" "$@" >log 2>&1
"""
PRESET = "[*]\nc = 512\nwarmup = false\n[small]\nmodel = m.gguf\nc = 1536\nnp = 2\n"


def stop_after_the_baseline(event):
    if isinstance(event, TrialFinished):
        raise KeyboardInterrupt


def test_a_script_that_starts_a_router_is_tuned_and_its_answer_serves(real_server, real_model):
    Path("llm").mkdir()
    Path("llm/llama-server").symlink_to(real_server)
    Path("llm/m.gguf").symlink_to(real_model)
    Path("llm/models.ini").write_text(PRESET)
    Path("llm/start").write_text(SCRIPT, newline="\r\n")
    profile = tuner.tune(
        from_command="@llm/start",
        workload=write_workload(Path("w.jsonl"), echo_records(4, max_tokens=6)),
        budget="5m",
        on_event=stop_after_the_baseline,
    )
    assert (profile.trials[0].outcome, profile.trials[0].argv[0]) == ("ok", "nice")
    assert not [file for file in Path("state").rglob("*.*") if b"hidden" in file.read_bytes()]
    with serving(shell_command(replace(profile.recommended, requires=[]))) as url:
        props = call(f"{url}/props")
    assert (props["total_slots"], props["default_generation_settings"]["n_ctx"]) == (2, 768)
