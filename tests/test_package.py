import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_wheel_holds_all_that_a_run_needs(fake, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall("site")
    env = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}

    def python(*words):
        return subprocess.check_output([sys.executable, *words], env=env, text=True)

    assert python("-c", "import tuner; print(tuner.__file__)").startswith(str(tmp_path))
    assert "--workload" in python("-m", "tuner", "--help")
    plan = json.loads(python("-m", "tuner", fake.model, "--dry-run", "--json"))
    assert (plan["workload"]["source"], len(plan["drafters"])) == ("built-in mix", 2)


def test_help_does_not_import_the_heavy_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "tuner", "--help"]
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    assert "--workload" in result.stdout
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "tuner.cli.app" in imported
    assert not imported & {"optuna", "numpy", "httpx", "rattler"}
