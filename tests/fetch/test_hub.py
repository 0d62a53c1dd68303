import hashlib
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from tests.rigs.files import write_headed, write_model
from tests.rigs.hub import COMMIT, cache_file
from tuner.core.errors import FetchError, InputError, SpectuneError
from tuner.demo import downloads as smollm2
from tuner.fetch.hub import is_hub_name, resolve_model
from tuner.fetch.remote import Remote
from tuner.fetch.repository import join_shards, sort_entries
from tuner.fetch.stores import repository_of
from tuner.fetch.suggestions import find_origin
from tuner.models.layouts import hub_cache_folder
from tuner.models.model import open_model

REPO = "example/Tiny-GGUF"
NAMES = [
    "README.md",
    "imatrix.gguf",
    "mtp-tiny-Q4_K_M.gguf",
    "tiny-BF16.gguf",
    "tiny-F16.gguf",
    "tiny-Q4_K_M.gguf",
    "tiny-UD-Q4_K_XL.gguf",
    "Q8_0/tiny-Q8_0-00001-of-00002.gguf",
    "Q8_0/tiny-Q8_0-00002-of-00002.gguf",
]


@pytest.fixture(autouse=True)
def published(hub):
    hub.repositories[REPO] = {name: name.encode() for name in NAMES}


def resolve(spec, file=None, **options):
    return resolve_model(spec, file, **{"say": print, **options})


def test_only_what_cannot_be_a_path_is_a_hub_name():
    Path("models/here").mkdir(parents=True)
    names = [REPO, f"{REPO}:UD-Q4_K_XL", "models/repo:Q8_0"]
    paths = ["m.gguf", "a/m.gguf", "models/here", "models/typo", "./a", "/a/b", "a/b/c", "~/a", ""]
    assert [text for text in names + paths if is_hub_name(text)] == names


@pytest.mark.parametrize(
    ("quant", "file", "name"),
    [
        ("", None, "tiny-Q4_K_M.gguf"),
        (":latest", None, "tiny-Q4_K_M.gguf"),
        (":f16", None, "tiny-F16.gguf"),
        (":Q4_K_XL", None, "tiny-UD-Q4_K_XL.gguf"),
        (":Q8_0", "tiny-BF16.gguf", "tiny-BF16.gguf"),
    ],
)
def test_only_the_named_file_is_downloaded(hub, quant, file, name):
    assert resolve(REPO + quant, file).path.read_text() == name
    assert hub.sent == [name]


def test_every_shard_is_downloaded_once_and_then_no_request_is_made(hub, capsys):
    lines = []
    model = resolve(f"{REPO}:Q8_0", say=lines.append)
    assert hub.sent == NAMES[-2:]
    assert model.path.name == "tiny-Q8_0-00001-of-00002.gguf"
    assert (lines[0].split()[:2], capsys.readouterr()) == (["Downloading", NAMES[-2]], ("", ""))
    hub.requests.clear()
    assert (resolve(f"{REPO}:Q8_0"), hub.requests) == (model, [])


def test_a_large_download_reports_its_progress(hub, monkeypatch):
    monkeypatch.setattr("tuner.fetch.remote._QUIET_BYTES", 1)
    monkeypatch.setattr("huggingface_hub.constants.DOWNLOAD_CHUNK_SIZE", 8)
    lines = []
    resolve(REPO, say=lines.append)
    assert lines[1:] == ["tiny-Q4_K_M.gguf: 50%"]


def test_a_missing_shard_is_fetched(hub):
    cache_file(hub.cache, REPO, NAMES[-2], NAMES[-2].encode())
    resolve(f"{REPO}:Q8_0")
    assert hub.sent == NAMES[-1:]


def test_the_projector_nearest_in_precision_comes_along_unless_declined(hub):
    hub.repositories[REPO] |= {"mmproj-F32.gguf": b"32", "mmproj-F16.gguf": b"16"}
    assert resolve(f"{REPO}:F16", with_projector=False).projector is None
    assert hub.sent == ["tiny-F16.gguf"]
    assert resolve(f"{REPO}:Q4_K_M").projector.read_text() == "16"
    assert resolve(REPO, say=None).projector.read_text() == "16"


@pytest.mark.parametrize(
    "place",
    [
        ".cache/llama.cpp/example_Tiny-GGUF_tiny-Q4_K_M.gguf",
        f".lmstudio/models/{REPO}/tiny-Q4_K_M.gguf",
    ],
)
def test_a_file_that_another_program_downloaded_is_used(hub, place, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda n, **_: Path.home() / ".cache" / n)
    (path := Path.home() / place).parent.mkdir(parents=True)
    path.touch()
    assert (resolve(REPO).path, hub.requests) == (path, [])


def test_the_current_snapshot_of_the_cache_that_the_command_names_is_used(hub, tmp_path):
    cache_file(tmp_path / "own", REPO, "tiny-Q4_K_M.gguf", b"old", "a" * 40)
    current = cache_file(tmp_path / "own", REPO, "tiny-Q4_K_M.gguf", b"new", "b" * 40)
    assert resolve(REPO, env={**os.environ, "LLAMA_CACHE": "own"}).path == current


def test_without_leave_to_download_the_network_is_not_touched(hub):
    with pytest.raises(InputError, match=f"spectune suggest {REPO} --download F16"):
        resolve(f"{REPO}:F16", say=None)
    assert not hub.requests


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (f"{REPO}:Q3_K", "has no Q3_K. Choose from Q8_0, BF16, F16, Q4_K_M, UD-Q4_K_XL, mtp-"),
        ("example/Typo", "neither a file here nor a repository"),
        ("example/Weights", "holds no GGUF file"),
        ("example", "Write OWNER/REPO"),
    ],
)
def test_a_name_that_leads_nowhere_is_bad_input(hub, spec, message):
    hub.repositories["example/Weights"] = {"model.safetensors": 5}
    with pytest.raises(InputError, match=message):
        resolve(spec)


def test_a_gated_repository_needs_the_token(hub, monkeypatch):
    hub.gated.add(REPO)
    with pytest.raises(InputError, match=r"gated.*HF_TOKEN"):
        resolve(REPO)
    monkeypatch.setenv("HF_TOKEN", "example")
    assert resolve(REPO).path.exists()


def test_a_failed_download_leaves_nothing_that_counts_as_the_model(hub):
    hub.broken.add(NAMES[-1])
    with pytest.raises(FetchError, match="Cannot download"):
        resolve(f"{REPO}:Q8_0")
    with pytest.raises(InputError, match="not downloaded yet"):
        resolve(f"{REPO}:Q8_0", say=None)


def test_a_file_larger_than_the_free_disk_is_not_begun(hub, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=3))
    with pytest.raises(FetchError, match="Make room"):
        resolve(REPO)
    assert not hub.sent


def test_a_whole_model_with_mtp_in_its_name_is_not_taken_for_a_head():
    models = {"x-MTP-BF16.gguf": 54_000, "x-MTP-IQ2_XXS.gguf": 9_000, "x-Q4_K_M.gguf": 17_000}
    heads = {"MTP/x-Q8_0-MTP.gguf": 900, "dflash-x.gguf": 3_000, "x-EAGLE3-F16.gguf": 1_000}
    contents = sort_entries(join_shards(models | heads))
    assert [entry.name for entry in contents.models] == list(models)
    assert list(contents.heads.values()) == ["draft-mtp", "draft-dflash", "draft-eagle3"]


@pytest.mark.parametrize("name", ["Assistant_8B-Q4_K_M.gguf", "x-MTP-headless-Q4_K_M.gguf"])
def test_a_model_that_is_only_named_like_a_head_is_downloaded(hub, name):
    hub.repositories[REPO] = {name: b"weights"}
    assert resolve(f"{REPO}:Q4_K_M").path.name == name


def test_a_head_that_was_downloaded_first_does_not_stand_in_for_the_model(hub):
    data = write_headed(Path("head.gguf"), "head-only").read_bytes()
    head = cache_file(hub.cache, REPO, "MTP/tiny-F16-MTP.gguf", data)
    assert (resolve(REPO, with_projector=False).path, find_origin(REPO).model) == (head, None)
    assert resolve(f"{REPO}:F16").path.name == "tiny-F16.gguf"


def test_the_hub_library_is_not_imported_until_a_download():
    code = "import sys, tuner.fetch.hub; sys.exit('huggingface_hub' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)


def test_the_token_of_a_login_goes_to_no_other_host(hub):
    Path(constants.HF_TOKEN_PATH).parent.mkdir(exist_ok=True)
    Path(constants.HF_TOKEN_PATH).write_text("saved")
    mirror = {"MODEL_ENDPOINT": os.environ["HF_ENDPOINT"]}
    for quant, env in (("F16", mirror), ("BF16", os.environ)):
        resolve(f"{REPO}:{quant}", env=env)
    assert hub.tokens == {None}
    resolve(f"{REPO}:Q4_K_M", env=mirror | {"HF_TOKEN": "given"})
    assert hub.tokens == {None, "Bearer given"}
    assert Remote(REPO, {"HF_ENDPOINT": "https://huggingface.co/"}, print)._access["token"] is None


def test_every_shard_comes_from_the_commit_that_was_listed(hub):
    first = resolve(f"{REPO}:Q8_0").path
    assert {path.split("/")[4] for path in hub.requests if "/resolve/" in path} == {COMMIT}
    assert (hub_cache_folder(first) / "refs" / "main").read_text() == COMMIT


def test_a_file_of_the_right_size_and_the_wrong_digest_is_not_kept(hub):
    hub.damaged.add("tiny-F16.gguf")
    with pytest.raises(FetchError, match="SHA-256"):
        resolve(f"{REPO}:F16")
    assert not [*hub.cache.glob("models*/blobs/*"), *hub.cache.glob("models*/snapshots/*/*")]
    hub.damaged.clear()
    assert resolve(f"{REPO}:F16").path.read_text() == "tiny-F16.gguf"


def test_the_demos_checkpoint_comes_from_a_mirror_that_lists_no_files(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(hub.cache))
    names = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    hub.repositories["HuggingFaceTB/SmolLM2-135M-Instruct"] = {
        name: name.encode() for name in names
    }
    given = []
    monkeypatch.setattr(
        smollm2, "convert_checkpoint", lambda folder, *_: given.extend(os.listdir(folder))
    )
    smollm2.convert_model("135M", Path("m.gguf"))
    assert sorted(given) == names


def test_a_download_goes_on_from_what_is_there_and_needs_room_for_the_rest(hub, monkeypatch):
    hub.repositories["a/b"] = {"m-Q8_0.gguf": (data := bytes(range(200)))}
    part = hub.cache / f"models--a--b/blobs/{hashlib.sha256(data).hexdigest()}.part"
    part.parent.mkdir(parents=True)
    part.write_bytes(data[:150])
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=60))
    remote = Remote("a/b", os.environ, print)
    assert remote.into_cache(remote.contents().models[0], hub.cache).read_bytes() == data
    assert (max(hub.starts), hub.sent) == (150, [])


@pytest.mark.parametrize(
    ("refusal", "words"),
    [
        ((429, {"RateLimit": '"api";r=0;t=45'}), "Try again in 45s"),
        ((401, {}), "refuses your token"),
    ],
)
def test_the_hubs_reason_for_a_refusal_is_named(hub, refusal, words):
    hub.refusal = refusal
    with pytest.raises(SpectuneError, match=words):
        Remote("a/b", {**os.environ, "HF_TOKEN": "stale"}, print).contents()


def test_a_link_leads_to_its_repository_though_the_bytes_lie_outside_it(hub):
    link = cache_file(hub.cache, "a/b", "m.gguf", b"")
    blob = link.resolve()
    blob.unlink()
    blob.symlink_to(write_model(hub.cache / "shared.gguf"))
    Path("mine.gguf").symlink_to(link)
    assert repository_of(open_model(Path("mine.gguf"))) == "a/b"
