"""What each released format left in the state folder opens, resumes and retunes."""

import json
import subprocess
from dataclasses import asdict
from pathlib import Path

import optuna
import pytest

import tuner
from tests.rigs.frozen import ARCHIVES, INPUTS, SERVICE, thawed
from tuner.core.profile import FORMAT
from tuner.store.exports import exports_of
from tuner.store.studies import dashboard_url


@pytest.fixture(params=range(1, FORMAT + 1), autouse=True)
def home(request, monkeypatch):
    with thawed(request.param, monkeypatch) as folder:
        yield folder


def is_within(stored, loaded):
    """Whether all that was stored is there, unchanged. Later releases may add fields."""
    if isinstance(stored, dict):
        return all(key in loaded and is_within(stored[key], loaded[key]) for key in stored)
    if isinstance(stored, list):
        return len(stored) == len(loaded) and all(map(is_within, stored, loaded))
    return stored == loaded


def upgrade():
    help_text = Path("bin/help.txt").read_text()
    Path("bin/help.txt").write_text(f"{help_text}--new-flag{'':30}sets something\n")


def test_everything_opens_whole(spectune):
    assert (ARCHIVES / f"state-{FORMAT}.tar.gz").exists()
    files = [*Path("state/profiles").glob("*/*.json"), Path("coder.json")]
    assert len(files) == 7
    for path in files:
        profile = tuner.load_profile(path)
        assert is_within(json.loads(path.read_text()), asdict(profile))
        for words in (["show"], ["report"], ["export", "--to", "json"], ["export", "--to", "sh"]):
            assert spectune(*words, path).status == 0
        assert optuna.load_study(study_name=profile.study, storage=dashboard_url(profile)).trials
    assert all(name in spectune("list").out for name in ("coder", "big-work", "plain"))
    followers = [path.name for path, _ in exports_of("coder")]
    assert followers == ["coder.json", "coder.service", "coder.sh", "swap.yaml"]
    assert spectune("retune", "coder", "--check").status == 0
    assert spectune("report", "coder", "--output", "report.html").status == 0
    assert "retune coder" in spectune("schedule", "coder", "--show").out
    assert spectune("schedule", "coder", "--remove").status == 0
    assert Path("crontab").read_text() == ""


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("coder", ["--from", f"{SERVICE} --api-key example"]),
        ("plain", ["big.gguf", "--ctx", "4096"]),
    ],
)
def test_an_unfinished_run_resumes_in_its_study(spectune, monkeypatch, name, words):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")  # which that release did not record
    stopped = tuner.load_profile(max(Path("state/profiles", name).glob("*.json")))
    result = spectune(*words, *INPUTS, "--name", name, "--json")
    assert stopped.interrupted
    assert "Resuming an interrupted run, with its 2 finished trials" in " ".join(
        result.json["notes"]
    )
    assert (result.json["study"], result.json["interrupted"]) == (stopped.study, False)
    assert not list(Path("state/unfinished").glob(f"{name}-*"))


def test_the_timers_retune_starts_from_the_finished_answer_and_refreshes_its_files(
    spectune, monkeypatch
):
    monkeypatch.setattr("tuner.run.retuning.crowding.why_busy", lambda cards: None)
    upgrade()
    Path("work.jsonl").unlink()
    timer = Path("state/schedule/coder.sh")
    words = subprocess.check_output(
        ["sh", "-c", timer.read_text().replace("exec /usr/bin/python3", "printf '%s\\n'")],
        text=True,
    ).splitlines()
    assert words[:3] == ["-P", "-m", "tuner"]
    assert spectune(*words[3:]).status == 0

    new = tuner.load_profile("coder")
    assert new.baseline.argv == tuner.load_profile("state/profiles/coder/2.json").recommended.argv
    assert "llama.cpp changed" in new.provenance.retune.changes[0]
    assert tuner.load_profile("coder.json").created == new.created
    for file in ("coder.sh", "coder.service"):
        for word in ("--port 8123", "-c 16384", "ngram-simple", "LLAMA_API_KEY"):
            assert word in Path(file).read_text()
    assert timer.stat().st_mode & 0o777 == 0o600


def test_a_script_keeps_its_command_though_a_plain_tune_took_its_profiles_name(spectune):
    before = Path("serve.sh").read_text()
    upgrade()
    result = spectune("retune", "big-work", "--json")
    assert (result.status, result.json["scenario"]["context_tokens"]) == (0, 4096)
    assert Path("serve.sh").read_text() == before


def test_the_same_plain_command_keeps_its_name_and_so_its_timer(spectune, monkeypatch):
    monkeypatch.setenv("LLAMA_API_KEY", "example")
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    plan = spectune("big.gguf", *INPUTS, "--dry-run", "--json").json
    assert (plan["name"], plan["scenario"]["context_tokens"]) == ("big-work", 32768)


def test_a_retune_records_the_library_path_that_the_profile_left_to_the_shell(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/cuda")
    new = tuner.retune("coder", force=True)
    assert new.recommended.env == {"LD_LIBRARY_PATH": "/cuda"}
    assert any("LD_LIBRARY_PATH" in note for note in new.notes)


def test_a_loss_at_depth_that_was_only_a_note_reaches_exports_and_reports(spectune):
    document = json.loads(Path("state/profiles/coder/1.json").read_text())
    loss = "With 9 tokens in the context, it is slower than the baseline: 1.0 tokens/s against 2.0."
    Path("noted.json").write_text(json.dumps(document | {"notes": [loss, "Left out: `hush`."]}))
    assert "it is slower" in spectune("export", "noted.json", "--to", "sh").out
    page = spectune("report", "noted.json").out
    assert (loss in page, "hush" in page) == (True, False)
