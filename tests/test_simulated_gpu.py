"""Placement on a real llama-server, with a simulated GPU whose speed is imposed by sleeping."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest

import tuner
from benchmarks.cliffs import survives
from benchmarks.rigs.simgpu import SimulatedGpu
from tests.rigs.files import write_workload
from tests.rigs.tiny_model import write_tiny_model

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(
        sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and a C compiler"
    ),
]
PINNED = ["-t", "1", "-ub", "32"]
NO_DRAFTER = ["--spec-type", "none"]


@pytest.fixture
def tune(real_server, tmp_path):
    """The dense model has 12 blocks of about 1.7 MiB, so 13 layers to place."""
    write_tiny_model(Path("dense.gguf"), blocks=12, feed_forward=2048)
    records = [{"prompt": f"{n} a b", "max_tokens": 8, "temperature": 0} for n in range(6)]
    workload = write_workload(Path("w.jsonl"), records)

    def run(command="-m dense.gguf", *, pinned=NO_DRAFTER, options=None, **gpu):
        gpu = {"memory": 15, "device_bandwidth": 2000, "host_bandwidth": 400} | gpu
        return tuner.tune(
            server=SimulatedGpu(**gpu).attach(real_server, tmp_path),
            from_command=f"llama-server {command} -c 512 -np 1",
            workload=workload,
            pinned=[*PINNED, *pinned],
            **{"vram_reserve": 0} | (options or {}),
        )

    return run


def with_one_more_layer(argv):
    index = argv.index("-ngl") + 1
    return [*argv[:index], str(int(argv[index]) + 1), *argv[index + 1 :]]


def placement_launches(profile):
    return [trial for trial in profile.trials if trial.step in ("placement", "probe", "proof")]


@pytest.mark.parametrize(
    ("gpu", "kind", "layers"),
    [
        ({}, "out_of_memory", 9),
        ({"spill": 9}, "spilled", 9),
        ({"late_scratch": 4}, "full_context", 7),
    ],
)
def test_each_kind_of_cliff_is_found_and_the_answer_stands_at_its_edge(tune, gpu, kind, layers):
    profile = tune(**gpu)
    (cliff,) = profile.cliffs
    assert (cliff.kind, cliff.last_good_ngl, cliff.first_bad.gpu_layers) == (
        kind,
        layers,
        layers + 1,
    )
    assert len(placement_launches(profile)) <= 5
    fastest = profile.pareto[0]
    assert (fastest.config.placement.gpu_layers, fastest.proved) == (layers, True)
    assert profile.confirmation.finalist == fastest.config
    assert survives(fastest.argv)
    assert survives(with_one_more_layer(fastest.argv)) == (kind == "spilled")
    assert len(profile.pareto) >= 3
    assert {use.source for trial in profile.trials for use in trial.gpus} == {"server-log"}


def test_a_command_that_cannot_load_is_fixed_within_the_reserve(tune, spectune):
    profile = tune("-m dense.gguf -ngl 99", options={"vram_reserve": "4M"})
    assert (profile.verdict, profile.speedup) == ("fixed", None)
    assert "out of memory" in profile.reason
    assert (profile.changes.removed, profile.changes.added) == ([["-ngl", "99"]], [["-ngl", "7"]])
    assert 9 << 20 < profile.pareto[0].vram_bytes <= 11 << 20
    assert profile.cliffs[0].first_bad.gpu_layers == 10

    smallest = spectune("show", "--pick", "smallest")
    assert smallest.out.strip() == f"OMP_THREAD_LIMIT=1 {shlex.join(profile.pareto[-1].argv)}"
    assert "not proved" in smallest.err


def test_a_drafter_that_fitting_forgets_gets_room_from_the_target(tune):
    draft = write_tiny_model(Path("draft.gguf").absolute(), blocks=3, feed_forward=2048)
    pinned = ["-md", str(draft), "-ngld", "4", "--spec-draft-n-max", "2", "--spec-draft-p-min", "0"]
    profile = tune("-m dense.gguf -fitt 1", pinned=pinned)
    assert (profile.trials[0].outcome, profile.verdict) == ("out_of_memory", "fixed")
    assert 0 < profile.recommended.config.placement.gpu_layers < 9
    assert survives(profile.recommended.argv)


def test_experts_that_do_not_fit_stay_in_ram_with_every_layer_on_the_gpu(tune):
    write_tiny_model(Path("moe.gguf"), blocks=6, feed_forward=1024, experts=6)
    profile = tune("-m moe.gguf", memory=16)
    assert " ".join(profile.pareto[0].argv).count("-ngl 7 -ncmoe 3") == 1
    assert (profile.cliffs[0].last_good.cpu_moe_layers, profile.cliffs[0].kind) == (
        3,
        "out_of_memory",
    )
    assert survives(profile.pareto[0].argv)


def test_a_model_with_room_to_spare_costs_no_placement_launch(tune):
    profile = tune(memory=4096)
    assert (profile.verdict, len(profile.trials), profile.cliffs) == ("keep", 1, [])
    assert profile.proof.is_full
    assert 20 << 20 < profile.pareto[0].vram_bytes < 23 << 20
