"""Files with entries, units and running servers, as `--from` reads them."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.rigs.files import write_model
from tests.rigs.processes import eventually, needs_posix
from tuner import InputError
from tuner.command import running
from tuner.command.pasted import read_command_file, split_command
from tuner.hardware.ports import free_port


@pytest.fixture
def baseline(fake, spectune):
    def read(name, text, *words):
        Path(name).write_text(text)
        result = spectune(*words, "--from", f"@{name}", "--dry-run", "--json")
        assert result.status == 0, result.err
        return " ".join(result.json["baseline"]["argv"][1:]), result.json

    return read


SAME_FILE = {
    "swap.yaml": """\
macros:
  serve: >
    llama-server --port ${PORT}
models:
  slow: {cmd: "llama-server -m big.gguf -c 2048"}
  quick:
    aliases: [fast]
    cmd: |
      # see ${serve} above
      ${serve} -m big.gguf -c 1024
""",
    "p.ini": "[*]\nkeep-warm-models = true\n"
    "[slow]\nm = big.gguf\nc = 2048\n[quick]\nm = big.gguf\nc = 1024",
}


@pytest.mark.parametrize("name", SAME_FILE)
def test_an_entry_is_chosen_by_its_name(name, baseline, spectune):
    flags, plan = baseline(name, SAME_FILE[name], "quick")
    assert (flags, plan["name"]) == (f"-m {os.path.abspath('big.gguf')} -c 1024", "quick-mix")
    assert "spectune slow --from" in spectune("big.gguf", "--from", f"@{name}", "--dry-run").err
    assert "It has slow, quick" in spectune("quack", "--from", f"@{name}", "--dry-run").err


def test_a_key_of_presets_is_passed_over_and_a_typo_is_placed(baseline, spectune):
    assert (
        "`keep-warm-models` in [*]" in baseline("p.ini", SAME_FILE["p.ini"], "quick")[1]["notes"][0]
    )
    Path("p.ini").write_text("[*]\nctx-sise = 1\n[a]\nm = big.gguf")
    assert "--ctx-sise in [*] of" in spectune("--from", "@p.ini", "--dry-run").err


def test_an_entry_that_cannot_be_read_gives_its_own_reason():
    text = (
        "models:\n  a:\n    cmd: bash -c 'x && llama-server -m a.gguf'\n  b:\n    cmd: llama-server"
    )
    with pytest.raises(InputError, match=r"line 3: .*`bash -c`.*--from running"):
        split_command(text, "a.gguf")


@pytest.mark.parametrize("line", ["source x.env", "T=$(nproc)", "git pull", "for x in 1; do"])
def test_a_script_that_cannot_be_read_is_told_its_line_and_the_way_out(line):
    with pytest.raises(InputError, match=r"line 3: .*`--from running`"):
        split_command(f"#!/bin/sh\nT=1\n{line}\nllama-server -m m -t $T\n")


@needs_posix
def test_a_unit_is_read_with_its_folder_variables_and_drop_ins(tmp_path, monkeypatch):
    monkeypatch.setenv("GGML_OURS", "1")
    Path("vars").write_text("# mine\nMORE=\"-np 2 --alias 'a b'\"\nGGML_X=file\n")
    Path("llm@9.service.d").mkdir()
    Path("llm@9.service.d/o.conf").write_text("[Service]\nEnvironment=CTX=512\nCPUAffinity=0 1\n")
    Path("llm@9.service").write_text(f"""\
[Service]
WorkingDirectory=/srv/llm
Environment="GGML_X=a b" CTX=1 LLAMA_API_KEY=secret
EnvironmentFile={tmp_path}/vars
EnvironmentFile=-/absent
MemoryMax=9G
ExecStart=/old
ExecStart=
ExecStart=-/opt/llama-server -m m.gguf \\
# -ngl 1
  -c ${{CTX}} $MORE --port 808%i --grammar "a\\x41 $$ %% \\"q\\""
""")
    command = read_command_file(Path("llm@9.service"))
    assert command.words == (
        *("-m", "m.gguf", "-c", "512", "-np", "2", "--alias", "a b", "--port", "8089"),
        *("--grammar", 'aA $ % "q"'),
    )
    assert (command.program, command.wrapper) == ("/opt/llama-server", ("taskset", "-c", "0,1"))
    assert (command.locate("m.gguf"), command.variables["GGML_X"]) == ("/srv/llm/m.gguf", "file")
    assert ("GGML_OURS" in command.unset, "MemoryMax" in command.notes[0]) == (True, True)


COMPOSE = """\
x-gpu: &gpu
  deploy: {resources: {reservations: {devices: [{driver: nvidia, device_ids: ["0", "1"]}]}}}
services:
  ui: {image: some/ui, ports: ["3000:8080"]}
  llm:
    <<: *gpu
    image: lab/llama:${TAG:-server}
    ports: [8123:8080]
    volumes: [".:/weights:ro"]
    ulimits: {memlock: -1}
    blkio_config: {weight: 10}
    environment: {LLAMA_ARG_CTX_SIZE: "${CTX}", LLAMA_API_KEY: "${UNSET}", GGML_X: 1}
    command: >
      -m /weights/big.gguf --alias 'a $$b'
"""


def test_a_compose_service_is_the_container_that_it_describes(baseline, tmp_path, monkeypatch):
    monkeypatch.setattr("tuner.llama.engine._LISTING_ENGINES", ("absent-engine",))
    Path(".env").write_text("CTX=1024\n")
    flags, plan = baseline("compose.yml", COMPOSE)
    assert flags == (
        f'run -p 8123:8080 -v {tmp_path}:/weights:ro --ulimit memlock=-1:-1 --gpus "device=0,1" '
        "-e GGML_X=1 -e LLAMA_API_KEY lab/llama:server -c 1024 -m /weights/big.gguf --alias a $b"
    )
    assert plan["baseline"]["config"]["model"] == str(tmp_path / "big.gguf")
    notes = " ".join(plan["notes"])
    assert ("`blkio_config`" in notes, "a tune would not start" in notes) == (True, True)


def test_a_container_is_never_measured_with_a_local_build(fake, spectune):
    result = spectune("--from", "/absent/docker run -m 9g -v .:/m image -m /m/big.gguf")
    assert (result.status, "is not installed" in result.err) == (2, True)
    assert not fake.journal("argv")


@pytest.fixture
def start(fake, monkeypatch):
    """Starts a server as a user's script would. Those of other tests are not seen."""
    started, everyone = [], running.other_servers
    monkeypatch.setattr(
        running, "other_servers", lambda: everyone().keys() & {each.pid for each in started}
    )

    def run(*flags, **variables):
        Path("home").mkdir(exist_ok=True)
        write_model(Path("home/own.gguf"))
        argv = [
            fake.server,
            "-m",
            "own.gguf",
            "--host",
            "127.0.0.1",
            "--port",
            str(port := free_port()),
            *flags,
        ]
        env = os.environ | variables
        started.append(subprocess.Popen(argv, cwd="home", env=env, start_new_session=True))
        eventually(lambda: len(fake.journal("argv")) == len(started))
        return port

    yield run
    for each in started:
        assert each.poll() is None
        os.killpg(each.pid, 9)
        each.wait()


def test_a_running_server_gives_its_flags_folder_and_variables(start, spectune, monkeypatch):
    assert "no llama-server running" in spectune("--from", "running", "--dry-run").err
    start(LLAMA_ARG_CTX_SIZE="1024", GGML_X="1", LLAMA_API_KEY="secret", PRIVATE="mine")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    result = spectune("--from", "running", "--dry-run", "--json")
    command = result.json["baseline"]
    assert command["argv"][1:5] == ["-c", "1024", "-m", os.path.abspath("home/own.gguf")]
    assert (command["env"], command["requires"]) == ({"GGML_X": "1"}, ["LLAMA_API_KEY"])
    assert ("CUDA_VISIBLE_DEVICES" in command["unset"], 'secret"' in result.out) == (True, False)


def test_several_servers_are_listed_and_one_is_chosen_by_its_port(start, spectune):
    ports = start("-c", "512"), start("-c", "1024")
    refusal = spectune("--from", "running", "--dry-run").err
    assert all(f"running:{port}" in refusal for port in ports)
    plan = spectune("--from", f"running:{ports[1]}", "--dry-run", "--json").json
    assert plan["scenario"]["context_tokens"] == 1024


def test_a_shared_file_of_variables_gives_only_those_that_matter(baseline, monkeypatch):
    monkeypatch.setattr("tuner.llama.engine._LISTING_ENGINES", ("absent-engine",))
    Path("all.env").write_text("DATABASE_URL=postgres://me:hush@db/x\nGGML_X=1\n")
    flags, plan = baseline(
        "compose.yml",
        "services:\n  llm:\n    image: x\n    env_file: all.env\n    volumes: ['.:/w']\n"
        "    ports: ['${UNSET}:8080']\n    privileged: True\n    command: -m /w/big.gguf\n"
        "    environment: {CUDA_VISIBLE_DEVICES: '', TZ: '${UNSET}'}\n",
    )
    assert "--privileged" in flags
    assert "-e GGML_X=1 -e CUDA_VISIBLE_DEVICES= x" in flags
    assert "hush" not in str(plan)
    assert "left out: DATABASE_URL" in " ".join(plan["notes"])


def test_flags_that_a_folded_comment_would_hide_are_not_dropped_in_silence(fake, spectune):
    lines = ["cmd: >-", "llama-server -m big.gguf", "# --mlock", "-ngl 9"]
    Path("s.yaml").write_text("models:\n  a:\n    " + "\n      ".join(lines))
    result = spectune("--from", "@s.yaml", "--dry-run")
    assert (result.status, "whole comment lines" in result.err) == (2, True)
