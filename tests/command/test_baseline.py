"""Whole commands in the shapes that people have, against servers that only print their help."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from tests.rigs.fake_server import help_text
from tests.rigs.files import write_model
from tests.rigs.hub import cache_file
from tests.rigs.processes import needs_posix
from tuner import InputError
from tuner.command.baseline import read_command
from tuner.command.reading import stated_scenario
from tuner.core.config import Placement, Scenario
from tuner.core.wishes import Wishes
from tuner.export.shell import shell_command

MORE_HELP = """
-fitc, --fit-ctx N                      the least context
--chat-template-kwargs STRING           for the template
-hff, --hf-file FILE                    a file of the repository
-hfd, --hf-repo-draft <user>/<model>    a draft model
-hft, --hf-token TOKEN                  for the hub
--mmproj-auto, --no-mmproj              whether to load a projector
--models-preset PATH                    for the router
--models-max N                          for the router
"""
FORK_HELP = """usage: server [options]

general:

  -c,    --ctx-size N             context
  -np,   --parallel N             slots
  -mla,  --mla-use                attention (default: 3)
         --n-cpu-moe N            experts in RAM
  -ngl,  --gpu-layers N           layers
  -sm,   --split-mode SPLIT_MODE  one of none, graph, layer
  -m,    --model FNAME            the model
  -dr,   --dry-run                loads nothing
  --spec-type SPEC[:k=v,...]      a stage, such as
                                  --spec-type mtp:n_max=1
         --host HOST              address
         --port PORT              port
"""


def program(path, body):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def server(path, text=None):
    program(path, f"cat <<'END'\n{text or help_text() + MORE_HELP}\nEND")


@pytest.fixture(autouse=True)
def installed(isolated, tmp_path, monkeypatch):
    server("bin/llama-server")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path / "hub"))


class Reading:
    def __init__(self, text, **wishes):
        self.template, notes = read_command(Wishes(from_command=text, **wishes))
        self.notes = " ".join(notes)
        self.scenario = stated_scenario(self.template, None)
        self.command = self.template.command(self.template.baseline, self.scenario)
        self.line = short(self.command.argv)
        self.room = self.scenario.slots, self.scenario.context_tokens

    def trial(self, **changes):
        config = replace(self.template.baseline, **changes)
        return short(self.template.trial_argv(config, self.scenario))


def short(argv):
    return " ".join(argv).replace(os.getcwd(), "@")


@needs_posix
def test_without_a_slot_count_the_servers_sharing_is_written_out():
    read = Reading("llama-server -m a.gguf -c 6144 --top_k 5 --port 81 --api-key $(cat key)")
    assert read.scenario == Scenario(6144, None, shared_context=True)
    command = read.template.command(read.template.baseline, replace(read.scenario, slots=4))
    assert short(command.argv[1:]) == "-m @/a.gguf -c 6144 --top_k 5 --port 81 -np 4 -kvu"
    assert (command.requires, "--port" in read.trial()) == (["LLAMA_API_KEY"], False)


@pytest.fixture
def cached(tmp_path):
    names = ("eye-Q4_K_M.gguf", "eye-Q8_0.gguf", "mmproj-eye-F16.gguf")
    return [str(cache_file(tmp_path / "hub", "lab/eye", name, name.encode())) for name in names]


@needs_posix
def test_a_hub_name_becomes_the_cached_file_and_its_projector(cached):
    small, large, projector = cached
    read = Reading("llama-server -hf lab/eye:Q4_K_M -np 1 --fit-ctx 9000 -hft hidden")
    assert read.command.argv[1:] == [
        "-m",
        small,
        "--mmproj",
        projector,
        "-np",
        "1",
        "--fit-ctx",
        "9000",
    ]
    assert (read.room, read.command.requires) == ((1, None), [])
    assert "hidden" not in repr(read.template)
    read = Reading("llama-server -hf lab/eye -hff eye-Q8_0.gguf --no-mmproj -hfd lab/eye:Q4_K_M")
    assert read.command.argv[1:] == ["-m", large, "--no-mmproj", "-md", small]
    assert Reading(None, model="lab/eye:Q8_0").command.argv[1:] == [
        "-m",
        large,
        "--mmproj",
        projector,
    ]


@needs_posix
def test_a_local_file_outranks_a_hub_name_and_a_dry_run_downloads_nothing(cached):
    Path("lab").mkdir()
    write_model(Path("lab/eye:Q8_0"))
    assert Reading(None, model="lab/eye:Q8_0").line == "@/bin/llama-server -m @/lab/eye:Q8_0"
    with pytest.raises(InputError, match="not downloaded"):
        Reading("llama-server -hf lab/ear:Q8_0")


OVERRIDES = r"""CUDA_VISIBLE_DEVICES=2,0 numactl --membind=0 ./srv \
  -m ~/big-00001-of-00002.gguf -c 8192 -np 2 -ngl 60 -ts 1,4 \
  -ot 'blk\.[1-3]\.ffn=CUDA1' -ot ffn=CPU >out.log 2>&1 &"""


@needs_posix
def test_a_wrapper_and_its_variable_are_kept_and_overrides_are_one_placement():
    server("srv")
    program("bin/numactl", 'shift; exec "$@"')
    read = Reading(OVERRIDES)
    start = "numactl --membind=0 @/srv -m @/home/big-00001-of-00002.gguf -c 8192 -np 2"
    assert (
        read.line
        == read.trial()
        == rf"{start} -ngl 60 -ts 1,4 -ot blk\.[1-3]\.ffn=CUDA1 -ot ffn=CPU"
    )
    assert read.trial(placement=Placement(9, 2)) == f"{start} -ngl 9 -ncmoe 2"
    assert (read.room, read.command.server_index) == ((2, 4096), 2)
    assert read.command.env == {"CUDA_VISIBLE_DEVICES": "2,0"}
    assert "`>out.log`, `2>&1`, `&`" in read.notes
    assert Reading(shell_command(read.command)).command == read.command


def test_a_wrapper_that_is_not_installed_stops_a_real_run():
    with pytest.raises(InputError, match="nice, which is not installed"):
        read_command(Wishes(from_command="/nowhere/nice llama-server -m a.gguf"), print)


def test_a_cmd_line_keeps_its_backslashes_and_is_answered_in_kind():
    read = Reading(
        '"E:\\My Apps\\llama-server.exe" -m E:\\new\\talk.gguf ^\r\n -c 3072 -np 1 ^\r\n'
        r' --chat-template-kwargs "{\"think\":true}"',
        server="llama-server",
    )
    flags = ["-m", r"E:\new\talk.gguf", "-c", "3072", "-np", "1", "--chat-template-kwargs"]
    assert (read.command.argv[1:], read.room) == ([*flags, '{"think":true}'], (1, 3072))
    assert shell_command(read.command).endswith(" ".join(flags) + r' "{\"think\":true}"')


@needs_posix
def test_a_powershell_line_needs_its_variable(monkeypatch):
    server("llama-server.exe")
    text = (
        '& .\\llama-server.exe -m "$env:GGUFS\\talk.gguf" -c 0 -np 1 `\n'
        """  --mmproj .\\eye.gguf --chat-template-kwargs '{"effort": "high"}'"""
    )
    with pytest.raises(InputError, match=r"\$env:GGUFS"):
        Reading(text)
    monkeypatch.setenv("GGUFS", "/g")
    read = Reading(text)
    assert shell_command(read.command).replace(os.getcwd(), "@") == (
        "& '@/llama-server.exe' -m '/g/talk.gguf' -c 0 -np 1 --mmproj '@/eye.gguf' "
        """--chat-template-kwargs '{"effort": "high"}'"""
    )
    assert (read.room, read.template.has_projector) == ((1, None), True)


@needs_posix
def test_a_llama_swap_cmd_is_one_command_without_a_port(monkeypatch):
    monkeypatch.setenv("PORT", "3000")
    read = Reading('llama-server --port ${PORT}\n# -ngl 3\n-m a.gguf -np 1 --samplers "min_p;dry"')
    assert read.line == "@/bin/llama-server -m @/a.gguf -np 1 --samplers min_p;dry"


def test_macros_and_substitutions_are_named_and_never_run():
    with pytest.raises(InputError, match=r"`\$\{common\}`, `\$\(touch ran\)`"):
        Reading("${common} -m a.gguf -c $(touch ran)")
    assert not Path("ran").exists()


@needs_posix
def test_a_forks_flags_are_kept_and_its_layers_are_still_placed():
    server("fork/llama-server", FORK_HELP)
    kept = "-c 2560 -np 1 -sm graph -mla 2 -rtr --spec-type mtp:n_max=4"
    read = Reading(f"fork/llama-server -m a.gguf {kept} -ngl 50 -ot exps=CPU")
    assert (read.template.baseline.drafters, read.template.why_placement_is_fixed) == ((), None)
    assert read.trial(model="/q.gguf", placement=Placement(9, 2)) == (
        f"@/fork/llama-server {kept} -m /q.gguf -ngl 9 --n-cpu-moe 2"
    )
    assert "-rtr" in read.notes


PRESET = """version = 1
[*]
c = 1024
ngl = 7
mmap = false
[talk]  ; the usual one
model = talk.gguf
ctx-size = 2048  # more
load-on-startup = true
LLAMA_ARG_THREADS = 3
[code]
model = code.gguf
[code-long]
m = ./code.gguf
"""


@needs_posix
def test_a_router_gives_the_flags_of_the_models_section():
    Path("all.ini").write_text(PRESET)
    for name in ("talk.gguf", "code.gguf", "other.gguf"):
        write_model(Path(name))
    router = "llama-server --models-preset all.ini --models-max 2 --port 81 --gpu-layers 9"
    section = "--no-mmap --model @/talk.gguf --ctx-size 2048 -t 3"
    line = Reading(router, model="talk.gguf").line
    assert line == f"@/bin/llama-server {section} --port 81 --gpu-layers 9"
    assert Reading("@all.ini", model="talk.gguf").line == f"@/bin/llama-server -ngl 7 {section}"
    with pytest.raises(InputError, match=r"Several entries .*: code, code-long"):
        Reading(router, model="code.gguf")
    for model in ("other.gguf", None):
        with pytest.raises(InputError, match="It has talk, code, code-long"):
            Reading(router, model=model)
    with pytest.raises(InputError, match="Line 2 of the preset has quotes"):
        Reading('[talk]\nmodel = "talk.gguf"')


@needs_posix
def test_the_unified_program_keeps_its_subcommand():
    server("bin/real")
    program("bin/llama", '[ "$1" = serve ] && exec real; printf "commands:\\n  serve  a server\\n"')
    read = Reading("nice llama serve -m a.gguf")
    assert (read.line, read.command.server_index) == ("nice @/bin/llama serve -m @/a.gguf", 1)
    assert Reading(shell_command(read.command)).command == read.command


def test_no_secret_of_a_script_is_stored():
    read = Reading(
        "@echo off\nset PASS=hidden\nset OPENAI_API_KEY=hidden\n"
        "llama-server -m a.gguf --api-key %PASS%"
    )
    assert "hidden" not in repr(read.template) + read.notes
    assert read.command.requires == ["LLAMA_API_KEY"]
