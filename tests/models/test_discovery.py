import os
import random
import subprocess
from pathlib import Path

import pytest

from tests.rigs.files import WORDS, write_headed, write_model, write_shards
from tests.rigs.hub import cache_file
from tests.rigs.processes import needs_posix
from tests.rigs.tiny_model import write_tiny_model
from tuner.core.errors import InputError
from tuner.core.settings import DFLASH, DRAFT_MODEL, EAGLE3, MTP
from tuner.models.discovery import find_neighbours
from tuner.models.model import open_model

BOS = {"tokenizer.ggml.add_bos_token": True, "tokenizer.ggml.bos_token_id": 1}
NAME = {"general.basename": "Tiny-Coder", "general.size_label": "8B", "general.finetune": "Chat"}
NORM = {"blk.0.attn_norm.weight": [1] * 8}


@pytest.fixture
def target(tmp_path):
    return open_model(write_model(tmp_path / "target.gguf", keys=BOS))


def names(paths):
    return [each.path and Path(each.path).name for each in paths]


def reasons(found):
    return {Path(skipped.what).name: skipped.why for skipped in found.skipped}


def write_reader(path, architecture, **sizes):
    """An EAGLE-3 or DFlash head, or Gemma's assistant, which fits unless `sizes` spoil it."""
    width = {"eagle3": "target_hidden_size", "dflash": "embedding_length"}
    sizes = {
        width.get(architecture, "embedding_length_out"): 32,
        "target_layers": [1, 2, 4],
    } | sizes
    keys = {f"{architecture}.{key}": value for key, value in sizes.items()}
    return write_model(path, architecture=architecture, blocks=[0], keys=keys)


def test_smaller_compatible_models_are_drafts_smallest_first(target):
    write_model(Path("a.gguf"), blocks=range(2), keys=BOS)
    write_model(Path("a-half"), blocks=range(2), half=True, keys=BOS)
    write_model(Path("b.GGUF"), blocks=range(1), tokens=["<other>", *WORDS[1:-100]], keys=BOS)
    assert names(find_neighbours(target).drafters) == ["b.GGUF", "a-half", "a.gguf"]


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"blocks": range(6)}, "not smaller"),
        ({"blocks": []}, "no weights"),
        ({"tokens": []}, "no vocabulary"),
        ({"tokens": WORDS[:100]}, "100 tokens"),
        ({"tokens": [*WORDS[:9], "x", *WORDS[10:]]}, "token 9 differs"),
        ({"keys": {"tokenizer.ggml.model": "llama"}}, "different types"),
        ({"keys": {"tokenizer.ggml.add_bos_token": False}}, "BOS"),
        ({"keys": BOS | {"tokenizer.ggml.bos_token_id": 2}}, "BOS"),
        ({"architecture": "clip"}, "projector"),
        ({"architecture": "eagle3"}, "EAGLE-3 head that does not fit"),
        ({"blocks": [4]}, "draft head"),
        ({"keys": {"general.type": "adapter"}}, "adapter"),
        ({"keys": {"general.type": "imatrix"}}, "imatrix"),
        ({"keys": {"llama.pooling_type": 1}}, "embedding"),
        ({"keys": {"llama.nextn_predict_layers": 1}}, "stripped"),
        ({"tensors": {"v.blk.0.attn_q.weight": [0] * 8}}, "vision tower"),
    ],
)
def test_a_file_that_cannot_draft_is_skipped_with_the_reason(target, options, why):
    write_model(Path("other.gguf"), **{"blocks": range(2), **options})
    found = find_neighbours(target)
    assert not found.drafters
    assert why in reasons(found)["other.gguf"]


@needs_posix
def test_broken_neighbours_do_not_stop_the_search(target):
    Path("junk.gguf").write_text("<html>")
    Path("notes.txt").write_text("not worth a line")
    half = write_model(Path("half.gguf"), blocks=range(2))
    half.write_bytes(half.read_bytes()[:-100])
    write_model(Path("claimed.gguf.part"), blocks=range(2))
    write_model(Path("aria.gguf"), blocks=range(2))
    Path("aria.gguf.aria2").touch()
    Path("dangling.gguf").symlink_to("nowhere")
    os.mkfifo("pipe.gguf")
    assert reasons(find_neighbours(target)) == {
        "aria.gguf": "its download has not finished",
        "claimed.gguf.part": "its download has not finished",
        "dangling.gguf": "it is a link to a file that is gone",
        "half.gguf": "it is shorter than its header says; download it again",
        "junk.gguf": "it is not a GGUF file",
        "pipe.gguf": "it is not a GGUF file",
    }


def test_each_quant_counts_once_and_has_a_name_of_its_own(target):
    for name in ("one.gguf", "two.gguf"):
        write_model(Path(name), half=True, keys=BOS | {"general.file_type": 15})
    Path("link.gguf").symlink_to(target.path)
    Path("a-link.gguf").symlink_to("one.gguf")
    os.link("two.gguf", "two-again.gguf")
    found = find_neighbours(target, folders=["."])
    assert [quant.name for quant in found.quants] == ["F32", "Q4_K_M", "Q4_K_M #2"]
    assert names(found.quants)[:2] == ["target.gguf", "one.gguf"]
    assert (found.drafters, found.skipped) == ([], [])


def test_a_quant_from_another_publisher_is_a_sibling():
    target = open_model(write_model(Path("a.gguf"), keys=NAME, tensors=NORM))
    keys = {"general.basename": "tiny coder 8b chat GGUF", "general.size_label": "8.2B"}
    write_model(Path("b.gguf"), half=True, keys=keys, tensors=NORM | {"output.weight": [0] * 8})
    assert names(find_neighbours(target).quants) == ["a.gguf", "b.gguf"]


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"keys": NAME | {"general.finetune": "Chat-abliterated"}}, "different fine-tune"),
        ({"keys": NAME | {"general.finetune": None}}, "different fine-tune"),
        ({"keys": NAME | {"general.version": "2507"}}, "different fine-tune"),
        ({"tensors": {"blk.0.attn_norm.weight": [1.01] * 8}}, "different fine-tune"),
        ({"tokens": [*WORDS[:-1], "<tool>"]}, "another vocabulary"),
        ({"keys": NAME | {"tokenizer.chat_template": None}}, "lacks its chat template"),
        ({"keys": NAME | {"llama.context_length": 512}}, "shorter context"),
    ],
)
def test_a_model_of_the_same_shape_that_cannot_stand_in_is_no_sibling(options, why):
    target = open_model(write_model(Path("a.gguf"), keys=NAME, tensors=NORM))
    write_model(Path("b.gguf"), **{"half": True, "keys": NAME, "tensors": NORM, **options})
    found = find_neighbours(target)
    assert (len(found.quants), found.drafters) == (1, [])
    assert why in reasons(found)["b.gguf"]


def test_the_users_own_draft_comes_first_wherever_it_lies(target, tmp_path):
    write_model(Path("beside.gguf"), blocks=range(1))
    named = write_model(tmp_path / "far" / "named.gguf", blocks=range(6))
    assert names(find_neighbours(target, named).drafters) == ["named.gguf", "beside.gguf"]


@pytest.mark.parametrize(
    ("form", "heads", "why"),
    [
        ("full", [None, "head-only"], None),
        ("no-mtp", ["head-only"], None),
        ("stripped", ["head-only"], "stripped"),
    ],
)
def test_an_mtp_head_is_told_by_its_tensors(tmp_path, form, heads, why):
    for each in ("full", "no-mtp", "stripped", "head-only"):
        write_headed(tmp_path / each, each)
    target = open_model(tmp_path / form)
    found = find_neighbours(target)
    assert (names(found.drafters), {each.type for each in found.drafters}) == (heads, {MTP})
    assert sorted(names(found.quants)) == ["full", "no-mtp", "stripped"]
    assert found.with_head == {str(tmp_path / "full")}
    assert found.stripped == {str(tmp_path / "stripped")}
    assert target.head_blocks == (form == "full")
    assert why in reasons(found)[MTP] if why else not found.skipped


@pytest.mark.parametrize(
    ("options", "why"),
    [({"form": "no-mtp"}, "spectune suggest"), ({"architecture": "glm4"}, "cannot run")],
)
def test_a_line_says_why_mtp_is_not_on_offer(options, why):
    found = find_neighbours(open_model(write_headed(Path("m.gguf"), **options)))
    assert (found.drafters, found.with_head) == ([], set())
    assert why in reasons(found)[MTP]


def test_only_heads_that_fit_the_target_are_offered():
    target = open_model(write_headed(Path("m.gguf"), "no-mtp", architecture="gemma4"))
    for architecture in ("dflash", "eagle3", "gemma4-assistant"):
        write_reader(Path(architecture), architecture)
    misfits = {
        write_reader(Path("a"), "eagle3", target_hidden_size=64): "width of 64",
        write_reader(Path("b"), "eagle3", target_layers=[1, 2]): "does not name the layers",
        write_reader(Path("c"), "dflash", target_layers=[1, 5]): "reads layer 5",
        write_reader(Path("d"), "dflash", embedding_length=16): "width of 16",
        write_reader(Path("e"), "gemma4-assistant", embedding_length_out=8): "width of 8",
        write_headed(Path("f"), "head-only"): "for qwen35",
        write_headed(Path("g"), "head-only", architecture="gemma4", trunk=6): "follows 6",
        write_headed(Path("h"), "head-only", architecture="gemma4", tokens=["x"]): "1 tokens",
    }
    found = find_neighbours(target)
    assert [drafter.type for drafter in found.drafters] == [MTP, EAGLE3, DFLASH]
    assert [path for path, why in misfits.items() if why not in reasons(found)[path.name]] == []


def test_a_draft_model_with_a_head_of_its_own_is_marked(tmp_path):
    draft = write_headed(tmp_path / "small.gguf", trunk=1)
    found = find_neighbours(open_model(write_headed(tmp_path / "m.gguf", "no-mtp")))
    assert (found.drafters[0].type, found.drafts_with_head) == (DRAFT_MODEL, {str(draft)})


def test_split_models_count_once_and_only_when_whole(tmp_path):
    shards = write_shards(tmp_path / "m")
    sibling = write_shards(tmp_path / "q", half=True)
    write_shards(tmp_path / "headless")[0].unlink()
    write_shards(tmp_path / "tailless")[1].unlink()
    write_shards(tmp_path / "far" / "x")[0].rename("renamed.gguf")
    found = find_neighbours(open_model(shards[0]))
    assert [(quant.path, quant.size_bytes) for quant in found.quants] == [
        (str(paths[0]), sum(path.stat().st_size for path in paths)) for paths in (shards, sibling)
    ]
    why = reasons(found)
    assert "later shard" in why.pop("headless-00002-of-00002.gguf")
    assert "needs the shard tailless-00002" in why.pop("tailless-00001-of-00002.gguf")
    assert "-00001-of-00002.gguf" in why.pop("renamed.gguf")
    assert not why


@needs_posix
def test_a_hugging_face_cache_is_searched_through_its_links(tmp_path):
    def cached(name, path, repository="example/Big", **options):
        return cache_file(tmp_path / "hub", repository, name, path.read_bytes(), **options)

    target = open_model(cached("F32/m.gguf", write_model(Path("made/m"))))
    cached("m.gguf", Path("made/m"), commit="a" * 40)
    for shard in write_shards(Path("made/q"), half=True):
        link = cached(f"F16/{shard.name}", shard, commit="b" * 40)
    write_model(link.resolve().with_name("0f.incomplete"))
    cached("small.gguf", write_model(Path("made/s"), blocks=[0]), "example/Small")
    found = find_neighbours(target)
    assert (names(found.quants), found.drafters) == (["m.gguf", "q-00001-of-00002.gguf"], [])
    assert list(reasons(found)) == ["0f.incomplete"]
    assert names(find_neighbours(target, folders=["hub"]).drafters) == ["small.gguf"]


@pytest.mark.parametrize(
    ("model", "sibling", "mark"),
    [
        (".lmstudio/models/a/b/m.gguf", ".lmstudio/models/a/b/F16/q.gguf", "."),
        ("ollama/blobs/sha256-0a", "ollama/blobs/sha256-1b", "ollama/manifests"),
        ("repo/F32/m.gguf", "repo/F16/q.gguf", "repo/.cache/huggingface/download"),
    ],
)
def test_a_sibling_is_found_in_each_programs_layout(tmp_path, model, sibling, mark):
    Path(mark).mkdir(parents=True, exist_ok=True)
    paths = [write_model(tmp_path / model), write_model(tmp_path / sibling, half=True)]
    assert [Path(quant.path) for quant in find_neighbours(open_model(paths[0])).quants] == paths


@needs_posix
def test_subfolders_are_searched_only_on_request_and_links_do_not_loop(target):
    write_model(Path("far/away/small.gguf"), blocks=[0])
    Path("store").mkdir()
    Path("store/linked").symlink_to("../far")
    Path("far/away/back").symlink_to("../../store")
    assert not find_neighbours(target).drafters
    assert names(find_neighbours(target, folders=["store"]).drafters) == ["small.gguf"]


def test_a_search_that_is_cut_short_says_so(target, monkeypatch):
    monkeypatch.setattr("tuner.models.scanning.MAX_ENTRIES", 2)
    for name in "abc":
        write_model(Path("store", name), blocks=[0])
    assert "first 2 entries" in reasons(find_neighbours(target, folders=["store"]))["store"]


@pytest.mark.parametrize("folder", ["nowhere", "target.gguf"])
def test_a_models_dir_that_is_no_folder_is_bad_input(target, folder):
    with pytest.raises(InputError, match=f"--models-dir {folder}"):
        find_neighbours(target, folders=[folder])


@pytest.mark.parametrize("seed", range(4))
def test_renaming_every_file_changes_nothing(tmp_path, seed):
    folder = tmp_path / "mes modèles, été [1]"
    paths = [
        write_headed(folder / "target.gguf"),
        write_headed(folder / "half.gguf", half=True),
        write_headed(folder / "stripped.gguf", "stripped"),
        write_headed(folder / "mtp.gguf", "head-only"),
        write_reader(folder / "eagle3.gguf", "eagle3"),
        write_model(folder / "mmproj.gguf", architecture="clip"),
        *(write_model(folder / f"draft{n}.gguf", blocks=[0], keys={"n": n}) for n in range(3)),
    ]

    def by_content(model):
        found = find_neighbours(open_model(model))
        return (
            [(quant.name, Path(quant.path).read_bytes()) for quant in found.quants],
            [(d.type, d.path and Path(d.path).read_bytes()) for d in found.drafters],
            [(skipped.why, Path(skipped.what).read_bytes()) for skipped in found.skipped],
        )

    before = by_content(paths[0])
    assert list(map(len, before)) == [3, 6, 1]
    misleading = [
        "mmproj",
        "mtp-a.gguf",
        "Q2_K.bin",
        "é, à.gguf",
        "-m",
        "z",
        "0",
        ".x",
        "lora.gguf",
    ]
    random.Random(seed).shuffle(misleading)
    renamed = [path.rename(folder / name) for path, name in zip(paths, misleading, strict=True)]
    assert by_content(renamed[0]) == before


@pytest.mark.live
def test_what_llama_cpps_own_tools_write_is_recognised(real_server, spectune, tmp_path):
    def run(tool, *words):
        subprocess.run([real_server.with_name(tool), *words], check=True, capture_output=True)

    (folder := tmp_path / "mes modèles, été").mkdir()
    model = write_tiny_model(folder / "a", blocks=4, feed_forward=64)
    write_tiny_model(folder / "b", blocks=1, feed_forward=64)
    run("llama-quantize", model, folder / "c", "Q4_0", "1")
    run("llama-quantize", model, "whole", "Q8_0", "1")
    run("llama-gguf-split", "--split-max-tensors", "20", "--no-tensor-first-split", "whole", model)
    plan = spectune(model, "--server", real_server, "--dry-run", "--json").json
    assert [quant["name"] for quant in plan["quants"]] == ["F32", "Q8_0", "Q4_0"]
    assert {"type": DRAFT_MODEL, "path": str(folder / "b")} in plan["drafters"]
    assert not [skipped for skipped in plan["skipped"] if str(folder) in skipped["what"]]
