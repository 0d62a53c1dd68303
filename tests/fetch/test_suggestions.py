import json
from pathlib import Path

import pytest

from tests.rigs.files import write_headed, write_model, write_shards
from tests.rigs.hub import cache_file
from tuner.models.discovery import find_neighbours
from tuner.models.model import open_model

REPO, MIB = "example/Tiny-GGUF", 1 << 20
MODEL, HEAD, QUANT = "tiny-Q4_K_M.gguf", "MTP/mtp-tiny-Q8_0.gguf", "tiny-Q2_K.gguf"


@pytest.fixture(autouse=True)
def files(hub, fake):
    """A card with room for 744 MiB."""
    fake.set(devices="  CUDA0: Example (1000 MiB, 1000 MiB free)")
    hub.repositories[REPO] = {
        MODEL: write_headed(Path("made/m"), "no-mtp").read_bytes(),
        QUANT: write_headed(Path("made/q"), "no-mtp", half=True).read_bytes(),
        HEAD: write_headed(Path("made/h"), "head-only").read_bytes(),
        "tiny-Q8_0.gguf": 500 * MIB,
        "F16/tiny-F16-00001-of-00002.gguf": 5000 * MIB,
        "F16/tiny-F16-00002-of-00002.gguf": 5000 * MIB,
    }
    return hub.repositories[REPO]


def names(rows):
    return [row["name"] for row in rows]


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def test_heads_and_the_quants_that_fit_are_listed_with_sizes(hub, spectune, files):
    found = spectune("suggest", REPO, "--json").json
    assert found["room"] == {"devices": ["CUDA0"], "free_bytes": 744 * MIB}
    assert found["heads"] == [
        {"name": HEAD, "type": "draft-mtp", "size_bytes": len(files[HEAD]), "path": None}
    ]
    assert names(found["quants"]) == ["tiny-Q8_0.gguf", MODEL, QUANT]
    assert [(q["quant"], q["size_bytes"]) for q in found["too_large"]] == [("F16", 10000 * MIB)]
    text = spectune("suggest", REPO).out
    assert all(part in text for part in (HEAD, "500 MiB", "1 quant would not fit", "--download"))
    assert (hub.sent, found["notes"]) == ([], [])


def test_the_context_counts_against_the_room_before_anything_is_downloaded(spectune):
    found = spectune("suggest", REPO, "--ctx", 480_000, "--json").json
    assert names(found["quants"]) == [MODEL, QUANT]


def test_without_a_header_or_a_server_the_answer_says_what_it_left_out(hub, spectune, monkeypatch):
    hub.broken.add(MODEL)
    monkeypatch.setenv("PATH", "")
    found = spectune("suggest", REPO, "--json").json
    assert found["room"]["devices"] == []
    assert "weights alone" in found["notes"][0]
    assert "only RAM counts" in found["notes"][1]


@pytest.mark.parametrize("layout", ["cache", "lm studio", "older llama.cpp"])
def test_downloads_land_where_tuning_finds_them(hub, spectune, files, tmp_path, layout):
    if layout == "cache":
        model = cache_file(tmp_path / "elsewhere", REPO, MODEL, files[MODEL], "a" * 40)
    elif layout == "lm studio":
        model = put(tmp_path / ".lmstudio/models" / REPO / MODEL, files[MODEL])
    else:
        model = put(tmp_path / f"old/example_Tiny-GGUF_{MODEL}", files[MODEL])
        put(tmp_path / "old/manifest=example=Tiny-GGUF=latest.json", b"{}")
    words = ["suggest", model, "--download", "q2_k", "--download", Path(HEAD).name, "--json"]
    result = spectune(*words).json
    found = find_neighbours(open_model(model))
    assert result["downloaded"] == [found.quants[1].path, found.drafters[0].path]
    assert [quant["path"] for quant in result["quants"]] == [None, str(model), found.quants[1].path]
    assert spectune(*words).json["downloaded"] == result["downloaded"]
    assert hub.sent == [QUANT, HEAD]


def test_the_header_names_the_repository_and_a_misfit_is_pointed_out(spectune):
    keys = {"general.repo_url": f"https://huggingface.co/{REPO}"}
    result = spectune("suggest", write_model(Path("own/m.gguf"), keys=keys), "--download", HEAD)
    assert "it is for qwen35, not llama" in result.out
    assert sorted(path.name for path in Path("own").iterdir()) == ["m.gguf", Path(HEAD).name]


def test_ollamas_store_is_left_alone(hub, spectune, files):
    blob = put(Path("ollama/blobs/sha256-ab"), files[MODEL])
    manifest = json.dumps({"layers": [{"digest": "sha256:ab"}]}).encode()
    put(Path(f"ollama/manifests/hf.co/{REPO}/Q4_K_M"), manifest)
    assert f"--models-dir {hub.cache}" in spectune("suggest", blob, "--download", HEAD).out
    assert list(blob.parent.iterdir()) == [blob]


def test_a_projector_that_was_not_fetched_is_mentioned(spectune, files):
    files["mmproj-F16.gguf"] = 5
    assert "--download mmproj-F16.gguf" in spectune("suggest", REPO, "--download", "Q2_K").out


def test_a_split_quant_arrives_whole_or_not_at_all(hub, spectune, files, tmp_path):
    shards = write_shards(Path("made/tiny-Q5_0"))
    files |= {f"Q5_0/{shard.name}": shard.read_bytes() for shard in shards}
    model = put(tmp_path / ".lmstudio/models" / REPO / MODEL, files[MODEL])
    hub.broken.add(f"Q5_0/{shards[1].name}")
    assert spectune("suggest", model, "--download", "Q5_0").status == 1
    assert list(model.parent.glob("*.gguf")) == [model]
    hub.broken.clear()
    assert spectune("suggest", model, "--download", "Q5_0").status == 0
    assert (len(hub.sent), len(list(model.parent.iterdir()))) == (2, 3)
    assert open_model(model.with_name(shards[0].name)).later_shards


def test_a_file_of_the_users_is_never_overwritten(spectune, files, tmp_path):
    model = put(tmp_path / ".lmstudio/models" / REPO / MODEL, files[MODEL])
    own = put(model.with_name(QUANT), b"mine")
    result = spectune("suggest", model, "--download", "Q2_K")
    assert (result.status, own.read_bytes()) == (2, b"mine")
    assert "Move it away" in result.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["big.gguf"], "spectune suggest OWNER/REPO"),
        (["gone.gguf"], "does not exist"),
        ([f"{REPO}:Q9"], "has no Q9"),
        ([REPO, "--download", "Q2_K", "--download", "Q9"], "has no Q9"),
        ([REPO, "--ctx", "0"], "32768 or 32k"),
        ([REPO, "--server", "./nowhere"], "nowhere"),
    ],
)
def test_bad_input_exits_2_before_any_download(hub, spectune, words, message):
    result = spectune("suggest", *words)
    assert (result.status, result.out, hub.sent) == (2, "", [])
    assert message in result.err


def test_planning_for_a_local_file_makes_no_request(hub, spectune, files):
    model = cache_file(hub.cache, REPO, MODEL, files[MODEL])
    assert (spectune(model, "--dry-run").status, hub.requests) == (0, [])
