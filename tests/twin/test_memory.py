"""Predictions of memory against the twin's count, and runs that a lack of it used to end."""

import shlex
from dataclasses import replace
from pathlib import Path

from benchmarks.cliffs import PLACEMENT_ONLY, survives
from benchmarks.homes.home import HOMES
from benchmarks.homes.visiting import moved_into, tune
from benchmarks.memory.__main__ import measure, write_models
from benchmarks.memory.drawing import draw
from benchmarks.twin.hollow import write_hollow
from benchmarks.twin.install import install
from benchmarks.twin.machine import RTX_3090, Machine
from benchmarks.twin.stopwatch import launched
from tests.rigs.files import write_workload
from tests.rigs.twins import ON_THE_TWIN, short_prompts

pytestmark = ON_THE_TWIN


def test_two_families_are_predicted_within_three_percent_on_two_cards(real_server, tmp_path):
    usable = (seed for seed in range(200) if not draw(seed).is_newest and draw(seed).cards == 2)
    seeds = list({draw(seed).family: seed for seed in usable}.values())[:2]
    write_models(seeds, tmp_path)
    machine = Machine((RTX_3090._replace(mib=100_000),) * 2)
    results = measure(seeds, install(machine, real_server, tmp_path / "twin"), tmp_path)
    assert len(results) == 2
    assert [r for r in results if max(abs(r.before - 1), abs(r.after_one - 1)) > 0.03] == []


def test_a_baseline_with_no_context_that_runs_out_of_memory_keeps_the_fitted_one(real_server):
    home = replace(HOMES["cache"], serving="", flags="-md llama-1b-Q8_0.gguf -ngld 99 -fitt 128")
    with moved_into(home, real_server) as twin:
        write_workload(Path("workload.jsonl"), short_prompts(16))
        profile = tune(
            home, twin, "quick", ["--", "--spec-draft-n-max", "2", "-md", f"{home.draft}.gguf"]
        )
        assert (profile["trials"][0]["outcome"], profile["verdict"]) == ("out_of_memory", "fixed")
        assert 4096 < profile["scenario"]["context_tokens"] < 32768
        assert any("which llama.cpp chose" in note for note in profile["notes"])
        assert survives(twin, profile["recommended"]["argv"][1:])


def test_a_small_idle_server_keeps_its_memory_and_the_run_goes_on(real_server):
    home = replace(HOMES["agent"], serving="-c 4096 -np 1")
    with moved_into(home, real_server) as twin:
        write_workload(Path("workload.jsonl"), short_prompts(16))
        small = write_hollow(twin.folder, "llama-1b-Q4_K_M")
        with launched(twin, shlex.split(f"-m {small} -c 2048 -ngl 99")):
            profile = tune(home, twin, "quick", PLACEMENT_ONLY)
    (gpu,) = profile["gpus"]
    assert (profile["verdict"], gpu["total_bytes"] - gpu["free_bytes"] > 1500 << 20) == (
        "keep",
        True,
    )
