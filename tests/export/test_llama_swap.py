import os
import re
import shlex
from dataclasses import replace

import pytest
import yaml

from tests.rigs.exported import AWKWARD_WORDS, export, profile_with, report_of, write_reporter
from tuner import InputError
from tuner.core.command import Route


def model_of(profile):
    (model,) = yaml.safe_load(export(profile, "llama-swap").text)["models"].values()
    return model


def launch(model, **ambient):
    """As llama-swap does: replace macros, drop comments, and split with no shell."""
    assert re.findall(r"\$\{[\w.-]+\}", model["cmd"]) == ["${PORT}"]
    lines = model["cmd"].replace("${PORT}", "5800").splitlines()
    assert not any(line.strip().startswith("#") or line.endswith("\\") for line in lines)
    return report_of(shlex.split(" ".join(lines)), {**os.environ, **ambient})


def test_any_word_stays_text_and_the_port_is_llama_swaps():
    words = ["-m", *AWKWARD_WORDS, "${PORT}", "${env.HOME}"]
    argv = [write_reporter(), *words, "--host", "192.0.2.1", "--port", "8123"]
    profile = profile_with(argv, unset=["STALE"], env={"A": 'x: "y" #'})
    arguments, env = launch(model_of(profile), STALE="1")
    assert (arguments, "STALE" in env) == (["--port", "5800", *words], False)
    assert model_of(profile)["env"] == ['A=x: "y" #']


@pytest.mark.parametrize(
    ("flags", "start"),
    [
        ("", "127.0.0.1:8080"),
        ("--host 127.0.0.1 --port 8123", "127.0.0.1:8123"),
        ("--host ::1", "'[::1]:8080'"),
        ("--host /run/llama.sock", "127.0.0.1:8080"),
        (
            "--host 192.0.2.1 --ssl-key-file /k --ssl-cert-file /c",
            "192.0.2.1:8080 --tls-cert-file /c --tls-key-file /k",
        ),
    ],
)
def test_llama_swap_is_to_listen_where_the_server_did(flags, start):
    document = export(profile_with(f"/s -m /m {flags}"), "llama-swap")
    assert f"#   llama-swap --config FILE --listen {start}\n" in document.text
    assert f"--listen {start}`" in document.notes[0]


def test_beyond_loopback_llama_swaps_own_pages_ask_for_the_key():
    profile = profile_with("/s --host 0.0.0.0", requires=["LLAMA_API_KEY"])
    assert yaml.safe_load(export(profile, "llama-swap").text)["apiKeys"] == ["${env.LLAMA_API_KEY}"]


def test_the_names_and_filters_that_were_measured_return():
    route = Route(["desk"], {"stripParams": "top_k", "setParams": {"stop": ["no", ": #"]}})
    profile = profile_with("/s", route=route)
    assert (model_of(profile)["aliases"], model_of(profile)["filters"]) == (["desk"], route.filters)
    assert "filters" in export(profile, "sh").notes[0]


def test_the_model_will_not_start_with_a_missing_or_empty_key():
    model = model_of(profile_with([write_reporter()], requires=["LLAMA_API_KEY"]))
    assert model["env"] == ["LLAMA_API_KEY=${env.LLAMA_API_KEY}"]
    assert launch(model, LLAMA_API_KEY="") is None
    assert launch(model, LLAMA_API_KEY="k") is not None


def test_clients_keep_the_names_that_they_asked_for_and_a_name_stays_a_string():
    text = export(profile_with("/s -a desk,1.5,no", name="1.5"), "llama-swap").text
    assert yaml.safe_load(text)["models"]["1.5"]["aliases"] == ["desk", "no"]


def test_a_windows_command_is_quoted_by_windows_rules():
    argv = [r"D:\AI Tools\llama-server.exe", "--path", "D:\\www\\", "--kwargs", '{"a":1}']
    assert model_of(profile_with(argv))["cmd"].splitlines() == [
        r'"D:\AI Tools\llama-server.exe"',
        "--port ${PORT}",
        r'--path D:\www\\""',
        r"--kwargs {\"a\":1}",
    ]


@pytest.mark.parametrize(
    ("profile", "why"),
    [
        (profile_with(["/s", "-m", "a\n# b"]), "line break"),
        (profile_with(["/s"], env={"A": "${env.SECRET}"}), "macro"),
        (profile_with([r"C:\s.exe", "-m", "${PID}"]), "macro"),
    ],
)
def test_what_llama_swap_would_act_on_is_refused(profile, why):
    with pytest.raises(InputError, match=why):
        export(profile, "llama-swap")


def test_llama_swaps_own_limits_are_raised_where_they_would_bind():
    profile = profile_with("/s -m /m.gguf -np 16")
    assert "Limit" not in export(profile, "llama-swap").text
    busy = replace(profile, scenario=replace(profile.scenario, slots=16), load_seconds=100)
    document = yaml.safe_load(export(busy, "llama-swap").text)
    assert (document["healthCheckTimeout"], document["models"]["tuned"]["concurrencyLimit"]) == (
        300,
        16,
    )
