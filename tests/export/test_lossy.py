import json
from pathlib import Path

import pytest

from tests.rigs.exported import export, profile_with
from tests.rigs.files import write_model
from tuner import InputError
from tuner.core.config import Drafter
from tuner.core.settings import DFLASH, DRAFT_MODEL, EAGLE3, MTP


def dropped(document):
    return [note.removeprefix("Dropped: ") for note in document.notes if "Dropped" in note]


def modelfile(flags, **options):
    document = export(profile_with(f"/s -m /m.gguf {flags}", **options), "ollama")
    return [line for line in document.text.splitlines() if line[0] != "#"], dropped(document)


def settings(flags, model="/m.gguf", **options):
    document = export(profile_with(f"/s -m {model} {flags}", **options), "lmstudio")
    fields = json.loads(document.text)["load"]["fields"]
    return {field["key"].rpartition(".")[2]: field["value"] for field in fields}, dropped(document)


@pytest.mark.parametrize("target", ["ollama", "lmstudio"])
def test_a_lossy_target_lists_all_that_it_drops_and_disowns_the_speed(target):
    argv = "taskset 3 /s -m /m -c 512 --mlock --spec-type ngram-mod --port 81"
    profile = profile_with(argv, drafters=[Drafter("ngram-mod")], env={"A": "1"}, server_index=2)
    document = export(profile, target)
    assert dropped(document) == [
        *("--mlock", "--spec-type ngram-mod", "--port 81", "A=1", "taskset 3")
    ]
    assert "speed does not carry over" in document.notes[-1]


def test_a_modelfile_keeps_what_ollama_has_a_parameter_for():
    assert modelfile("-c 512 -np 1 -ngl 0 -ub 64 -t 2 --top_k 3 --temp .5 -fa on") == (
        [
            *("FROM /m.gguf", "PARAMETER num_ctx 512", "PARAMETER num_gpu 0"),
            *("PARAMETER num_thread 2", "PARAMETER num_batch 64", "PARAMETER top_k 3"),
            "PARAMETER temperature 0.5",
        ],
        ["-fa on"],
    )


def test_a_layer_count_goes_with_the_overrides_that_made_it_fit():
    lines, lost = modelfile("-ngl 99 -ncmoe 20")
    assert ("num_gpu" in str(lines), lost) == (False, ["-ngl 99", "-ncmoe 20"])
    kept, lost = settings("-ngl all -ot exps=CPU")
    assert ("offloadRatio" in kept, lost) == (False, ["-ngl all", "-ot exps=CPU"])


@pytest.mark.parametrize(
    "flag", ["cpu-moe", "n-cpu-moe 4", "ncmoe 4", "override-tensor exps=CPU", "device CUDA1"]
)
def test_a_layer_count_goes_with_a_drafters_placement_in_its_newer_spelling(flag):
    lines, lost = modelfile(f"-ngl 99 --spec-draft-{flag}")
    assert ("num_gpu" in str(lines), lost) == (False, ["-ngl 99", f"--spec-draft-{flag}"])


@pytest.mark.parametrize(
    ("kind", "is_kept"), [(MTP, True), (DFLASH, True), (DRAFT_MODEL, False), (EAGLE3, False)]
)
def test_ollama_gets_only_the_draft_files_that_it_can_run(kind, is_kept):
    flags = f"--spec-type {kind} -md /d.gguf --spec-draft-n-max 5"
    lines, lost = modelfile(flags, drafters=[Drafter(kind, "/d.gguf", n_max=5)])
    drafting = [line for line in lines if "draft" in line.lower()]
    assert drafting == ["DRAFT /d.gguf", "PARAMETER draft_num_predict 5"] * is_kept
    assert " ".join(lost) == ("" if is_kept else flags)


def test_of_a_stack_the_model_drafter_is_kept_and_the_ngram_one_listed():
    flags = "--spec-type ngram-mod,draft-mtp --spec-ngram-mod-n-max 9 --spec-draft-n-max 3"
    stack = [Drafter("ngram-mod", n_max=9), Drafter(MTP, n_max=3)]
    lines, lost = modelfile(flags, drafters=stack)
    assert "PARAMETER draft_num_predict 3" in lines
    assert lost == ["--spec-ngram-mod-n-max 9", "--spec-type ngram-mod"]
    kept, also_lost = settings(flags, drafters=stack)
    assert (kept["draftMtp"], kept["draftMaxTokens"], also_lost) == (True, 3, lost)


@pytest.mark.parametrize("model", ["/m\nSYSTEM x", '"/m', "/m "])
def test_a_model_that_a_modelfile_cannot_name_is_refused(model):
    with pytest.raises(InputError, match="Modelfile"):
        export(profile_with(["/s", "-m", model]), "ollama")


def test_each_shard_has_a_line_of_a_modelfile():
    text = export(profile_with("/s -m /m-00001-of-00002.gguf"), "ollama").text
    assert "FROM /m-00001-of-00002.gguf\nFROM /m-00002-of-00002.gguf\n" in text


def test_a_dropped_flag_stays_inside_its_comment():
    text = export(profile_with(["/s", "-m", "/m", "-a", "x\nSYSTEM y"]), "ollama").text
    assert ("# Dropped: -a " in text, "\nSYSTEM" in text) == (True, False)


def test_lm_studio_gets_shares_of_the_models_blocks():
    model = write_model(Path("m.gguf"), keys={"llama.block_count": 40})
    kept, lost = settings("-ngl 10 -ncmoe 20 -fa on", model)
    assert (kept["offloadRatio"], kept["numCpuExpertLayersRatio"], lost) == (0.25, 0.5, [])
    assert (kept["autoFit"], kept["flashAttention"]) == (False, True)
    assert [settings(f"-ngl {n}", model)[0]["offloadRatio"] for n in (0, 41)] == ["off", "max"]
    assert settings("-ngl 10", "/absent.gguf")[1] == ["-ngl 10"]


def test_lm_studio_names_a_draft_model_by_its_key():
    path = "/home/u/.lmstudio/models/a/b/d.gguf"
    drafter = Drafter(DRAFT_MODEL, path, n_max=8, p_min=0.5)
    kept, lost = settings(f"-md {path} --draft-max 8 --draft-p-min 0.5", drafters=[drafter])
    assert (kept["draftSimple"], kept["draftModel"], lost) == (True, "a/b/d.gguf", [])
    assert (kept["draftMaxTokens"], kept["draftMinContinueProbability"]) == (8, 0.5)


@pytest.mark.parametrize(
    ("target", "flags"),
    [
        ("ollama", "-ctk q8_0 -ctv q8_0"),
        ("ollama", "-nkvo"),
        ("ollama", "--lora /a.gguf,/b.gguf"),
        ("ollama", "--chat-template-file /t.jinja"),
        ("lmstudio", "-ctk bf16"),
        ("lmstudio", "--mmproj /elsewhere/eye.gguf"),
        ("lmstudio", "--rope-scale 4"),
        ("lmstudio", "--future a b"),
    ],
)
def test_a_target_that_would_need_other_memory_or_give_other_replies_is_refused(target, flags):
    with pytest.raises(InputError, match=f"no place for `{flags}`"):
        export(profile_with(f"/s -m /m.gguf -ngl 99 {flags}"), target)


def test_lm_studio_keeps_the_cache_type_that_made_it_fit_and_the_sampling():
    flags = "-ngl 999 -ctk q8_0 -ctv q4_0 --mmproj /eye.gguf --temp 0.6 --top-p 0.9"
    kept, lost = settings(flags)
    assert (kept["offloadRatio"], kept["flashAttention"], lost) == ("max", True, [])
    assert [kept[f"{side}CacheQuantizationType"] for side in "kv"] == [
        {"checked": True, "value": kind} for kind in ("q8_0", "q4_0")
    ]
    document = json.loads(export(profile_with(f"/s -m /m.gguf {flags}"), "lmstudio").text)
    assert document["operation"]["fields"] == [
        {"key": "llm.prediction.temperature", "value": 0.6},
        {"key": "llm.prediction.topPSampling", "value": {"checked": True, "value": 0.9}},
    ]


def test_a_modelfile_has_the_projector_and_the_adapter():
    lines, lost = modelfile("--mmproj /eye.gguf --lora /a.gguf -ctk f16")
    assert (lines[:3], lost) == (["FROM /m.gguf", "FROM /eye.gguf", "ADAPTER /a.gguf"], [])


@pytest.mark.parametrize(
    ("flags", "main"),
    [("-mg 0 -sm layer", []), ("-mg 1", []), ("-sm none", [0]), ("-sm none -mg 1", [1])],
)
def test_ollama_gets_a_main_gpu_only_where_one_card_was_measured(flags, main):
    lines, _ = modelfile(f"-ngl 99 {flags}")
    assert [int(line.split()[-1]) for line in lines if "main_gpu" in line] == main
    assert "PARAMETER num_gpu 99" in lines


@pytest.mark.parametrize("flags", ["-ts 3,1", "-dev CUDA1", "-ngld 0"])
def test_a_target_places_the_layers_itself_where_it_cannot_be_told_the_rest(flags):
    assert "num_gpu" not in str(modelfile(f"-ngl 99 {flags}")[0])
    assert "offloadRatio" not in settings(f"-ngl all {flags}")[0]


@pytest.mark.parametrize("flags", ["-ngl 0 -ts 1,1", "-ngl 99 -dev none"])
def test_an_answer_for_the_cpu_stays_off_the_gpu(flags):
    assert "PARAMETER num_gpu 0" in modelfile(flags)[0]
    assert settings(flags)[0]["offloadRatio"] == "off"


def test_a_default_or_a_cache_setting_is_no_reason_to_refuse():
    _, lost = modelfile("--reasoning-format auto --no-cache-idle-slots -cms 256")
    assert lost == ["--no-cache-idle-slots", "-cms 256"]
