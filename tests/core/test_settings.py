"""What one row of the settings table brings about, shown on `mmap`."""

import json
from dataclasses import fields, replace
from pathlib import Path

import pytest

import tuner
from tests.rigs.cards import Cards
from tests.rigs.exported import export, profile_with
from tests.rigs.fake_server import help_text
from tests.rigs.runs import space_with, tune
from tuner.command.pasted import split_command
from tuner.command.reading import read_template
from tuner.core.config import Drafter, Placement, Runtime, Scenario
from tuner.core.machine import Gpu
from tuner.core.settings import DRAFTING, PLACEMENT, RUNTIME
from tuner.core.units import MIB
from tuner.llama.build import parse_help
from tuner.llama.settings import other_values, own_values

LOAD_MODE = help_text().replace("--mmap, --no-mmap    ", "-lm, --load-mode MODE")
NEITHER = help_text().replace("--mmap, --no-mmap", "--other-switch   ")


def template_of(flags, text=None, pinned=()):
    build = parse_help("llama-server", text or help_text())
    return read_template(build, split_command(f"x -m /m {flags}"), pinned, None)[0]


def offered(template, gpus=("CUDA0",), **wanted):
    wanted = {each.name: [] for each in RUNTIME} | wanted
    gpus = [Gpu(name, "", 1, 1, "server") for name in gpus]
    values, skipped = other_values(template, wanted, gpus=gpus, cores=4, longest_tokens=999)
    return values, [each.why for each in skipped]


def test_every_row_has_its_saved_field_and_every_field_its_row():
    def names(rows):
        return {each.name for each in rows}

    assert (names(RUNTIME), names(PLACEMENT)) == (names(fields(Runtime)), names(fields(Placement)))
    assert names(DRAFTING) == names(fields(Drafter)) - {"type", "model", "gpu_layers"}


def test_no_mmap_is_searched_recommended_saved_and_shared(fake, spectune):
    fake.set(seconds=0.1)
    fake.server.write_text(
        fake.server.read_text().replace(
            "\n", """\ncase "$*" in *--no-mmap*) export FAKE_SECONDS=0.01;; esac\n""", 1
        )
    )
    Path("space.toml").write_text("[runtime]\nmmap = [true, false]")
    profile = tuner.tune(fake.model, workload=fake.workload, space="space.toml", ctx=512)
    assert (profile.verdict, profile.changes.added) == ("faster", [["--no-mmap"]])
    assert profile.recommended.config.label == "no drafter, --no-mmap"
    assert tuner.load_profile().recommended.config.runtime == Runtime(mmap=False)
    shared = spectune("export", "--to", "json").json["recommended"]
    assert ("--no-mmap" in shared["argv"], shared["left_out"]) == (True, 0)


@pytest.mark.parametrize(
    ("text", "own", "value", "expected"),
    [
        (None, "", False, "--no-mmap"),
        (None, "--mmap --mmap", False, "--no-mmap"),
        (None, "--no-mmap", True, "--mmap"),
        (LOAD_MODE, "-lm auto", False, "--load-mode none"),
        (LOAD_MODE, "--no-mmap", True, "--load-mode mmap"),
    ],
    ids=range(5),
)
def test_it_is_spelled_for_the_build_in_place_of_the_users_own(text, own, value, expected):
    template = template_of(own, text)
    assert offered(template, mmap=[True, False]) == ({"mmap": [value]}, [])
    config = replace(template.baseline, runtime=Runtime(mmap=value))
    assert template.command(config, Scenario()).argv[3:] == expected.split()


@pytest.mark.parametrize(
    ("template", "why"),
    [
        (template_of("", pinned=["--no-mmap"]), "you set it after"),
        (template_of("-lm mmap+mlock", LOAD_MODE), "mmap+mlock, which is neither on nor off"),
        (template_of("", NEITHER), "this llama-server has no"),
    ],
)
def test_it_is_left_alone_with_the_reason(template, why):
    values, (reason,) = offered(template, mmap=[True, False])
    assert (values, why in reason) == ({}, True)


@pytest.mark.parametrize("flags", ["--no-mmap", "-lm none"])
def test_ollama_and_lm_studio_get_it_under_their_own_keys(flags):
    profile = profile_with(f"/s -m /m.gguf {flags}")
    assert "PARAMETER use_mmap false\n" in export(profile, "ollama").text
    load = json.loads(export(profile, "lmstudio").text)["load"]["fields"]
    assert {"key": "llm.load.llama.tryMmap", "value": False} in load


@pytest.mark.parametrize(("ram_mib", "is_tried"), [(9000, False), (20000, True)])
def test_weights_that_only_fit_by_being_mapped_are_never_read_into_ram(ram_mib, is_tried):
    cards = Cards(())
    bench = cards.bench()
    bench.ram_room = ram_mib * MIB
    space = space_with([], runtime={"mmap": [False]}, named={"mmap"})
    profile = tune(bench, budget=None, space=space, machine=cards.machine())
    assert (Runtime(mmap=False) in [t.config.runtime for t in profile.trials]) == is_tried


@pytest.mark.parametrize(
    ("flags", "wanted", "values", "why"),
    [
        ("-fa off", {"kv_type": ["q8_0"]}, {}, "needs -fa"),
        ("-ctv q8_0", {"flash_attention": [False]}, {}, "--cache-type-v needs it"),
        ("-ctk q8_0", {"flash_attention": [False]}, {"flash_attention": [False]}, ""),
        ("-ctk q8_0 -ctv q8_0", {"kv_type": ["f16", "q8_0"]}, {"kv_type": ["f16"]}, ""),
        ("-ctk q8_0", {"kv_type": ["f16", "q8_0"]}, {"kv_type": ["f16", "q8_0"]}, ""),
        ("--flash-attn auto", {"flash_attention": [True, False]}, {"flash_attention": [False]}, ""),
        ("", {"threads": [2, 4]}, {"threads": [2]}, ""),
        ("", {"batch_tokens": [512, 4096]}, {"batch_tokens": [512]}, ""),
        ("", {"split_mode": ["row"]}, {}, "needs 2 GPUs"),
    ],
)
def test_only_values_that_would_change_something_are_offered(flags, wanted, values, why):
    found, reasons = offered(template_of(flags), **wanted)
    assert (found, why in "".join(reasons), bool(reasons)) == (values, True, bool(why))


def test_a_placement_that_the_build_cannot_spell_is_an_error():
    template = template_of("", help_text().replace("-ncmoe, --n-cpu-moe", "--something-else   "))
    with pytest.raises(tuner.InputError, match="has no -ncmoe flag"):
        template.command(replace(template.baseline, placement=Placement(9, 4)), Scenario())


@pytest.mark.parametrize(
    ("gpu", "flags", "listed", "expected"),
    [
        ("CUDA", "", "{none,layer,row,tensor}", ["tensor"]),
        ("SYCL", "", "{none,layer,row,tensor}", ["tensor", "row"]),
        ("CUDA", "-fa off", "{none,layer,row,tensor}", None),
        ("CUDA", "", "{none,layer,row}", None),
    ],
)
def test_a_split_mode_is_tried_only_where_it_can_work(gpu, flags, listed, expected):
    template = template_of(flags, help_text().replace("{none,layer}", f"{listed}  "))
    values, _ = offered(template, [f"{gpu}0", f"{gpu}1"], split_mode=["layer", "tensor", "row"])
    assert values.get("split_mode") == expected


def test_a_share_is_read_and_offered_as_a_number():
    template = template_of("--moe-cache-cpu-share 0.5", help_text() + "--moe-cache-cpu-share F  x")
    assert offered(template, moe_cache_cpu_share=[0.25, 0.5])[0] == {"moe_cache_cpu_share": [0.25]}


def test_the_threads_for_batches_are_those_of_t_until_they_are_changed():
    values, _ = offered(template_of("-t 2"), batch_threads=[2, 3, 4])
    assert values == {"batch_threads": [3, 4]}


def test_minus_one_threads_stand_for_the_cores():
    values = own_values(template_of("-t -1"), 0, 4)
    assert (values["threads"], values["batch_threads"]) == (4, None)
