"""spectune's placement and its treatment of MTP files, at full size on the twin's quick clock."""

import shlex
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.cliffs import CLIFFS, PLACEMENT_ONLY, survives
from benchmarks.homes.home import HOMES
from benchmarks.homes.judging import MIB
from benchmarks.homes.visiting import moved_into, run_spectune, tune
from benchmarks.twin.hollow import write_hollow
from benchmarks.twin.install import install
from benchmarks.twin.machine import RTX_3090, Machine
from benchmarks.twin.stopwatch import launched
from tests.rigs.files import write_workload
from tests.rigs.twins import ON_THE_TWIN, short_prompts
from tuner.store.encoding import from_document

pytestmark = ON_THE_TWIN
DENSE = CLIFFS["out_of_memory"]


@pytest.fixture
def tune_at(real_server):
    def run(home, options=PLACEMENT_ONLY, *, has_sensor=True):
        twin = stack.enter_context(moved_into(home, real_server))
        if not has_sensor:
            (twin.folder / "libnvidia-ml.so.1").unlink()
        write_workload(Path("workload.jsonl"), short_prompts(16))
        return from_document(tune(home, twin, "quick", options)), twin

    with ExitStack() as stack:
        yield run


def test_a_cliff_is_found_and_the_answer_stands_at_its_edge(tune_at):
    """`benchmarks.cliffs` has the other kinds."""
    profile, twin = tune_at(DENSE)
    (cliff,) = profile.cliffs
    layers, fastest = cliff.last_good_ngl, profile.pareto[0]
    assert (cliff.kind, cliff.first_bad.gpu_layers) == ("out_of_memory", layers + 1)
    assert sum(trial.step in ("placement", "probe", "proof") for trial in profile.trials) <= 8
    assert (fastest.config.placement.gpu_layers, fastest.proved) == (layers, True)
    assert (profile.recommended.config, len(profile.pareto) >= 4) == (fastest.config, True)
    assert survives(twin, fastest.argv[1:])
    assert not survives(twin, [*fastest.argv[1:], "-ngl", str(layers + 1)])


@pytest.mark.long
def test_a_command_that_cannot_load_is_fixed_within_the_reserve(tune_at, spectune, monkeypatch):
    options = ["--vram-reserve", "1G", "--keep-quant", "--", "--spec-type", "none"]
    profile, twin = tune_at(replace(DENSE, flags="-ngl 99"), options)
    assert (profile.verdict, profile.speedup) == ("fixed", None)
    assert "out of memory" in profile.reason
    assert profile.changes.removed == [["-ngl", "99"]]
    with launched(twin, profile.recommended.argv[1:]) as watch:
        free_mib = 12288 - twin.machine.desktop_mib - watch.fill()[0] / MIB
    assert 1024 <= free_mib < 1024 + 300  # less than a layer more

    monkeypatch.setenv("SPECTUNE_HOME", str(twin.state_of_spectune))
    smallest = spectune("show", "--pick", "smallest")
    assert smallest.out.strip().endswith(shlex.join(profile.pareto[-1].argv))
    assert "not tested with a full context" in smallest.err


@pytest.mark.long
def test_a_drafter_that_fitting_forgets_gets_room_from_the_target(tune_at):
    pinned = ["--", "-md", "llama-1b-Q8_0.gguf", "-ngld", "99", "--spec-draft-n-max", "2"]
    home = replace(DENSE, serving="-c 16384 -np 1", flags="-fitt 500", draft="llama-1b-Q8_0")
    profile, twin = tune_at(home, ["--keep-quant", *pinned, "--spec-draft-p-min", "0"])
    assert (profile.trials[0].outcome, profile.verdict) == ("out_of_memory", "fixed")
    assert 30 < profile.recommended.config.placement.gpu_layers < 49
    assert survives(twin, profile.recommended.argv[1:])


@pytest.mark.long
def test_experts_that_do_not_fit_stay_in_ram_with_every_layer_on_the_gpu(tune_at):
    profile, twin = tune_at(replace(HOMES["experts"], serving="-c 8192 -np 1", flags="-ngl 99"))
    placement = profile.recommended.config.placement
    assert (placement.gpu_layers, 15 < placement.cpu_moe_layers < 30) == (42, True)
    assert profile.cliffs[0].kind == "out_of_memory"
    assert survives(twin, profile.recommended.argv[1:])


@pytest.mark.long
def test_a_model_with_room_to_spare_costs_no_placement_launch_even_with_no_sensor(tune_at):
    profile, twin = tune_at(replace(DENSE, serving="-c 4096 -np 1"), has_sensor=False)
    assert (profile.verdict, profile.trials[1].step, profile.cliffs) == ("keep", "proof", [])
    assert (profile.proof.is_full, profile.trials[0].gpus[0].source) == (True, "server-log")
    assert survives(twin, profile.recommended.argv[1:])
    traits = twin.machine.traits
    unlogged_mib = (twin.peak_bytes()[0] - profile.pareto[0].vram_bytes) / MIB
    assert unlogged_mib == pytest.approx(traits.driver_mib + traits.workspace_mib, abs=10)


def tune_form(server, form, beside):
    twin = install(Machine((RTX_3090,)), server, Path("twin").absolute())
    given, _ = (write_hollow(Path(), "qwen-9b-Q4_K_M", each) for each in (form, beside))
    Path("space.toml").write_text("[drafters.draft-mtp]\nn_max = [2, 3]\np_min = 0")
    workload = write_workload(Path("w.jsonl"), short_prompts(40))
    words = [given, "--server", twin.server, "--workload", workload, "--space", "space.toml"]
    words += ["--ctx", "1024", "--keep-quant"]
    return from_document(run_spectune(twin, "quick", list(map(str, words))))


@pytest.mark.parametrize(
    ("form", "beside", "heads"),
    [
        pytest.param("full", "stripped", [None], marks=pytest.mark.long),
        pytest.param("headless", "head-only", ["qwen-9b-Q4_K_M-head-only"], marks=pytest.mark.long),
        ("headless", "stripped", []),
    ],
)
def test_each_form_of_mtp_file_gets_its_treatment_and_none_crashes_a_trial(
    real_server, form, beside, heads
):
    profile = tune_form(real_server, form, beside)
    assert [each.path and Path(each.path).stem for each in profile.drafters] == heads
    assert {trial.outcome for trial in profile.trials} <= {"ok", "raced_out"}
    accepted = [
        trial.speed.acceptance for trial in profile.trials if trial.config.drafters and trial.speed
    ]
    assert (bool(accepted), all(0.2 < share < 0.95 for share in accepted)) == (bool(heads), True)


def test_a_stripped_head_that_the_build_cannot_load_is_named_as_the_cause(real_server):
    with pytest.raises(RuntimeError, match=r"status 2:[\s\S]*tensors were\s+stripped"):
        tune_form(real_server, "stripped", "stripped")
