"""ik_llama.cpp's drafters, devices and log."""

import pytest

from tests.command.test_baseline import FORK_HELP
from tests.rigs.fake_server import help_text
from tests.rigs.processes import needs_posix
from tuner.command.pasted import split_command
from tuner.command.reading import read_template
from tuner.core.config import Config, Drafter, Scenario
from tuner.core.units import MIB
from tuner.llama.build import parse_help
from tuner.llama.devices import gpus_in_use
from tuner.llama.memory_log import read_memory

HELP = (
    FORK_HELP.replace(
        "a stage, such as", "types: none, draft, mtp, ngram-simple, ngram-mod, suffix"
    )
    + "  -md,   --model-draft FNAME      a draft model\n"
)


def template_of(flags, text=HELP):
    command = split_command(f"x -m /m {flags}")
    return read_template(parse_help("x", text), command, [], None)[0]


def flags_of(template, config=None):
    return " ".join(template.command(config or template.baseline, Scenario()).argv[3:])


@pytest.mark.parametrize(
    ("drafters", "flags"),
    [
        ([Drafter("draft-mtp", n_max=2, p_min=0.5)], "--spec-type mtp:n_max=2,p_min=0.5"),
        ([Drafter("draft-simple", "/d")], "--spec-type draft -md /d"),
        (
            [Drafter("ngram-simple", lookup=6, n_max=40), Drafter("draft-mtp")],
            "--spec-type ngram-simple:ngram_size_n=6,ngram_size_m=40,n_max=40 --spec-type mtp",
        ),
    ],
)
@needs_posix
def test_a_drafter_is_spelled_as_a_stage_and_reads_back(drafters, flags):
    assert flags_of(template_of("--spec-type suffix"), Config("/m", tuple(drafters))) == flags
    assert template_of(flags).baseline.drafters == tuple(drafters)


def test_keys_that_are_not_searched_stay_in_the_baseline():
    typed = "--spec-type suffix:n_max=16,suffix_max_depth=64"
    assert flags_of(template_of(typed)) == typed


def test_a_command_moves_between_the_two_spellings():
    staged, plain = "--spec-type mtp:n_max=4", "--spec-type draft-mtp --spec-draft-n-max 4"
    assert (flags_of(template_of(plain)), flags_of(template_of(staged, help_text()))) == (
        staged,
        plain,
    )


def test_its_log_gives_its_devices_and_weights():
    log = read_memory(
        "  Device 0: NVIDIA RTX 3090, compute capability 8.6, VMM: yes, VRAM: 24126 MiB\n"
        "CPU: using device CPU\nCUDA0: using device CUDA0 - 23000 MiB free\n"
        "llm_load_tensors: ggml ctx size = 0.25 MiB\n"
        "llm_load_tensors:  CUDA0 buffer size = 900.00 MiB\n"
        "llama_kv_cache_init:  CUDA0 KV buffer size = 50.00 MiB\n"
        "llama_init_from_model:  CUDA0 compute buffer size = 70.00 MiB\n"
    )
    (gpu,) = gpus_in_use([], log, template_of(""), None)
    assert (gpu.description, gpu.total_bytes, gpu.free_bytes) == (
        "NVIDIA RTX 3090",
        24126 * MIB,
        23000 * MIB,
    )
    assert (log.contexts[0].bytes_on("CUDA0", "model"), log.bytes_on("CUDA0")) == (
        900 * MIB,
        1020 * MIB,
    )
