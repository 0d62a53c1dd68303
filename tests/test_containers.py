"""Tunes in a real container, whose llama-server is the fake one."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rigs import fake_server
from tests.rigs.exported import export, profile_with
from tests.rigs.podman import IMAGE, borrowed, import_image, needs_podman, podman, set_up
from tests.rigs.processes import eventually
from tuner.llama.container import Container

GAINS = """FAKE_GAINS={"ngram-simple": 3}"""


@pytest.fixture
def run_words(fake, tmp_path, tmp_path_factory, monkeypatch):
    set_up(tmp_path_factory.mktemp("pod"), monkeypatch)
    import_image(f"{os.path.realpath(sys.executable)} -IS {fake_server.__file__}")
    mounts = [*borrowed(Path(fake_server.__file__).parent), f"{tmp_path}:/models"]
    yield [
        "podman",
        "run",
        "-e",
        "FAKE_JOURNAL=/models/journal",
        *(w for m in mounts for w in ("-v", m)),
    ]
    podman("rm", "--all", "--force", "--time", "0")


def containers():
    return json.loads(podman("ps", "--all", "--format", "json"))


@needs_podman
def test_a_tune_runs_in_the_image_and_answers_in_the_same_form(
    run_words, fake, spectune, one_trial_space
):
    podman("create", "--name", "mine", IMAGE)
    own = [*run_words, "-d", "--name", "mine", "--network", "host"]
    command = [
        *own,
        "-e",
        "LLAMA_ARG_CTX_SIZE=1024",
        "-e",
        GAINS,
        IMAGE,
        "-m",
        "/models/big.gguf",
        "-np",
        "1",
    ]
    flags = ["--workload", fake.workload, "--space", one_trial_space, "--json"]
    answer = spectune("--from", shlex.join(command), *flags).json
    argv = answer["recommended"]["argv"]
    assert (answer["verdict"], argv[:2], "--spec-type" in argv) == (
        "faster",
        ["podman", "run"],
        True,
    )
    assert argv[argv.index(IMAGE) :][:5] == [IMAGE, "-c", "1024", "-m", "/models/big.gguf"]
    assert all(trial["ram_bytes"] for trial in answer["trials"])
    assert {each["argv"][-3] for each in fake.journal("argv") if "--port" in each["argv"]} == {
        "127.0.0.1"
    }
    assert [each["Names"] for each in containers()] == [["mine"]]
    assert spectune("retune", "--check").status == 0
    import_image(f"{os.path.realpath(sys.executable)} -I -S {fake_server.__file__}")
    assert "llama.cpp changed" in spectune("retune", "--check").out


@needs_podman
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_no_container_is_left_however_spectune_ends(run_words, fake, ending):
    command = [
        *run_words,
        "--network",
        "host",
        "-e",
        "FAKE_SECONDS=60",
        IMAGE,
        "-m",
        "/models/big.gguf",
    ]
    argv = [
        sys.executable,
        "-m",
        "tuner",
        "--from",
        shlex.join(command),
        "--workload",
        fake.workload,
    ]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as tuner:
        eventually(lambda: any("--port" in each["argv"] for each in fake.journal("argv")))
        assert containers()
        tuner.send_signal(ending)
    eventually(lambda: not containers(), 20)


def test_a_trial_is_published_on_loopback_alone_and_not_as_the_users_container():
    from tuner.llama.engine import _trial_argv

    typed = "docker run -dit -p8080:80 --name=llm --restart always -l a=b --net lan --gpus all x"
    argv = _trial_argv(Container.in_argv(typed.split()), ["--host", "127.0.0.1", "--port", "9"])
    assert " ".join(argv) == (
        "docker run --gpus all --rm --pull never --no-healthcheck -p 127.0.0.1:9:9 x "
        "--host 0.0.0.0 --port 9"
    )


def test_a_file_that_no_mount_holds_gets_one(tmp_path):
    for folder in ("in", "out"):
        Path(folder).mkdir()
        Path(folder, "m.gguf").touch()
    Path("in/link.gguf").symlink_to("../out/m.gguf")
    container = Container(("docker",), (("-v", f"{tmp_path}/in:/m"),), "x")
    own, other, link = (f"{tmp_path}/{name}.gguf" for name in ("in/m", "out/m", "in/link"))
    assert container.argv(["-m", own, "-md", other, "-mm", link])[4:] == [
        *("-v", f"{other}:/spectune/m.gguf:ro", "-v", f"{link}:/spectune/link.gguf:ro", "x"),
        *("-m", "/m/m.gguf", "-md", "/spectune/m.gguf", "-mm", "/spectune/link.gguf"),
    ]


def test_exports_start_a_container_in_the_foreground_and_share_none_of_its_secrets():
    typed = "docker run -d -p 8123:80 -e PROXY=a:hidden@b --gpus all corp.hidden.net/x -m /m/a.gguf"
    profile = profile_with(typed, server_index=9)
    assert "hidden" not in export(profile, "json").text
    assert " -d " not in export(profile, "systemd").text
    swap = export(profile, "llama-swap").text
    for words in ("-p 127.0.0.1:${PORT}:${PORT}", "docker stop tuned", "--listen 0.0.0.0:8123"):
        assert words in swap
