"""Uses spectune on Windows as a person would, from a folder with an awkward name.

`user.py MODEL` tunes, and `user.py --bat` then checks the batch export of that tune.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from tests.rigs.processes import eventually
from tuner.hardware.ports import free_port

FOLDER = Path(tempfile.gettempdir(), "my 100% models & caf\u00e9")
SPECTUNE = [sys.executable, "-m", "tuner"]
# Ctrl-C as the console delivers it, once the second launch has begun.
INTERRUPTING = """
import sys, threading, tuner.cli.app, tuner.system.windows as windows
from tuner.bench.launch import Launcher
launches, usual = [], Launcher.run
def run(self, work):
    launches.append(self)
    if len(launches) == 4:
        threading.Timer(2, windows._HANDLER, [0]).start()
    return usual(self, work)
Launcher.run = run
tuner.cli.app.main()
"""


def servers():
    psutil.process_iter.cache_clear()  # Wine soon gives a process id to another program
    return [p for p in psutil.process_iter(["name"]) if p.info["name"] == "llama-server.exe"]


def answer(*argv, status=0):
    done = subprocess.run([*argv, "--json"], capture_output=True)
    assert done.returncode == status, done.stderr.decode(errors="replace")
    return json.loads(done.stdout)


def is_serving(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    except httpx.HTTPError:
        return False


def check_export(target, *starter):
    script, port = os.path.abspath(f"serve.{target}"), free_port()
    subprocess.run([*SPECTUNE, "export", "--to", target, "--output", script], check=True)
    with subprocess.Popen(
        [*starter, f"serve.{target}", "--port", str(port)],
        stdout=subprocess.DEVNULL,
        creationflags=subprocess.CREATE_NO_WINDOW,  # under Wine, PowerShell needs a console
    ) as shell:
        try:
            eventually(lambda: is_serving(port))
        finally:
            for child in psutil.Process(shell.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):  # it has ended with its parent
                    child.kill()
    print(f"The {target} export serves.", flush=True)


def enter_the_folder():
    os.chdir(FOLDER)
    os.environ["SPECTUNE_HOME"] = str(FOLDER / "state")


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    shutil.copytree(Path(shutil.which("llama-server")).parent, FOLDER)
    model = shutil.copy(sys.argv[1], FOLDER / "m\u00fc.gguf")
    enter_the_folder()
    tune = [model, "--server", FOLDER, "--workload", "code", "--budget", "50s", "--ctx", "1024"]
    tune += ["--reply-tokens", "24", "--keep-quant", "--space", "quick"]

    doomed = [*SPECTUNE, *tune, "--name", "killed", "--after", "echo 1 > after"]
    with subprocess.Popen(doomed, stderr=subprocess.PIPE) as run:
        assert any(b"Trying the baseline" in line for line in run.stderr)
        eventually(servers)
        run.kill()
    eventually(lambda: not servers() and Path("after").exists(), 20)
    print("A killed tune leaves no server, and --after has run.", flush=True)

    assert answer(sys.executable, "-c", INTERRUPTING, *tune, status=130)["interrupted"]
    resumed = answer(*SPECTUNE, *tune)
    assert any("esum" in note for note in resumed["notes"]), resumed["notes"]
    print(f"An interrupted tune is resumed, and ends `{resumed['verdict']}`.", flush=True)
    assert answer(*SPECTUNE, "retune", "--force", "--budget", "30s")["provenance"]["retune"]
    print("A retune ends.", flush=True)
    check_export("ps1", "pwsh", "-NoProfile", "-ExecutionPolicy", "Bypass", "-File")


if __name__ == "__main__":
    if sys.argv[1] == "--bat":
        enter_the_folder()
        check_export("bat", "cmd", "/c")
    else:
        main()
