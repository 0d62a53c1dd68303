import os
from dataclasses import replace

import pytest

from tests.rigs.fake_server import help_text
from tests.rigs.processes import needs_posix
from tuner import InputError
from tuner.command.pasted import split_command
from tuner.command.reading import read_template
from tuner.core.config import Drafter, Placement, Runtime, Scenario
from tuner.core.profile import FoundDrafter
from tuner.llama.build import parse_help
from tuner.llama.drafters import read_drafters, spell_drafters
from tuner.run.offers import find_offers

NGRAM = Drafter("ngram-simple", lookup=8, n_max=112)
NGRAM_FLAGS = "--spec-type ngram-simple --spec-ngram-simple-size-n 8 --spec-ngram-simple-size-m 112"
DRAFT = Drafter("draft-simple", "/d.gguf", n_max=4, p_min=0.5)
FOUND = [FoundDrafter("draft-simple", "/d.gguf")]
UNSETTLED = Scenario()


def read(command, pinned="", dialect="typed", model=None):
    build = parse_help("llama-server", help_text(dialect))
    return read_template(build, split_command(command), pinned.split(), model)


def flags(template, scenario=UNSETTLED, **changes):
    return " ".join(template.command(replace(template.baseline, **changes), scenario).argv[1:])


@pytest.mark.parametrize(
    ("dialect", "drafter", "expected"),
    [
        ("typed", NGRAM, NGRAM_FLAGS),
        (
            "typed",
            DRAFT,
            "--spec-type draft-simple -md /d.gguf --spec-draft-n-max 4 --spec-draft-p-min 0.5",
        ),
        (
            "one-type",
            NGRAM,
            "--spec-type ngram-simple --spec-ngram-size-n 8 --spec-ngram-size-m 112 "
            "--draft-max 112",
        ),
        ("one-type", DRAFT, "-md /d.gguf --draft-max 4 --draft-p-min 0.5"),
        ("model-only", DRAFT, "-md /d.gguf --draft-max 4 --draft-p-min 0.5"),
    ],
)
@needs_posix
def test_a_drafter_is_spelled_as_the_help_says_and_reads_back(dialect, drafter, expected):
    template, _ = read("llama-server -m /m.gguf", dialect=dialect)
    assert flags(template, drafters=(drafter,)) == f"-m /m.gguf {expected}"
    assert read_drafters(spell_drafters(template.build, [drafter])) == (drafter,)


@needs_posix
def test_kept_flags_stay_word_for_word_and_serving_flags_stay_out_of_trials():
    kept = "-m /m.gguf -c 49152 -ngl 99 -ctk q8_0 --top_k 30"
    template, _ = read(f"llama-server {kept} --host 0.0.0.0 --port 8123 --api-key example")
    scenario = Scenario(49152, 4, shared_context=True)
    config = replace(template.baseline, drafters=(NGRAM,))
    command = template.command(config, scenario)
    added = f"-np 4 -kvu {NGRAM_FLAGS}"
    assert " ".join(command.argv[1:]) == f"{kept} --host 0.0.0.0 --port 8123 {added}"
    assert " ".join(template.trial_argv(config, scenario)[1:]) == f"{kept} {added}"
    assert command.requires == ["LLAMA_API_KEY"]
    assert "example" not in repr(template)


def test_removed_flags_are_translated_and_the_last_context_wins():
    template, notes = read(
        "llama-server -m big.gguf -c 8192 -np 1 -md tiny.gguf --draft-max 12 -c 12288"
    )
    big, tiny = os.path.abspath("big.gguf"), os.path.abspath("tiny.gguf")
    assert flags(template) == (
        f"-m {big} -np 1 -c 12288 --spec-type draft-simple -md {tiny} --spec-draft-n-max 12"
    )
    assert flags(template, drafters=()) == f"-m {big} -np 1 -c 12288"
    assert "--draft-max" in notes[0]
    changes = template.changes(template.baseline, UNSETTLED)
    assert changes.removed == [["-c", "8192"], ["--draft-max", "12"]]
    assert changes.added == [["--spec-type", "draft-simple"], ["--spec-draft-n-max", "12"]]


@needs_posix
def test_translation_keeps_min_hits_and_yields_to_a_pinned_flag():
    template, _ = read("x -m /m.gguf --spec-type ngram-simple --spec-ngram-min-hits 3")
    assert flags(template).endswith("--spec-type ngram-simple --spec-ngram-simple-min-hits 3")
    template, _ = read("x -m /m.gguf -md /d.gguf --draft-max 12", "--spec-draft-n-max 4")
    assert flags(template) == "-m /m.gguf --spec-type draft-simple -md /d.gguf --spec-draft-n-max 4"


@needs_posix
def test_a_draft_model_follows_the_users_devices_and_takes_its_own_layers():
    template, _ = read("x -m /m.gguf -dev CUDA1 -ngld 9")
    assert flags(template, drafters=(Drafter("draft-simple", "/d.gguf", gpu_layers=0),)) == (
        "-m /m.gguf -dev CUDA1 --spec-type draft-simple -md /d.gguf -ngld 0 -devd CUDA1"
    )


@needs_posix
def test_flags_that_the_build_accepts_are_not_respelled():
    typed = "-m /m.gguf --draft 12 --model-draft /d.gguf"
    template, notes = read(f"llama-server {typed}", dialect="one-type")
    assert (flags(template), notes) == (typed, [])


@needs_posix
def test_variables_become_flags_and_are_unset():
    template, _ = read(
        "LLAMA_ARG_MODEL=/mtp.gguf LLAMA_ARG_CTX_SIZE=40960 LLAMA_ARG_SPEC_TYPE=draft-mtp "
        "llama-server -np 1"
    )
    assert flags(template) == "-m /mtp.gguf -c 40960 --spec-type draft-mtp -np 1"
    assert flags(template, drafters=()) == "-m /mtp.gguf -c 40960 -np 1"
    command = template.command(template.baseline, UNSETTLED)
    assert command.env == {}
    assert command.unset == ["LLAMA_ARG_CTX_SIZE", "LLAMA_ARG_MODEL", "LLAMA_ARG_SPEC_TYPE"]


@pytest.mark.parametrize(
    ("variable", "expected"),
    [
        ("LLAMA_ARG_MMAP=1", "--mmap -m /m.gguf"),
        ("LLAMA_ARG_MMAP=off", "--no-mmap -m /m.gguf"),
        ("LLAMA_ARG_NO_MMAP=1", "--no-mmap -m /m.gguf"),
        ("LLAMA_ARG_MODEL=/old.gguf", "-m /m.gguf"),
        ("LLAMA_ARG_UNHEARD_OF=1", "-m /m.gguf"),
    ],
)
@needs_posix
def test_switch_variables_keep_their_sense_and_flags_outrank_variables(variable, expected):
    assert flags(read(f"{variable} llama-server -m /m.gguf")[0]) == expected


@needs_posix
def test_ambient_settings_become_flags_and_device_variables_are_kept(monkeypatch):
    ambient = {"LLAMA_ARG_DRAFT_MAX": "9", "LLAMA_ARG_PORT": "1", "LLAMA_API_KEY": "secret"}
    for name, value in (ambient | {"GGML_VK_X": "1"}).items():
        monkeypatch.setenv(name, value)
    template, notes = read("CUDA_VISIBLE_DEVICES=1,0 llama-server -m /m.gguf")
    command = template.command(template.baseline, UNSETTLED)
    assert command.unset == ["LLAMA_ARG_DRAFT_MAX", "LLAMA_ARG_PORT"]
    assert flags(template) == "--port 1 -m /m.gguf"
    assert command.env == {"GGML_VK_X": "1", "CUDA_VISIBLE_DEVICES": "1,0"}
    assert "LLAMA_ARG_DRAFT_MAX" in notes[0]
    trials = template.environment.for_trials()
    assert not ambient.keys() & trials.keys()
    assert trials["CUDA_VISIBLE_DEVICES"] == "1,0"


@needs_posix
def test_each_slot_gets_its_own_context_unless_they_share_one():
    template, _ = read("llama-server -m /m.gguf")
    assert flags(template, Scenario(4096, 3)) == "-m /m.gguf -c 12288 -np 3"
    assert flags(template, Scenario(4096, 3, True)) == "-m /m.gguf -c 4096 -np 3 -kvu"


@pytest.mark.parametrize(
    ("switch", "added"), [("-kvu", "-np 4"), ("--no-kv-unified", "-np 4 -kvu")]
)
@needs_posix
def test_automatic_slots_share_their_context_whatever_the_command_says(switch, added):
    text = help_text().replace("--kv-unified", "--kv-unified, --no-kv-unified")
    command = split_command(f"llama-server -m /m.gguf -c 4096 {switch}")
    template, _ = read_template(parse_help("llama-server", text), command, [], None)
    assert flags(template, Scenario(4096, 4, True)) == f"-m /m.gguf -c 4096 {switch} {added}"


@needs_posix
def test_the_old_flash_attention_switch_gets_a_value():
    template, (note,) = read("llama-server -m /m.gguf -fa -c 512")
    assert (flags(template), "`-fa`" in note) == ("-m /m.gguf -fa on -c 512", True)
    template, notes = read("llama-server -m /m.gguf -fa off")
    assert (flags(template), notes) == ("-m /m.gguf -fa off", [])


def test_every_dimension_of_a_config_reaches_the_command():
    template, _ = read("llama-server -m /m.gguf -ngl 99 -ot exps=CPU -t 2 --top-k 3")
    assert flags(
        template,
        model="/q.gguf",
        placement=Placement(20, 4, (3, 2)),
        runtime=Runtime(8, 512, 128, False, "layer", "q8_0"),
        drafters=(Drafter("ngram-mod"), Drafter("draft-simple", "/d.gguf", gpu_layers=5)),
    ) == (
        "--top-k 3 -m /q.gguf -ngl 20 -ncmoe 4 -ts 3,2 -t 8 -fa off -ub 128 -b 512 -sm layer "
        "-ctk q8_0 -ctv q8_0 --spec-type ngram-mod,draft-simple -md /d.gguf -ngld 5"
    )


@needs_posix
def test_a_pinned_flag_reaches_every_launch_once():
    template, _ = read("llama-server -m /m.gguf --spec-type ngram-mod", "--spec-type ngram-simple")
    assert flags(template) == "-m /m.gguf --spec-type ngram-simple"
    assert flags(template, drafters=(NGRAM,)).count("--spec-type") == 1


def test_a_pinned_setting_is_not_searched():
    kinds = ["ngram-simple", "ngram-mod", "draft-simple"]

    def offers(pinned):
        return find_offers(read("x -m /m.gguf", pinned)[0], kinds, FOUND, [])

    assert [dict(offer.pinned) for offer in offers("--spec-draft-n-max 3")] == [
        {},
        {},
        {"n_max": 3},
    ]
    assert [offer.type for offer in offers("--spec-type ngram-mod")] == ["ngram-mod"]
    assert not offers("--spec-type none")


def test_a_type_that_the_build_lacks_is_skipped_by_name():
    template, _ = read("x -m /m.gguf", dialect="model-only")
    offers = find_offers(template, ["ngram-mod", "draft-simple"], FOUND, skipped := [])
    assert [offer.type for offer in offers] == ["draft-simple"]
    assert [each.what for each in skipped] == ["ngram-mod"]


@needs_posix
def test_quotes_comments_and_continuations_are_read_as_a_shell_would():
    template, _ = read(
        "x -m '/a b/$m;.gguf' \\\n  --samplers \"top_k;temperature\" -a a#1 # it's\n"
    )
    assert template.trial_argv(template.baseline, UNSETTLED)[1:] == (
        ["-m", "/a b/$m;.gguf", "--samplers", "top_k;temperature", "-a", "a#1"]
    )


@pytest.mark.parametrize(
    ("command", "pinned", "message"),
    [
        ("x -m /m.gguf --ctx-sise 1", "", "Did you mean --ctx-size"),
        ("x -m /m.gguf --ctx-size=1", "", "Use a space"),
        ("x -m /m.gguf -c", "", "-c in --from has no value"),
        ("x -m /m.gguf -c -np 1", "", "-c in --from has no value"),
        ("x -m /m.gguf stray", "", "`stray`"),
        ("x -m /m.gguf -np many", "", "whole number"),
        ("x -m /m.gguf", "--draft-max 3", "has been removed"),
        ("x -c 1", "", "names no model"),
        ("x -m /m.gguf", "-hf a/b", "cannot be given after"),
        ("docker exec x", "", "docker run"),
        ("x -m 'm", "", "quot"),
        (" ", "", "no command"),
    ],
)
@needs_posix
def test_what_cannot_be_read_is_refused_by_name(command, pinned, message):
    with pytest.raises(InputError, match=message):
        read(command, pinned)
