from pathlib import Path

import pytest

from tests.rigs.files import WORDS, write_model
from tuner.models.discovery import find_neighbours
from tuner.models.model import open_model

BOS = {"tokenizer.ggml.add_bos_token": True, "tokenizer.ggml.bos_token_id": 1}


@pytest.fixture
def target(tmp_path):
    return open_model(write_model(tmp_path / "target.gguf", keys=BOS))


def names(paths):
    return [Path(each.path).name for each in paths]


def test_smaller_compatible_models_are_drafts_smallest_first(target):
    write_model(Path("a.gguf"), blocks=range(2), keys=BOS)
    write_model(Path("b.GGUF"), blocks=range(1), tokens=["<other>", *WORDS[1:-100]], keys=BOS)
    assert names(find_neighbours(target).drafters) == ["b.GGUF", "a.gguf"]


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"blocks": range(6)}, "not smaller"),
        ({"tokens": WORDS[:100]}, "100 tokens"),
        ({"tokens": [*WORDS[:9], "x", *WORDS[10:]]}, "token 9 differs"),
        ({"keys": {"tokenizer.ggml.model": "llama"}}, "different types"),
        ({"keys": {"tokenizer.ggml.add_bos_token": False}}, "BOS"),
        ({"keys": BOS | {"tokenizer.ggml.bos_token_id": 2}}, "BOS"),
        ({"architecture": "clip"}, "projector"),
        ({"architecture": "eagle3"}, "draft head"),
        ({"blocks": [4]}, "draft head"),
        ({"keys": {"general.type": "adapter"}}, "adapter"),
        ({"keys": {"llama.pooling_type": 1}}, "embedding"),
    ],
)
def test_a_file_that_cannot_draft_is_skipped_with_the_reason(target, options, why):
    write_model(Path("other.gguf"), **{"blocks": range(2), **options})
    found = find_neighbours(target)
    assert not found.drafters
    assert why in found.skipped[0].why


def test_broken_neighbours_do_not_stop_the_search(target):
    Path("junk.gguf").write_text("<html>")
    half = write_model(Path("half.gguf"), blocks=range(2))
    half.write_bytes(half.read_bytes()[:-100])
    Path("dangling.gguf").symlink_to("nowhere")
    assert [skipped.why for skipped in find_neighbours(target).skipped] == [
        "it is shorter than its header says; download it again",
        "it is not a GGUF file",
    ]


def test_a_smaller_quant_of_the_target_is_a_quant_and_not_a_draft(target):
    write_model(Path("quant.gguf"), half=True, keys=BOS)
    Path("link.gguf").symlink_to(target.path)
    found = find_neighbours(target)
    assert names(found.quants) == ["target.gguf", "quant.gguf"]
    assert not found.drafters


def test_the_users_own_draft_comes_first_wherever_it_lies(target, tmp_path):
    write_model(Path("beside.gguf"), blocks=range(1))
    (tmp_path / "far").mkdir()
    named = write_model(tmp_path / "far" / "named.gguf", blocks=range(3))
    assert names(find_neighbours(target, named).drafters) == ["named.gguf", "beside.gguf"]


def test_a_split_model_is_sized_by_all_its_shards(tmp_path):
    first = write_model(tmp_path / "m-00001-of-00002.gguf", blocks=[0], keys={"split.no": 0})
    write_model(Path("m-00002-of-00002.gguf"), blocks=[1, 2, 3], keys={"split.no": 1})
    write_model(Path("small.gguf"), blocks=range(2))
    found = find_neighbours(open_model(first))
    assert (names(found.drafters), found.skipped) == (["small.gguf"], [])
