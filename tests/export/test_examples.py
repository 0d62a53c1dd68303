"""Keeps examples/exports/ current. `python -m tests.export.test_examples` writes it again."""

from dataclasses import replace
from pathlib import Path

import pytest

from tests.rigs.exported import export, profile_with
from tuner.core.command import Origin, Route
from tuner.core.config import Drafter, Scenario
from tuner.core.settings import MTP
from tuner.export.targets import TARGETS

FOLDER = Path(__file__).parents[2] / "examples" / "exports"
FILES = {
    "sh": "coder.sh",
    "ps1": "coder.ps1",
    "bat": "coder.bat",
    "llama-swap": "llama-swap.yaml",
    "preset": "preset.ini",
    "compose": "compose.override.yml",
    "systemd": "coder.service",
    "ollama": "Modelfile",
    "lmstudio": "lmstudio.json",
}
PROFILE = replace(
    profile_with(
        "/opt/llama.cpp/llama-server -m /models/coder-Q4_K_M.gguf -c 16384 -np 1 --port 8081 "
        "-ngl all -fa on --spec-type ngram-mod,draft-mtp --spec-ngram-mod-n-max 96 "
        "--spec-draft-n-max 3",
        name="coder",
        drafters=[Drafter("ngram-mod", n_max=96), Drafter(MTP, n_max=3)],
        env={"CUDA_VISIBLE_DEVICES": "0"},
    ),
    scenario=Scenario(16384, 1),
)
SERVICE = profile_with(
    ["docker", "run", "llama.cpp:server-cuda", *PROFILE.recommended.argv[1:]],
    name="coder",
    server_index=2,
    route=Route(origin=Origin("compose", "llm")),
)


def test_every_target_but_the_profile_itself_has_an_example():
    assert {*FILES, "json"} == set(TARGETS)
    assert {path.name for path in FOLDER.iterdir()} == set(FILES.values())


@pytest.mark.parametrize("target", FILES)
def test_an_example_is_what_export_writes_today(target):
    assert (FOLDER / FILES[target]).read_bytes().decode() == export(
        SERVICE if target == "compose" else PROFILE, target
    ).text


if __name__ == "__main__":
    for target, name in FILES.items():
        (FOLDER / name).write_bytes(
            export(SERVICE if target == "compose" else PROFILE, target).text.encode()
        )
