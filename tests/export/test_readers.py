"""Exports are given to the real programs that read them, from a folder with an awkward name."""

import os
import shlex
import shutil
import socket
import subprocess
import time
import urllib.error
from contextlib import contextmanager
from pathlib import Path

import pytest

from benchmarks.timing import call, serving
from tests.rigs.exported import AWKWARD_FOLDER, export, profile_with
from tests.rigs.tiny_model import write_tiny_model
from tuner.store.profiles import save_profile

REQUEST = {"model": "tuned", "prompt": "a b c " * 8, "max_tokens": 48, "temperature": 0}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path))  # or the router would list the user's models
    path = tmp_path / AWKWARD_FOLDER
    path.mkdir()
    write_tiny_model(path / "m.gguf", blocks=1, feed_forward=64)
    return path


@pytest.fixture
def tuned(folder, real_server):
    """A saved profile whose server, model and draft model are all in that folder."""
    server, model = folder / "llama-server", folder / "m.gguf"
    server.symlink_to(real_server)
    flags = "-c 512 -np 1 -t 1 -td 1 --no-mmap --spec-type draft-simple --draft-p-min 0 -ngld 0"

    def save(**fields):
        save_profile(profile_with([server, "-m", model, "-md", model, *flags.split()], **fields))
        return server

    return save


@pytest.mark.live
def test_the_script_serves_and_asks_for_the_key(tuned, folder, spectune):
    tuned(unset=["LLAMA_ARG_DRAFT_MAX"], requires=["LLAMA_API_KEY"])
    assert spectune("export", "--to", "sh", "--output", folder / "serve").status == 0
    env = {**os.environ, "LLAMA_ARG_DRAFT_MAX": "16", "LLAMA_API_KEY": "k"}
    unauthorised = pytest.raises(urllib.error.HTTPError, match="401")
    with serving(shlex.quote(str(folder / "serve")), env) as url, unauthorised:
        call(f"{url}/v1/completions", REQUEST)
    tuned()
    assert spectune("export", "--to", "sh", "--output", folder / "serve").status == 0
    with serving(shlex.quote(str(folder / "serve"))) as url:
        assert call(f"{url}/v1/completions", REQUEST)["timings"]["draft_n"] > 0


@pytest.mark.live
def test_the_router_serves_from_the_preset(tuned, folder, spectune):
    router = [str(tuned()), "--models-preset", str(folder / "preset.ini")]
    assert spectune("export", "--to", "preset", "--output", router[-1]).status == 0
    with serving(shlex.join(router)) as url:
        assert [model["id"] for model in call(f"{url}/models")["data"]] == ["tuned"]
        assert call(f"{url}/v1/completions", REQUEST)["timings"]["draft_n"] > 0
        assert call(f"{url}/props?model=tuned")["default_generation_settings"]["n_ctx"] == 512


@contextmanager
def own_ollama(home):
    """An Ollama server with a store and a port of its own; yields a function that runs `ollama`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "OLLAMA_HOST": address}
    env["OLLAMA_NO_CLOUD"] = "1"

    def ollama(*words):
        return subprocess.run(["ollama", *words], env=env, capture_output=True, text=True)

    with subprocess.Popen(["ollama", "serve"], env=env) as server:
        try:
            while ollama("list").returncode:
                assert server.poll() is None
                time.sleep(0.1)
            yield ollama
        finally:
            server.kill()


@pytest.mark.skipif(not shutil.which("ollama"), reason="ollama is not on PATH")
def test_ollama_creates_a_model_from_the_modelfile(folder, tmp_path):
    flags = (
        "-ngl 2 -ub 64 -t 1 -mg 0 -n 9 -s 1 --top-k 3 --repeat-last-n 8 --temp 0.5 --top-p 0.9 "
        "--min-p 0.1 --repeat-penalty 1.1 --presence-penalty 0.2 --frequency-penalty 0.3 -ctk q8_0"
    )
    text = export(profile_with(["/s", "-m", folder / "m.gguf", *flags.split()]), "ollama").text
    Path("Modelfile").write_text(text)
    with own_ollama(tmp_path) as ollama:
        created = ollama("create", "tuned", "-f", "Modelfile")
        assert created.returncode == 0, created.stderr
        shown = ollama("show", "tuned", "--modelfile").stdout
    assert parameters_of(shown) == parameters_of(text)
    assert len(parameters_of(text)) == 15


def parameters_of(text):
    return sorted(line for line in text.splitlines() if line.startswith("PARAMETER"))
