"""What a report or a JSON export holds of a run whose command is full of private text."""

import json
import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

import tuner
from tests.rigs.exported import export, profile_with, report_of, write_reporter
from tests.rigs.files import echo_records, write_model, write_workload
from tuner.core.command import Route
from tuner.export.harmless import harmless_command
from tuner.export.sharing import for_sharing
from tuner.export.shell import shared_command

SHARED = (["report", "--to", "html"], ["report", "--to", "markdown"], ["export", "--to", "json"])


def test_nothing_private_is_shared_and_the_json_still_runs(
    fake, spectune, one_trial_space, monkeypatch, tmp_path
):
    monkeypatch.setenv("HOME", str(tmp_path))
    fake.set(seconds=0.02, gains={"ngram-simple": 10})
    write_model(Path("hush-neighbour.gguf"), architecture="other")
    Path("chats").mkdir()
    write_workload(Path("chats/hush-title.jsonl"), [*echo_records(8), {"prompt": "REFUSE"}])
    command = (
        "HTTPS_PROXY=http://me:hush-1@proxy PGPASSWORD=hush-2 GGML_CUDA_GRAPH_OPT=1 llama-server "
        """-m big.gguf -c 512 --host hush.lan --port 8123 --webui-config '{"apiKey":"hush-3"}' """
        "> hush.log"
    )
    profile = tuner.tune(
        from_command=command,
        pinned=["--connect-code", "hush-4"],
        workload="chats",
        space=one_trial_space,
    )
    tuner.retune(force=True)
    for words in SHARED:
        text = spectune(*words, profile.name).out
        assert not re.findall(rf".{{0,40}}(?:hush|{re.escape(str(tmp_path))}).{{0,40}}", text)
        assert all(word in text for word in ("~/big.gguf", "8123", "GGML_CUDA_GRAPH_OPT"))
    assert "5 more settings" in spectune(*SHARED[1]).out
    assert all(f"hush-{n}" in spectune("export", "--to", "sh").out for n in range(1, 5))

    Path("shared.json").write_text(spectune(*SHARED[2]).out)
    script = spectune("export", "shared.json", "--to", "sh")
    assert f"-m {fake.model}" in script.out
    assert "lacks 5 settings" in script.err
    assert "shared copy" in spectune("retune", "shared.json", "--force").err


@pytest.mark.parametrize(
    ("flags", "is_shown"),
    [
        ("-ngl all --no-mmap -fa on -ts 3,1 --spec-type ngram-mod,draft-mtp", True),
        (r"-ot 'blk\.[0-5]\.ffn_.*=CPU' --host 0.0.0.0 --api-key-file /keys", True),
        (
            """--chat-template-kwargs '{"enable_thinking": false, "reasoning_effort": "low"}'""",
            True,
        ),
        ("""--chat-template-kwargs '{"user": "Ann"}'""", False),
        ("--chat-template '{{ secret }}'", False),
        ("--override-kv general.name=str:mine", False),
        ("--rpc 10.0.0.2:50052", False),
        ("--api-prefix /secret-path", False),
        ("--flag-of-tomorrow 1234", False),
        ("--connect-code -looks-like-a-flag", False),
    ],
)
def test_only_flags_that_are_known_to_be_harmless_are_shown(flags, is_shown):
    shared = harmless_command(profile_with(f"/s {flags}").recommended)
    assert shared.argv == ["/s", *shlex.split(flags) * is_shown]


def test_a_variable_is_shown_only_with_numbers_paths_or_a_drivers_own_words():
    shown = {"ONEAPI_DEVICE_SELECTOR": "level_zero:0", "LD_LIBRARY_PATH": "/a:/b", "OMP_X": "8"}
    env = shown | {"GGML_RPC_AUTH": "hush", "GGML_URL": "https://me:hush@host", "OTHER": "1"}
    assert harmless_command(profile_with("/s", env=env).recommended).env == shown


def test_of_llama_swaps_filters_only_figures_and_switches_are_shown():
    def shared(values):
        command = profile_with("/s", route=Route(["desk"], {"setParams": values})).recommended
        return harmless_command(command).route

    assert shared({"top_k": 20}) == Route([], {"setParams": {"top_k": 20}})
    assert shared({"api_key": "hush"}) == Route()


def test_a_shared_command_runs_as_it_is_pasted(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    argv = [str(write_reporter("it's here/server")), "-m", f"{tmp_path}/a b.gguf", "-a", "x~/y"]
    env = {"LD_LIBRARY_PATH": f"{tmp_path}/l b:/usr{tmp_path}:{tmp_path}/lib"}
    line = shared_command(for_sharing(profile_with(argv, env=env)).recommended)
    assert line.count("~/") == 5
    arguments, seen = report_of(["sh", "-c", line], os.environ)
    assert (arguments, seen["LD_LIBRARY_PATH"]) == (argv[1:], env["LD_LIBRARY_PATH"])


@pytest.mark.parametrize("target", ["sh", "ps1", "llama-swap", "preset", "systemd", "ollama"])
def test_an_export_says_what_is_not_known_or_is_worse_in_a_full_context(target):
    sound = profile_with("/s -m /m")
    doubtful = export(replace(sound, proof=None, is_slower_at_depth=True), target)
    for words in ("not tested with a full", "it is slower"):
        assert words in doubtful.text
        assert words in " ".join(doubtful.notes)
        assert words not in export(sound, target).text


def test_a_saved_profile_quotes_no_error_of_the_server(fake, spectune, one_trial_space):
    write_workload(fake.workload, [*echo_records(2), *({"prompt": f"REFUSE {n}"} for n in "ab")])
    result = spectune("big.gguf", "--workload", "work.jsonl", "--space", one_trial_space, "--json")
    (saved,) = Path("state/profiles").glob("*/1.json")
    assert json.loads(saved.read_text()) == result.json
    assert ("HTTP 400" in result.out, "bad sampler" in result.out) == (True, False)
    assert "bad sampler" in " ".join(result.err.split())
