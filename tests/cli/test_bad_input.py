from pathlib import Path

import pytest

from tests.rigs.files import write_model, write_workload


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "No model was given"),
        (["missing.gguf"], "missing.gguf does not exist"),
        (["bin"], "is a folder"),
        (["work.jsonl"], "is not a GGUF file"),
        (["projector.gguf"], "is a multimodal projector"),
        (["big.gguf", "--workload", "cod"], "or one of code, chat, prose"),
        (["big.gguf", "--workload", "empty"], "is empty"),
        (["big.gguf", "--server", "nowhere"], "nowhere is not on PATH. Point --server"),
        (["big.gguf", "--server", "./work.jsonl"], "is not executable"),
        (["big.gguf", "--server", "true"], "does not list llama-server's flags"),
        (["big.gguf", "--budgte", "5m"], "--budget"),
        (["big.gguf", "-ngl", "9"], "go after `--`"),
        (["big.gguf", "--budget", "5"], "with its unit"),
        (["big.gguf", "--ctx", "lots"], "--ctx"),
        (["big.gguf", "--concurrency", "0"], "1 or more"),
        (["big.gguf", "--max-vram", "lots"], "not a size"),
        (["big.gguf", "--", "--list-devices"], "does not serve"),
        (["big.gguf", "--workload", "work.jsonl", "--concurrency", "13"], "only 12 distinct"),
        (["show", "nothing"], "No profile or file"),
        (["big.gguf", "--seed", "-1"], "--seed"),
        (["big.gguf", "--name", "../x"], "cannot name a profile"),
        (["big.gguf", "--space", "none.toml"], "does not exist"),
        (["big.gguf", "--space", "kind.toml"], "names the drafter 'ngram'"),
        (["big.gguf", "--space", "setting.toml"], "sets `p_min` for ngram-mod"),
        (["big.gguf", "--", "--nope"], "--nope after `--` is not a flag"),
        (["big.gguf", "--ctx", "512", "--", "-c", "256"], "Drop one"),
        (["--from", "llama-server -m big.gguf -md gone.gguf"], "gone.gguf does not exist"),
        (["--from", "@gone.txt"], "Cannot read the command file"),
        (["demo", "--budget", "soon"], "not a length of time"),
    ],
)
def test_bad_input_exits_2_with_one_message_before_any_launch(fake, spectune, words, message):
    write_model(Path("projector.gguf"), architecture="clip")
    Path("empty").touch()
    Path("kind.toml").write_text("[drafters.ngram]\n")
    Path("setting.toml").write_text("[drafters.ngram-mod]\np_min = 0.5\n")
    result = spectune(*words)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err
    assert not fake.journal("argv")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--", "-ctk", "q9"], "Unsupported cache type"),
        (["--storage", "nonsense"], "--storage cannot be opened"),
        (["--ctx", "8"], "do not fit the context of 8"),
    ],
)
def test_bad_input_that_only_shows_later_still_exits_2(fake, spectune, words, message):
    result = spectune(fake.model, "--workload", fake.workload, *words)
    assert (result.status, result.out) == (2, "")
    assert message in result.err.splitlines()[-1]
    assert not fake.journal("body")


def test_when_nothing_loads_the_servers_first_specific_error_is_quoted(fake, spectune):
    fake.set(faults={"-m": "no-load"})
    result = spectune(fake.model, "--json")
    assert (result.status, result.out) == (1, "")
    assert "It says: llama_model_load: error loading model: missing" in result.err
    assert "Upgrade llama.cpp" in result.err
    assert len(fake.journal("argv")) == 1


def test_when_every_request_is_refused_the_refusal_is_quoted(fake, spectune):
    workload = write_workload(Path("w.jsonl"), [{"prompt": "REFUSE"}])
    result = spectune(fake.model, "--workload", workload)
    assert result.status == 1
    assert "line 1: HTTP 400: bad sampler" in result.err
